"""Measures the energy of a call that runs in this process, for the pytest fixture."""

from flopwatt.backends.base import Device, Prepared
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.surroundings import watch_surroundings
from flopwatt.core.measure.sustain import RAMP_S, Lengths, sustain_for
from flopwatt.core.measure.timing import Timer
from flopwatt.core.power.coverage import coverage_of
from flopwatt.core.power.metering import with_energy
from flopwatt.core.power.polling import Polling
from flopwatt.schema.result import Round, Status

ExtraInfo = dict[str, str | float | list[str] | None]


class CallMeter:
    """One polling process for many calls. It polls only during their sustained windows."""

    def __init__(self) -> None:
        self._polling = Polling()
        self._reports = self._polling.reports()
        if not any(report.sources for report in self._reports):
            self._polling.close()

    def energy(self, call: Prepared, device: Device, calls_per_s: float) -> ExtraInfo:
        """Keeps the device busy for as long as its sensor needs. With no sensor, makes no call."""
        coverage = coverage_of(device, self._reports)
        own, lengths = coverage.own, coverage.lengths
        if own is None or lengths is None:
            return no_figure(coverage.reason)
        least = Lengths(max(RAMP_S, lengths.ramp_s), lengths.window_s)
        self._polling.watch(coverage.sources)
        try:
            look_back = watch_surroundings(None if coverage.counts_host else 1)
            window = sustain_for(call, calls_per_s, Timer(), least)
            seen = tuple(look_back())
            readings = self._polling.take(
                coverage.sources, window.start_s, window.end_s, lengths.ramp_s
            )
        finally:
            self._polling.watch(())
        sustained = Round(count=round(window.calls), median_s=1 / window.calls_per_s)
        bare = Outcome(status=Status.OK, round=sustained, window=window, warnings=seen)
        outcome = with_energy(bare, coverage, readings, {})
        assert outcome.round is not None and outcome.round.energy is not None
        energy = outcome.round.energy
        return {
            "joules_per_call": energy.joules_per_call,
            "watts": energy.watts,
            "energy_sensor": energy.sensor,
            "energy_scope": energy.scope and str(energy.scope),
            "energy_reason": energy.reason,
            "energy_warnings": [str(caution) for caution in dict.fromkeys(outcome.warnings)],
        }

    def close(self) -> None:
        self._polling.close()


def no_figure(reason: str) -> ExtraInfo:
    absent: ExtraInfo = dict.fromkeys(("joules_per_call", "watts", "energy_sensor", "energy_scope"))
    return {**absent, "energy_reason": reason, "energy_warnings": []}

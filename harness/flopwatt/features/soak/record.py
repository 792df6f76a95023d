"""One device's result, as it grows."""

from msgspec.structs import replace

from flopwatt.core.measure.outcome import Outcome, after_running
from flopwatt.core.plan.records import Item
from flopwatt.core.runner.results import blank
from flopwatt.features.soak.fade import fade_of
from flopwatt.features.soak.loop import SoakStep, WarmedUp
from flopwatt.features.soak.power import SoakPower
from flopwatt.features.soak.trace import Stretch
from flopwatt.schema.result import Result, Status, Throughput, Work
from flopwatt.schema.soak import Fade, Soak
from flopwatt.sensors.poller import Readings


class SoakRecord:
    def __init__(self, item: Item, warmed_up: WarmedUp, power: SoakPower, planned: Soak) -> None:
        self.item, self.power = item, power
        self.outcome, self._method = warmed_up.outcome, warmed_up.method
        self.ended = self.outcome.status != Status.OK
        self.latest: Stretch | None = None
        self.warnings: list[str] = []
        self._soak = planned

    def add(self, step: SoakStep, start_s: float, readings: Readings) -> None:
        self.latest = self.power.add(step.window, start_s, readings)
        self._soak = replace(self._soak, duration_s=self.latest.end_s, checks=step.checks)
        self.outcome = step.outcome or self.outcome
        self.ended = step.last

    def fail(self, failure: Outcome) -> None:
        """For a worker that raised, died or hung under load."""
        reason = f"after {self._soak.duration_s:,.1f} s of load, {failure.reason}"
        self.outcome = replace(self.outcome, status=after_running(failure).status, reason=reason)
        self.ended = True

    def result(self) -> Result | None:
        """None until there is a stretch or a failure to show."""
        if self.latest is None and not self.ended:
            return None
        trace = self.power.trace()
        soak = replace(self._soak, trace=trace)
        warnings = (*self.outcome.warnings, *self.warnings)
        result = replace(blank(self.item, self.outcome), kind="soak", soak=soak, warnings=warnings)
        if not result.ok:
            return result
        fade = fade_of(trace)
        from_s = None if fade.settled_calls_per_s is None else fade.settled_from_s
        energy, others = self.power.energies(trace, from_s, result.work)
        return replace(
            result,
            soak=replace(soak, fade=fade),
            throughput=_throughput(fade, result.work, self._method),
            energy=energy,
            other_energy=others,
            warnings=(*warnings, *self.power.cautions(trace, from_s or 0.0)),
        )


def _throughput(fade: Fade, work: Work, method: str | None) -> Throughput | None:
    rate, burst = fade.settled_calls_per_s, fade.burst_calls_per_s
    if rate is None:
        return None
    return Throughput(
        flops_per_s=work.flops * rate if work.flops else None,
        bytes_per_s=work.bytes * rate if work.bytes else None,
        items_per_s=work.items * rate,
        calls_per_s=rate,
        burst_calls_per_s=burst,
        burst_flops_per_s=work.flops * burst if work.flops and burst else None,
        method=method,
    )

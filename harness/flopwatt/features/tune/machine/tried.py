"""What the trials of one setting have shown."""

from msgspec.structs import replace

from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan.records import Item
from flopwatt.core.runner.results import RoundResults
from flopwatt.features.tune.applied.read_back import Limits, clocks_of
from flopwatt.schema.result import Result, Work
from flopwatt.schema.run import Run
from flopwatt.schema.tune import TUNE, Figures, Setting, Snippet, Trial


def work_of(setting: Setting, work: Work) -> Work:
    """A user's benchmark that does not count its items is taken to do one for each of its batch."""
    return work if work.items > 1 else replace(work, items=setting.batch)


class Tried:
    def __init__(self, setting: Setting, item: Item, run: Run) -> None:
        self.setting, self._item = setting, item
        self._run = replace(run, results=(), roof_results=())
        self._rounds = RoundResults(self._run, [item])
        self.finalist = False
        self.excluded: str | None = None
        # Those of its latest trial.
        self.figures: Figures | None = None
        # The seconds of single calls in that trial, on its slowest instance.
        self.service_s: tuple[float, ...] = ()
        self.snippet: Snippet | None = None
        # Those of the machine while its --setting was in force.
        self.limits: Limits | None = None

    @property
    def failed(self) -> bool:
        return self.excluded is not None or not self._rounds.is_open(self._item)

    def add(self, outcome: Outcome, *, fresh: bool = False) -> None:
        """A finalist's rough trials are dropped: they chose it, and so were probably lucky."""
        if outcome.round is None:
            self.figures, self.service_s = None, ()
        elif fresh and not self.finalist:
            self._rounds, self.finalist = RoundResults(self._run, [self._item]), True
        elif self.finalist and not fresh:
            return
        work = work_of(self.setting, outcome.work or self._item.case.work)
        self._rounds.add(self._item, replace(outcome, work=work))

    def result(self) -> Result:
        result, setting = self._rounds.of(self._item), self.setting
        assert result is not None
        counts = {"threads": str(setting.threads), "instances": str(setting.instances)}
        trial = Trial(
            setting=setting,
            figures=self.figures,
            finalist=self.finalist,
            excluded=self.excluded,
            snippet=self.snippet,
            power_limit_watts=self.limits.watts_of(self._item.target.device)
            if self.limits
            else None,
            clocks_hz=clocks_of(self.limits, result) if self.limits else {},
        )
        options = {**result.options, **setting.options, **counts}
        result = replace(result, kind=TUNE, options=options, tune=trial)
        return result if self.finalist else _without_intervals(result)


def _without_intervals(result: Result) -> Result:
    """Trials in one process agree with each other better than with the next process."""
    latency, throughput, energy = result.latency_s, result.throughput, result.energy
    return replace(
        result,
        latency_s=latency and replace(latency, low=None, high=None),
        throughput=throughput and replace(throughput, calls_per_s_low=None, calls_per_s_high=None),
        energy=energy and replace(energy, low=None, high=None),
        other_energy=tuple(replace(each, low=None, high=None) for each in result.other_energy),
    )

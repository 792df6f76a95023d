"""Turns what a search has measured into the results and the answer of a run file."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec.structs import replace

from flopwatt.features.tune.confirm import Confirmation, Verdict
from flopwatt.output.labels import outcome
from flopwatt.schema.result import Result
from flopwatt.schema.run import Run
from flopwatt.schema.tune import Figures, Objective, Setting, Tuning

if TYPE_CHECKING:
    from flopwatt.features.tune.faithful import Verdicts
    from flopwatt.features.tune.machine.tried import Tried
    from flopwatt.features.tune.search.standing import Standing

_UNJUDGED = "its fidelity was not judged"


class Record:
    def __init__(self, planned: Tuning, verdicts: Verdicts) -> None:
        self._planned, self._verdicts = planned, verdicts
        self.tried: dict[Setting, Tried] = {}
        self.confirmations: dict[Setting, Confirmation] = {}
        self.standing: Standing | None = None
        # Why the search was stopped.
        self.reason: str | None = None

    def results(self) -> list[Result]:
        return [self._result(setting) for setting in self.tried]

    def answered(self, run: Run, spent_s: float) -> Run:
        """The run with the answer as it stands."""
        tuning, standing = replace(self._planned, spent_s=spent_s), self.standing
        if standing is None:
            return replace(run, tuning=replace(tuning, reason=self.reason))
        tuning = replace(tuning, defaults=standing.defaults)
        best = next(filter(self._may_win, standing.ranked), None)
        if best is None:
            nearest = self._nearest(standing)
            why = self.reason or self._why_none(nearest, tuning.target_p99_s)
            return replace(run, best=None, tuning=replace(tuning, nearest=nearest, reason=why))
        if why_not := self._why_unproven(best):
            return replace(run, best=None, tuning=replace(tuning, nearest=best, reason=why_not))
        no_gain = self._why_no_gain(best, standing)
        test = self.confirmations.get(best)
        confirmed = test.confirmed_per_s if test else None
        tuning = replace(
            tuning,
            gain=None if no_gain else standing.gain,
            gain_reason=no_gain or standing.gain_reason,
            tied=tuple(filter(self._may_win, standing.tied)) if best == standing.best else (),
            confirmed_per_s=confirmed,
            reason=self.reason or (test.reason if test and confirmed is None else None),
        )
        return replace(run, best=best, tuning=tuning)

    def _may_win(self, setting: Setting) -> bool:
        return self._verdicts.admits(setting) and not self._is_refuted(setting)

    def _is_refuted(self, setting: Setting) -> bool:
        test = self.confirmations.get(setting)
        return test is not None and test.verdict in (Verdict.MISSED, Verdict.FAILED)

    def _why_unproven(self, best: Setting) -> str | None:
        """Once a load test has contradicted the queue model, the model alone makes no winner."""
        own = self.confirmations.get(best)
        missed = [test for test in self.confirmations.values() if test.verdict is Verdict.MISSED]
        if not (missed and own and own.verdict is Verdict.UNTESTED):
            return None
        return (
            f"the first choice missed the limit ({missed[0].reason}), "
            f"and the next could not be tested ({own.reason})"
        )

    def _why_no_gain(self, best: Setting, standing: Standing) -> str | None:
        """What the checks after the final rounds have taken from the gain that those found."""
        if standing.best and best != standing.best:
            if self._is_refuted(standing.best):
                return "a setting that did better has just failed its load test"
            return "a setting that did better was not judged for fidelity in time"
        if standing.defaults and self._is_refuted(standing.defaults):
            return "the defaults failed their load test"
        by_rate = self._planned.objective in (Objective.THROUGHPUT, Objective.COST)
        test = self.confirmations.get(best)
        if by_rate and standing.gain and test and test.lowered:
            return "it would rest on the queue model's rate, which the load test found too high"
        return None

    def _result(self, setting: Setting) -> Result:
        result = self._verdicts.on(setting, self.tried[setting].result())
        if (trial := result.tune) is None or not result.ok:
            return result
        if self.standing and setting in self.standing.figures:
            finalist = setting in self.standing.finalists
            trial = replace(trial, figures=self.standing.figures[setting], finalist=finalist)
        if not (trial.excluded or self._verdicts.admits(setting)):
            trial = replace(trial, excluded=_UNJUDGED)
        if test := self.confirmations.get(setting):
            if trial.figures and test.lowered:
                trial = replace(trial, figures=_serving(trial.figures, test.served_per_s))
            if test.verdict is Verdict.MISSED:
                trial = replace(trial, excluded=test.reason)
            result = replace(result, load=test.load)
        return replace(result, tune=trial)

    def _nearest(self, standing: Standing) -> Setting | None:
        """Where every setting was excluded, the search knows of no figures at all."""
        if standing.best or standing.nearest:
            return standing.best or standing.nearest
        measured = (r.tune for r in self.results() if r.tune)
        latencies = {each.setting: each.figures.latency_s for each in measured if each.figures}
        return min(latencies, key=latencies.__getitem__, default=None)

    def _why_none(self, nearest: Setting | None, p99_s: float | None) -> str:
        if not self.tried:
            return "the budget ended before the first trial did; raise --budget"
        result = self._result(nearest or next(iter(self.tried)))
        figures = result.tune.figures if result.tune else None
        if not result.ok:
            return f"every setting that was tried failed or missed a limit; one: {outcome(result)}"
        excluded = result.tune and result.tune.excluded
        if excluded and excluded != _UNJUDGED:
            return f"no setting may win; of the nearest: {excluded}"
        if p99_s is not None and not (figures and figures.served_per_s):
            return "no setting that was tried can meet the p99 at any rate"
        if excluded:
            return "the budget ended before any fidelity was judged; raise --budget"
        why = result.energy.reason if result.energy else None
        return f"no trial gave the figure to choose by{f': {why}' if why else ''}"


def _serving(figures: Figures, rate: float) -> Figures:
    """The hardware costs as much a second at a lower rate, so each item costs more."""
    cost, modelled = figures.cost_per_million, figures.served_per_s or rate
    return replace(figures, served_per_s=rate, cost_per_million=cost and cost * modelled / rate)

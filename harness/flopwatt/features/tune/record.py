"""Turns what a search has measured into the results and the answer of a run file."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec.structs import replace

from flopwatt.features.tune.confirm import Confirmation, Verdict
from flopwatt.output.labels import outcome
from flopwatt.schema.result import Result
from flopwatt.schema.run import Run
from flopwatt.schema.tune import Setting, Tuning

if TYPE_CHECKING:
    from flopwatt.features.tune.faithful import Verdicts
    from flopwatt.features.tune.search_standing import Standing
    from flopwatt.features.tune.tried import Tried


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
        best = next(filter(self._verdicts.admits, standing.ranked), None)
        if best is None:
            nearest = self._nearest(standing)
            why = self.reason or self._why_none(nearest, tuning.target_p99_s)
            return replace(run, best=None, tuning=replace(tuning, nearest=nearest, reason=why))
        if best == standing.best:
            tied = tuple(filter(self._verdicts.admits, standing.tied))
            tuning = replace(
                tuning, gain=standing.gain, gain_reason=standing.gain_reason, tied=tied
            )
        else:
            unjudged = "a setting that did better was not judged for fidelity in time"
            tuning = replace(tuning, gain_reason=unjudged)
        test = self.confirmations.get(best)
        confirmed = test.confirmed_per_s if test else None
        reason = self.reason or (test.reason if test and confirmed is None else None)
        return replace(
            run, best=best, tuning=replace(tuning, confirmed_per_s=confirmed, reason=reason)
        )

    def _result(self, setting: Setting) -> Result:
        result = self._verdicts.on(setting, self.tried[setting].result())
        if (trial := result.tune) is None or not result.ok:
            return result
        if self.standing and setting in self.standing.figures:
            finalist = setting in self.standing.finalists
            trial = replace(trial, figures=self.standing.figures[setting], finalist=finalist)
        if test := self.confirmations.get(setting):
            if trial.figures and test.confirmed_per_s is not None:
                figures = replace(trial.figures, served_per_s=test.served_per_s)
                trial = replace(trial, figures=figures)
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
        if result.tune and result.tune.excluded:
            return f"no setting may win; of the nearest: {result.tune.excluded}"
        if p99_s is not None and not (figures and figures.served_per_s):
            return "no setting that was tried can meet the p99 at any rate"
        if nearest and not self._verdicts.admits(nearest):
            return "the budget ended before any fidelity was judged; raise --budget"
        why = result.energy.reason if result.energy else None
        return f"no trial gave the figure to choose by{f': {why}' if why else ''}"

"""Adds pairs until every case is decided or the time is spent, and keeps both runs."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from flopwatt.analysis.gate import Gate
from flopwatt.core.runner.results import RoundResults, retried
from flopwatt.core.runner.runner import Runner
from flopwatt.features.ab.matches import Match
from flopwatt.features.ab.pair import Pair, SideRound
from flopwatt.features.ab.paired import Judgement, judge, pair_ratio
from flopwatt.features.ab.sides import Side
from flopwatt.schema.result import Result
from flopwatt.schema.run import MAX_ROUNDS, Run


class AbSession:
    def __init__(
        self, sides: Sequence[Side], matches: Sequence[Match], gate: Gate, paths: Sequence[Path]
    ) -> None:
        """`paths` are the two sides' run files."""
        self.sides, self.matches, self.gate = sides, matches, gate
        # The error rate is shared among these.
        self.cases = sum(len(match.runnable) == 2 for match in matches)
        self.pairs = 0
        self.proved = [0, 0]
        self.saved = False
        self._results: list[RoundResults] = []
        self._runners: list[Runner] = []
        for n, (side, path) in enumerate(zip(sides, paths, strict=True)):
            items = [item for match in matches if (item := match.items[n])]
            run = _with_settings(side.plan.run, planned=len(items))
            plan = dataclasses.replace(side.plan, run=run, path=path)
            self._results.append(RoundResults(run, items, plan.ratings))
            self._runners.append(Runner(plan, self._results[n].all))

    def measure(
        self,
        deadline: float,
        report: Callable[[int, int], None],
        clock: Callable[[], float] = time.monotonic,
        start: Callable[[Sequence[Side], Sequence[Runner], int], Pair] = Pair,
    ) -> None:
        """The first pair is always finished, so that no broken case goes unseen.

        `report` is told each pair's number, and how many cases it leaves undecided.
        """
        with self._runners[0], self._runners[1]:
            self.saved = True
            waiting = [match for match in self.matches if match.runnable]
            while waiting and self.pairs < MAX_ROUNDS and (not self.pairs or clock() < deadline):
                self.pairs += 1
                for runner in self._runners:
                    runner.run = _with_settings(runner.run, rounds=self.pairs)
                for key in dict.fromkeys(match.group for match in waiting):
                    group = [match for match in waiting if match.group == key]
                    for n, runner in enumerate(self._runners):
                        runner.compute_references(m.runnable[n] for m in group if n in m.runnable)
                    with closing(start(self.sides, self._runners, self.pairs)) as pair:
                        for match in group:
                            if self.pairs == 1 or clock() < deadline:
                                self._measure(pair, match, len(group))
                waiting = [m for m in waiting if self.timed(m) and not self.judgement(m).decided]
                for runner in self._runners:
                    runner.save()
                report(self.pairs, len(waiting))

    def runs(self) -> list[Run]:
        return [runner.run for runner in self._runners]

    def results(self, match: Match) -> tuple[Result | None, Result | None]:
        base, new = (self._results[n].of(i) if i else None for n, i in enumerate(match.items))
        return base, new

    def timed(self, match: Match) -> bool:
        return all(result is not None and result.ok for result in self.results(match))

    def judgement(self, match: Match) -> Judgement:
        return judge(match.ratios, self.gate.threshold_for(*self.results(match)), self.cases)

    def _measure(self, pair: Pair, match: Match, cases: int) -> None:
        items = {n: item for n, item in match.runnable.items() if self._results[n].is_open(item)}
        if not items:
            return
        rounds = pair.measure(items, cases)
        killed = [n for n in rounds if self._results[n].deserves_retry(items[n], rounds[n].outcome)]
        if killed:
            # Both sides again, since only rounds that were timed together can be compared.
            rounds = pair.measure(items, cases)
            for n in killed:
                rounds[n] = dataclasses.replace(rounds[n], outcome=retried(rounds[n].outcome))
        for n, each in rounds.items():
            self._runners[n].code.check_round(failed=each.outcome.round is None)
        paired = sum(each.outcome.round is not None for each in rounds.values()) == 2
        for n, each in rounds.items():
            outcome = each.outcome
            if paired and outcome.round is not None:
                outcome = replace(outcome, round=replace(outcome.round, pair=self.pairs))
            self._results[n].add(items[n], outcome)
            self.proved[n] = max(self.proved[n], pair.proved.get(n, 0))
        if paired:
            self._compare(match, rounds[0], rounds[1])

    def _compare(self, match: Match, before: SideRound, after: SideRound) -> None:
        if (ratio := pair_ratio(before.slices, after.slices)) is not None:
            match.ratios.append(ratio)
        if match.outputs_agree:
            precision = match.runnable[1].case.precision
            match.outputs.add(before.sketches, after.sketches, precision)


def _with_settings(run: Run, **settings: int) -> Run:
    return replace(run, settings=replace(run.settings, **settings))

"""Adds pairs until every case is decided or the time is spent, and keeps both runs."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from msgspec.structs import replace

from flopwatt.analysis.gate import Gate
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.runner.ledger import Ledger
from flopwatt.core.runner.references import References
from flopwatt.core.runner.runfile import RunFile
from flopwatt.core.workers.worker import WorkerFailed
from flopwatt.features.ab.matches import Match
from flopwatt.features.ab.outputs import mismatch
from flopwatt.features.ab.pair import Pair, Showing
from flopwatt.features.ab.paired import Judgement, judge, pair_ratio
from flopwatt.features.ab.sides import Side
from flopwatt.schema.result import Result
from flopwatt.schema.run import MAX_ROUNDS, Run


class Contest:
    def __init__(self, sides: Sequence[Side], matches: Sequence[Match], gate: Gate) -> None:
        self.sides, self.matches, self.gate = sides, matches, gate
        # The error rate is shared among these.
        self.cases = sum(len(match.runnable) == 2 for match in matches)
        self.pairs = 0
        self.proved = [0, 0]
        self.saved = False
        self._complete = False
        self._ledgers = [
            Ledger(
                side.plan.run,
                [item for match in matches if (item := match.items[n])],
                side.plan.ratings,
            )
            for n, side in enumerate(sides)
        ]
        self._results = [{r.identity: r for r in run.results} for run in self.runs()]

    def play(
        self,
        paths: Sequence[Path],
        deadline: float,
        report: Callable[[int, int], None],
        clock: Callable[[], float] = time.monotonic,
        start: Callable[[Sequence[Side], int], Pair] = Pair,
    ) -> None:
        """The first pair is always finished, so that no broken case goes unseen.

        `report` is told each pair's number, and how many cases it leaves undecided.
        """
        files = [RunFile(p, run, replace=False) for p, run in zip(paths, self.runs(), strict=True)]
        self.saved = True

        def in_time() -> bool:
            return self.pairs == 1 or clock() < deadline

        with ExitStack() as stack:
            stack.callback(self._save, files)
            references = [
                stack.enter_context(
                    closing(References(s.plan.threads, s.plan.timeout_s, s.launcher))
                )
                for s in self.sides
            ]
            waiting = [match for match in self.matches if match.runnable]
            while waiting and self.pairs < MAX_ROUNDS and (not self.pairs or clock() < deadline):
                self.pairs += 1
                for key in dict.fromkeys(match.group for match in waiting):
                    group = [match for match in waiting if match.group == key]
                    if self.pairs == 1:
                        self._evaluate(group, references)
                    with closing(start(self.sides, self.pairs)) as pair:
                        for match in group:
                            if in_time():
                                self._measure(pair, match, references, len(group))
                waiting = [m for m in waiting if self.timed(m) and not self.judgement(m).decided]
                self._save(files)
                report(self.pairs, len(waiting))
            self._complete = True

    def runs(self) -> list[Run]:
        runs = [ledger.run(complete=self._complete) for ledger in self._ledgers]
        planned = [sum(match.items[n] is not None for match in self.matches) for n in (0, 1)]
        return [
            replace(run, settings=replace(run.settings, rounds=self.pairs or None, planned=count))
            for run, count in zip(runs, planned, strict=True)
        ]

    def results(self, match: Match) -> tuple[Result | None, Result | None]:
        base, new = (
            self._results[n].get(item.identity) if item else None
            for n, item in enumerate(match.items)
        )
        return base, new

    def timed(self, match: Match) -> bool:
        return all(result is not None and result.ok for result in self.results(match))

    def judgement(self, match: Match) -> Judgement:
        return judge(match.ratios, self.gate.threshold_for(*self.results(match)), self.cases)

    def _evaluate(self, group: Sequence[Match], references: Sequence[References]) -> None:
        """All at once, so that no reference is computed beside a pair."""
        for n, source in enumerate(references):
            for match in group:
                if item := match.runnable.get(n):
                    try:
                        source.get(item.case)
                    except WorkerFailed as failure:
                        self._add(n, match, Outcome(status=failure.status, reason=failure.reason))
            source.rest()

    def _measure(
        self, pair: Pair, match: Match, references: Sequence[References], cases: int
    ) -> None:
        items = {n: item for n, item in match.runnable.items() if self._ledgers[n].is_open(item)}
        if not items:
            return
        given = {n: references[n].get(item.case) for n, item in items.items()}
        shown = pair.measure(items, given, cases)
        paired = sum(bool(each.outcome and each.outcome.round) for each in shown.values()) == 2
        for n, showing in shown.items():
            outcome = showing.outcome
            assert outcome is not None
            if paired and outcome.round is not None:
                outcome = replace(outcome, round=replace(outcome.round, pair=self.pairs))
            self._add(n, match, outcome)
            self.proved[n] = max(self.proved[n], pair.proved.get(n, 0))
        if paired:
            self._compare(match, shown[0], shown[1])

    def _compare(self, match: Match, before: Showing, after: Showing) -> None:
        if (ratio := pair_ratio(before.slices, after.slices)) is not None:
            match.ratios.append(ratio)
        if match.outputs_agree:
            precision = match.runnable[1].case.precision
            match.mismatch = match.mismatch or mismatch(before.sketches, after.sketches, precision)

    def _add(self, n: int, match: Match, outcome: Outcome) -> None:
        item = match.runnable[n]
        self._results[n][item.identity] = self._ledgers[n].add(item, outcome)

    def _save(self, files: Sequence[RunFile]) -> None:
        for file, run in zip(files, self.runs(), strict=True):
            file.save(run)

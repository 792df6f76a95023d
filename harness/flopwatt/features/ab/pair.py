"""Two fresh processes, one for each side, of which only one runs while anything is timed."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan.records import Item
from flopwatt.core.runner.case_worker import CaseWorker
from flopwatt.core.runner.runner import Runner
from flopwatt.core.runner.turns import TurnTaker, prepare_all, take_turns
from flopwatt.features.ab.checkout import ListImports
from flopwatt.features.ab.outputs import Sketch, SketchOutputs
from flopwatt.features.ab.sides import Side
from flopwatt.forms.pytest.form import FORM as PYTEST
from flopwatt.schema.result import Status


@dataclass(frozen=True)
class SideRound:
    """What one side measured of one case, in one pair."""

    outcome: Outcome
    sketches: Sequence[Sketch] = ()
    slices: Sequence[float] = ()


class Pair:
    """Sides are numbered: 0 is BASE and 1 is NEW."""

    def __init__(self, sides: Sequence[Side], runners: Sequence[Runner], number: int) -> None:
        self._sides, self._runners = sides, runners
        self._order = (0, 1) if number % 2 else (1, 0)
        self._workers: dict[int, CaseWorker] = {}
        self._startup_s: float | None = None
        # How many modules each side was proved to take from its own tree.
        self.proved: dict[int, int] = {}

    def measure(self, items: Mapping[int, Item], cases: int) -> dict[int, SideRound]:
        """One case, on the sides that have it. `cases` share this pair's start-up time."""
        items = {n: items[n] for n in self._order if n in items}
        compared = len(items) > 1
        if not any(item.target.device.exclusive for item in items.values()):
            used = bool(self._workers)
            together = self._measure_together(items, cases, compared)
            # pytest loads conftest.py again for each test, which may work only once in a process.
            tests = any(item.case.form == PYTEST for item in items.values())
            if tests and used and any(r.outcome.status == Status.ERROR for r in together.values()):
                self.close()
                return self._measure_together(items, cases, compared)
            return together
        # A frozen process still holds its device, so each side's ends before the next starts.
        rounds: dict[int, SideRound] = {}
        for n, item in items.items():
            rounds |= self._measure_together({n: item}, cases, compared)
            self.close()
        return rounds

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()

    def _measure_together(
        self, items: Mapping[int, Item], cases: int, compared: bool
    ) -> dict[int, SideRound]:
        began = time.monotonic()
        if not all(worker.alive for worker in self._workers.values()):
            self.close()  # both, so that neither side is the older process
        for n, item in items.items():
            if n not in self._workers:
                # Each side's process would look like another user of the device.
                (self._workers[n],) = self._runners[n].open([item], watch=False)
        takers = {n: TurnTaker(self._workers[n], item) for n, item in items.items()}
        prepare_all([*takers.values()], keep_outputs=True)
        if self._startup_s is None:
            self._startup_s = time.monotonic() - began
        sketches = {n: t.ask(SketchOutputs()) for n, t in takers.items() if t.outcome is None}
        take_turns([*takers.values()], self._startup_s / cases, compared=compared)
        rounds = {}
        for n, taker in takers.items():
            # After the calls, since they may import more modules.
            if (prove := self._sides[n].prove) and taker.worker.alive:
                proved = prove(taker.ask(ListImports()) or {})
                self.proved[n] = max(proved, self.proved.get(n, 0))
            assert taker.outcome is not None
            rounds[n] = SideRound(taker.outcome, sketches.get(n) or (), taker.slices)
        return rounds

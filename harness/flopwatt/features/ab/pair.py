"""Two fresh processes, of which only one runs while anything is timed."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan.records import Item
from flopwatt.core.workers.messages import Enter, Leave, ListImports, TimeSlice, WarmUp
from flopwatt.core.workers.worker import Worker, WorkerFailed
from flopwatt.features.ab.outputs import Entered, Sketch
from flopwatt.features.ab.player import Player
from flopwatt.features.ab.sides import Side
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Status

# Each block is A B B A. Calls longer than a slice get fewer, by the clock.
_BLOCK_S = 0.1
_FEWEST_BLOCKS, _MOST_BLOCKS = 8, 20


@dataclass
class Showing:
    """What one side did with one case."""

    outcome: Outcome | None = None
    sketches: tuple[Sketch, ...] = ()
    slices: list[float] = field(default_factory=list)


def turn_order(
    sides: Sequence[int], seconds: float, clock: Callable[[], float] = time.monotonic
) -> Iterator[int]:
    """Whole blocks, in which a steady drift falls on both alike, for about `seconds`."""
    seconds = min(max(seconds, _FEWEST_BLOCKS * _BLOCK_S), _MOST_BLOCKS * _BLOCK_S)
    deadline = clock() + seconds
    while True:
        yield from (*sides, *reversed(sides))
        if clock() >= deadline:
            return


class Pair:
    def __init__(self, sides: Sequence[Side], number: int) -> None:
        self._sides = sides
        self._order = (0, 1) if number % 2 else (1, 0)
        self._players: dict[int, Player] = {}
        self._startup_s: float | None = None
        # How many modules each side was proved to take from its own tree.
        self.proved: dict[int, int] = {}

    def measure(
        self, items: Mapping[int, Item], references: Mapping[int, bytes], cases: int
    ) -> dict[int, Showing]:
        """One case on the sides that have it. `cases` share this pair's start-up."""
        shown = {n: Showing() for n in self._order if n in items}
        if not any(item.target.device.exclusive for item in items.values()):
            self._take_turns(items, references, shown, cases)
            return shown
        # A frozen process still holds its device, so each side's ends before the next starts.
        for n, showing in shown.items():
            self._take_turns(items, references, {n: showing}, cases)
            self.close()
        return shown

    def _take_turns(
        self,
        items: Mapping[int, Item],
        references: Mapping[int, bytes],
        shown: dict[int, Showing],
        cases: int,
    ) -> None:
        """Fills in `shown`, which holds the sides whose processes are alive together."""
        began = time.monotonic()
        lone_side = len(items) == 1

        def standing() -> list[int]:
            return [n for n, showing in shown.items() if showing.outcome is None]

        self._enter(items, references, shown)
        if self._startup_s is None:
            self._startup_s = time.monotonic() - began
        for n in standing():
            with self._turn(n, shown[n]) as (worker, timeout_s):
                worker.ask(WarmUp(), bool, timeout_s)
        for n in turn_order(standing(), self._startup_s / cases):
            if n in standing():
                with self._turn(n, shown[n]) as (worker, timeout_s):
                    shown[n].slices.append(worker.ask(TimeSlice(), float, timeout_s))
            # With no rival left, one slice shows that the case runs.
            unrivalled = lone_side or len(standing()) < len(shown)
            if unrivalled and all(shown[each].slices for each in standing()):
                break
        for n in standing():
            with self._turn(n, shown[n]) as (worker, timeout_s):
                shown[n].outcome = worker.ask(Leave(), Outcome, timeout_s)
        for n in shown:
            self._prove(n, shown[n])

    def close(self) -> None:
        while self._players:
            self._players.popitem()[1].close()

    def _enter(
        self, items: Mapping[int, Item], references: Mapping[int, bytes], shown: dict[int, Showing]
    ) -> None:
        if any(player.worker.closed for player in self._players.values()):
            self.close()  # both, so that neither side is the older process
        for n in shown:
            if n not in self._players:
                side, needed = self._sides[n], items[n].target.device.environment
                self._players[n] = Player(side.launcher.start(side.plan.threads, needed))
        # On an accelerator, a runtime that tunes its kernels must have the device to itself.
        on_cpu = all(item.target.device.slot == "cpu" for item in items.values())
        for group in [list(shown)] if on_cpu else [[n] for n in shown]:
            for n in group:
                self._players[n].thaw()
                question = Enter(items[n], self._sides[n].plan.threads, references[n])
                self._players[n].worker.send(question)
            for n in group:
                with _failure_into(shown[n]):
                    worker, timeout_s = self._players[n].worker, self._sides[n].plan.timeout_s
                    entered = worker.receive(Entered, timeout_s)
                    shown[n].sketches = entered.sketches
                    if entered.outcome.status != Status.OK:
                        shown[n].outcome = entered.outcome
                self._players[n].freeze()

    @contextmanager
    def _turn(self, n: int, showing: Showing) -> Iterator[tuple[Worker, float]]:
        """Every slice follows a freeze, even the second of two in a row, so that all are alike."""
        player = self._players[n]
        player.thaw()
        with _failure_into(showing):
            yield player.worker, self._sides[n].plan.timeout_s
        player.freeze()

    def _prove(self, n: int, showing: Showing) -> None:
        """After the calls, which may import late."""
        prove = self._sides[n].prove
        if prove is None or self._players[n].worker.closed:
            return
        imports: dict[str, str] = {}
        with self._turn(n, showing) as (worker, timeout_s):
            imports = worker.ask(ListImports(), dict[str, str], timeout_s)
        self.proved[n] = max(prove(imports), self.proved.get(n, 0))


@contextmanager
def _failure_into(showing: Showing) -> Iterator[None]:
    try:
        yield
    except WorkerFailed as failure:
        showing.outcome = Outcome(status=failure.status, reason=failure.reason)
    except UserError as error:  # the file was removed or broken in mid-run
        showing.outcome = Outcome(status=Status.ERROR, reason=error.cause)

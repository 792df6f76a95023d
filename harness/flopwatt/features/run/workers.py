"""The workers of one stage of a round. Each serves its target's cases for as long as it can."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan.records import Item, Target
from flopwatt.core.runner.case_worker import CaseFailed, CaseWorker
from flopwatt.core.runner.held import LoadRuntime
from flopwatt.core.runner.measure_round import MeasureRound
from flopwatt.core.runner.results import RoundResults
from flopwatt.core.runner.runner import Runner
from flopwatt.core.runner.turns import TurnTaker
from flopwatt.features.run.tasks import ProfileRound
from flopwatt.schema.cautions import Caution

# Calls that wait for the profiler keep their data, and must leave room for the next case.
_HELD_CALLS = 32
_HELD_SHARE = 0.1
# For a device that shares the host's memory.
_HELD_BYTES = 2**29
# Ranks that cannot meet, as over a dead link, would otherwise cost a time-out for every case.
_TRIES_TO_JOIN = 2


class StageWorkers:
    """A worker for each target, and more where several rivals are on one target."""

    def __init__(
        self, runner: Runner, results: RoundResults, on_start: Callable[[Target, float], None]
    ) -> None:
        """`on_start` is told of each target's first worker, with its share of the wait."""
        self._runner, self._results, self._on_start = runner, results, on_start
        self._workers: dict[tuple[str, int], _TargetWorker] = {}
        self._started: set[str] = set()
        # Each group's failures to join, since it last did.
        self._unjoined: dict[object, list[Outcome]] = {}
        # The seconds spent on references and on first workers, which belong to no item's round.
        self.setup_s = 0.0

    def start(self, items: Sequence[Item]) -> list[TurnTaker]:
        """A worker for each item, with its runtime loaded. One that failed has an outcome."""
        takers, loading = [], []
        for key, item in zip(_keys(items), items, strict=True):
            serving = self._workers.setdefault(key, _TargetWorker(self._runner, self._results))
            worker, fresh = serving.worker_for(item)
            takers.append(TurnTaker(worker, item))
            if fresh:
                worker.send(LoadRuntime(item))
                loading.append(takers[-1])
        began = loaded = time.monotonic()
        for taker in takers:
            with suppress(CaseFailed):  # it fails again when the item is prepared
                taker.worker.preparation(taker.item)
        referenced = time.monotonic()
        for taker in loading:
            try:
                loaded = max(loaded, taker.worker.receive(LoadRuntime(taker.item)))
            except CaseFailed as failure:
                taker.outcome = failure.outcome
        first = {i.target.name: i.target for i in items if i.target.name not in self._started}
        for target in first.values():
            self._on_start(target, (loaded - began) / len(first))
        self._started.update(first)
        self.setup_s += (time.monotonic() if first else referenced) - began
        return takers

    def measure_alone(self, item: Item, cpu_sample_s: float) -> Outcome:
        """One unbroken round. Any other worker must be frozen."""
        group = item.target.name, group_key(item)
        if len(failures := self._unjoined.get(group, [])) >= _TRIES_TO_JOIN:
            last = failures[-1]
            return replace(last, killed=False, reason=f"as for an earlier case, {last.reason}")
        (taker,) = self.start([item])
        if item.process_per_rank:
            self._unjoined[group] = [*failures, taker.outcome] if taker.outcome else []
        return taker.outcome or self._workers[item.target.name, 0].measure(item, cpu_sample_s)

    def idle_beside(self, items: Sequence[Item]) -> int:
        """How many workers there are that `items` would not use."""
        return len(self._workers.keys() - _keys(items))

    def close(self, but: Sequence[Item] = ()) -> None:
        """End every worker except those that these items would use together."""
        for key in self._workers.keys() - _keys(but):
            self._workers.pop(key).finish()


def _keys(items: Sequence[Item]) -> list[tuple[str, int]]:
    """Rivals in one process would share its settings, its spinning threads and its crashes."""
    seen: Counter[str] = Counter()
    keys = []
    for item in items:
        keys.append((item.target.name, seen[item.target.name]))
        seen[item.target.name] += 1
    return keys


class _TargetWorker:
    """Its process is replaced when it fails, or when the next item needs a fresh one."""

    def __init__(self, runner: Runner, results: RoundResults) -> None:
        self._runner, self._results = runner, results
        self._worker: CaseWorker | None = None
        self._last: Item | None = None
        # What the worker has timed, and the items among those that wait for the profiler.
        self._timed: list[Item] = []
        self._held: list[tuple[Item, ProfileRound]] = []

    def worker_for(self, item: Item) -> tuple[CaseWorker, bool]:
        """The worker, and whether it is a fresh one."""
        if fresh := not self._fits(item):
            self.finish()
        self._worker, self._last = self._worker or self._runner.open([item])[0], item
        return self._worker, fresh

    def measure(self, item: Item, cpu_sample_s: float) -> Outcome:
        worker, key = self._worker, len(self._held)
        assert worker is not None
        coverage = self._runner.metering.begin(item.target)
        task = MeasureRound(key, coverage.lengths, coverage.counts_host, cpu_sample_s)
        try:
            outcome = worker.ask_after(worker.preparation(item, key), task, coverage.seconds)
        except CaseFailed as failure:
            return failure.outcome
        assert outcome.round is not None
        self._timed.append(item)
        if outcome.held:
            self._held.append((item, ProfileRound(key, outcome.round.median_s)))
        outcome = self._runner.metering.finish(item.target, outcome)
        if worker.shared:
            outcome = replace(outcome, warnings=(*outcome.warnings, Caution.SHARED_DEVICE))
        return outcome

    def finish(self) -> None:
        """Profile the calls that the worker holds, and end it."""
        worker = self._worker
        if worker is None:
            return
        for item, task in self._held:
            if not worker.alive:
                break
            try:
                profile = worker.ask(task)
            except CaseFailed as failure:
                profile = f"the profiler failed: {failure.outcome.reason}"
            self._results.add_profile(item, profile)
        worker.close()
        if self._timed and self._runner.was_shared(worker):
            for item in self._timed:
                self._results.add_caution(item, Caution.SHARED_DEVICE)
        self._worker, self._timed, self._held = None, [], []

    def _fits(self, item: Item) -> bool:
        """Whether the current worker can measure `item` too."""
        if not (self._worker and self._worker.alive and self._last):
            return False
        if _settings(item) != _settings(self._last):
            return False
        held = [each for each, _ in self._held]
        # How much memory a call of the user's own code holds is not known.
        if any(each.case.own_code for each in held):
            return False
        own = item.target.device.memory_bytes
        room = _HELD_BYTES if own is None else own * _HELD_SHARE
        needed = sum(each.case.memory_bytes * each.copies for each in (*held, item))
        return not held or (len(held) < _HELD_CALLS and needed <= room)


def _settings(item: Item) -> object:
    """Equal for items that may share a process. The user's code may change a runtime's settings."""
    case = item.case
    code = (case.file, case.workload) if case.own_code else None
    return item.threads, code, group_key(item)


def group_key(item: Item) -> tuple[int, str]:
    """Equal for the items of a target that one group serves. The form decides a rank's threads."""
    # Groups on a CPU all have its slot, and a runtime splits it into devices only once.
    members = item.target.device.members
    return len(members), item.case.form if members else ""

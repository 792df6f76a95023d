"""The workers of a search. They outlast a trial, since starting one takes longer than a trial."""

import math
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import TypeVar

from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan.memory import bytes_together
from flopwatt.core.plan.records import Item
from flopwatt.core.runner.case_worker import CaseFailed, CaseWorker
from flopwatt.core.runner.held import LoadRuntime
from flopwatt.core.runner.machine import available_memory
from flopwatt.core.runner.runner import Runner
from flopwatt.core.workers.protocol import WorkerTask
from flopwatt.features.run.apart import MOST_WORKERS, fits
from flopwatt.features.tune.machine.cores import Cores, Pin, core_sets
from flopwatt.features.tune.machine.instance_tasks import Free, Rest, Resume
from flopwatt.schema.result import Identity, Status
from flopwatt.schema.tune import Setting

T = TypeVar("T")

# Far beyond any stall of a busy machine.
HUNG_S, _HUNG_FACTOR = 10.0, 5


@dataclass
class _Start:
    began_s: float
    # How many workers were starting for each core, if over one.
    crowding: float = 1.0


@dataclass(eq=False)
class PooledWorker:
    worker: CaseWorker
    item: Item
    cores: Cores
    # Equal for instances that may share a process.
    place: Hashable
    # The key of the call that it has, or is to have, for each item.
    keys: dict[Identity, int] = field(default_factory=dict)
    # Those that are verified and warm.
    warm: set[int] = field(default_factory=set)
    # That of the call which ran last.
    current: int | None = None
    # Settings that differ in their instances or a --setting share a call.
    users: set[Setting] = field(default_factory=set)
    # Until its runtime is known to have loaded.
    start: _Start | None = None


@dataclass(frozen=True)
class Instance:
    pooled: PooledWorker
    key: int

    @property
    def ready(self) -> bool:
        return self.pooled.worker.alive and self.key in self.pooled.warm


def cores_of(setting: Setting) -> list[Cores]:
    on_cpu = setting.device == "cpu"
    return core_sets(setting.threads, setting.instances) if on_cpu else [()] * setting.instances


def places_of(setting: Setting, item: Item, *, fresh: bool) -> list[Hashable]:
    """One for each instance. A fresh one is shared with no other setting."""
    own = (item.case.file, item.case.workload) if item.case.own_code else None
    shared = item.target.name, item.threads, own, setting if fresh else None
    return [(*shared, cores or index) for index, cores in enumerate(cores_of(setting))]


def started(instances: Sequence[Instance]) -> float | None:
    """Wait for their runtimes. If any was still to load, says how long that takes alone."""
    seconds = []
    for pooled in (each.pooled for each in instances):
        if (start := pooled.start) is not None:
            pooled.start = None
            if pooled.cores:
                pooled.worker.receive(Pin(pooled.cores))
            loaded_s = pooled.worker.receive(LoadRuntime(pooled.item))
            seconds.append((loaded_s - start.began_s) / start.crowding)
            _still(pooled.worker)
    return max(seconds, default=None)


def ask_all(
    instances: Sequence[Instance],
    task: Callable[[Instance], WorkerTask[T]],
    expected_s: float | None = None,
) -> list[T]:
    """All perform their task at the same time. A failure is raised once all have answered.

    One that takes far over `expected_s` has hung. The run's time-out may outlast the whole budget.
    """
    return receive_all(send_all(instances, task), expected_s)


def send_all(
    instances: Sequence[Instance], task: Callable[[Instance], WorkerTask[T]]
) -> list[tuple[CaseWorker, WorkerTask[T]]]:
    tasks = [(each.pooled.worker, task(each)) for each in instances]
    for worker, sent in tasks:
        worker.send(sent)
    return tasks


def receive_all(
    tasks: Sequence[tuple[CaseWorker, WorkerTask[T]]], expected_s: float | None = None
) -> list[T]:
    answers, failures = [], []
    limit_s = math.inf if expected_s is None else HUNG_S + _HUNG_FACTOR * expected_s
    for worker, sent in tasks:
        try:
            meanwhile = partial(_end_if_hung, worker, worker.waited_s, limit_s)
            answers.append(worker.receive(sent, expected_s or 0.0, meanwhile))
        except CaseFailed as failure:
            failures.append(failure)
    if failures:
        raise failures[0]
    return answers


def _end_if_hung(worker: CaseWorker, since_s: float, limit_s: float) -> None:
    if worker.waited_s - since_s > limit_s:
        worker.close()
        reason = f"a call that had run before gave no answer within {limit_s:.0f} s"
        raise CaseFailed(Outcome(status=Status.TIMEOUT, reason=reason))


@contextmanager
def awake(instances: Sequence[Instance]) -> Iterator[None]:
    """Their turn. Afterwards they are frozen, since the threads of an idle runtime spin."""
    try:
        changing = [each for each in instances if each.pooled.current not in (None, each.key)]
        ask_all(changing, lambda _: Rest())
        # This also wakes them all before any begins.
        ask_all([each for each in instances if each.ready], lambda each: Resume(each.key))
        for each in instances:
            each.pooled.current = each.key
        yield
    finally:
        for each in instances:
            _still(each.pooled.worker)


def _still(worker: CaseWorker) -> None:
    if worker.alive and not worker.freeze():
        with suppress(CaseFailed):
            worker.ask(Rest())


class Pool:
    def __init__(self, runner: Runner, items: Mapping[Setting, Item]) -> None:
        self._runner, self._items = runner, items
        # The one used longest ago is first.
        self._workers: list[PooledWorker] = []
        self._keys = count()
        self._cores = runner.run.machine.usable_cores or 1

    def lacks(self, setting: Setting, *, fresh: bool) -> tuple[list[Hashable], bool]:
        """The places of the workers that it must start, and whether it must prepare a call."""
        item = self._items[setting]
        found = {place: self._find(place, item) for place in places_of(setting, item, fresh=fresh)}
        held = all(each and each.keys.get(item.identity) in each.warm for each in found.values())
        return [place for place, each in found.items() if each is None], not held

    def is_alone(self, instances: Sequence[Instance]) -> bool:
        """Whether nothing else takes memory."""
        ours = [each.pooled for each in instances]
        others = (each for each in self._workers if each not in ours and each.worker.alive)
        return not any(others) and all(len(each.keys) <= 1 for each in ours)

    def make_room(self, settings: Sequence[Setting], *, fresh: bool) -> None:
        """End workers that these settings do not use, for as long as they are in the way."""
        wanted = {s: places_of(s, self._items[s], fresh=fresh) for s in settings}
        used = [self._find(p, self._items[s]) for s, places in wanted.items() for p in places]
        lacking = {s: self.lacks(s, fresh=fresh) for s in settings}
        new = [self._items[s] for s in settings if lacking[s][1] for _ in range(s.instances)]
        starts = len({place for places, _ in lacking.values() for place in places})
        for each in [each for each in self._workers if each not in used]:
            if (
                not each.worker.alive
                or any(excludes(each.item, self._items[setting]) for setting in settings)
                or len(self._workers) + starts > MOST_WORKERS
                or not fits(bytes_together(new), available_memory())
            ):
                self._end(each)

    def instances(self, setting: Setting, *, fresh: bool) -> list[Instance]:
        """A new worker loads its runtime meanwhile. Call `started` before giving it a task."""
        item, found = self._items[setting], []
        for place, cores in zip(
            places_of(setting, item, fresh=fresh), cores_of(setting), strict=True
        ):
            pooled = self._find(place, item) or self._start(item, cores, place)
            self._workers = [*(each for each in self._workers if each is not pooled), pooled]
            pooled.users.add(setting)
            found.append(Instance(pooled, pooled.keys.setdefault(item.identity, next(self._keys))))
        return found

    def end_unstarted(self) -> None:
        """They would disturb a timing."""
        for each in [each for each in self._workers if each.start]:
            self._end(each)

    def free(self, setting: Setting) -> None:
        """Free the calls that no other setting uses. Its workers stay."""
        identity = self._items[setting].identity
        for each in [each for each in self._workers if setting in each.users]:
            each.users.remove(setting)
            if any(self._items[other].identity == identity for other in each.users):
                continue
            if (key := each.keys.pop(identity)) in each.warm and each.worker.alive:
                each.warm.remove(key)
                with suppress(CaseFailed):
                    each.worker.ask(Free(key))
                _still(each.worker)

    def end(self, instances: Sequence[Instance]) -> None:
        for each in instances:
            self._end(each.pooled)

    def close(self) -> None:
        for each in tuple(self._workers):
            self._end(each)

    def _find(self, place: Hashable, item: Item) -> PooledWorker | None:
        there = [each for each in self._workers if each.place == place and each.worker.alive]
        holding = (each for each in there if item.identity in each.keys)
        # The user's own set-up may change what the call before it does.
        free = (each for each in there if not (item.case.own_code and each.keys))
        return next(holding, None) or next(free, None)

    def _start(self, item: Item, cores: Cores, place: Hashable) -> PooledWorker:
        slot = item.target.device.slot
        ours = any(e.worker.alive and e.worker.device.slot == slot for e in self._workers)
        (worker,) = self._runner.open([item], watch=not ours)
        # Pinned first, since a runtime sizes and places its threads by the cores that it sees.
        if cores:
            worker.send(Pin(cores))
        worker.send(LoadRuntime(item))
        pooled = PooledWorker(worker, item, cores, place, start=_Start(time.monotonic()))
        starts = [each.start for each in (*self._workers, pooled) if each.start]
        for start in starts:
            start.crowding = max(start.crowding, len(starts) / self._cores)
        return pooled

    def _end(self, pooled: PooledWorker) -> None:
        pooled.worker.close()
        self._workers = [each for each in self._workers if each is not pooled]


def excludes(a: Item, b: Item) -> bool:
    """Whether the two cannot have a process each at the same time."""
    first, second = a.target.device, b.target.device
    return first.slot == second.slot and (first.exclusive or second.exclusive)

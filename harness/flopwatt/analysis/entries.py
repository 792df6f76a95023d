"""Results from many runs and machines, each with a name for its target, in groups of like work."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from flopwatt.schema.folders import started_utc
from flopwatt.schema.result import Result
from flopwatt.schema.run import Run

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


class TargetKey(NamedTuple):
    """Hosts of one make-up, and versions of one runtime, are the same target at other times."""

    hardware: str
    name: str
    options: tuple[tuple[str, str], ...]
    threads: int | None
    # `cuda:0` is whichever card or slice the job was given.
    device_name: str | None


class Family(NamedTuple):
    """A workload under conditions that make its cases comparable."""

    workload: str
    precision: str
    kind: str
    cache: str | None


class ResultEntry(NamedTuple):
    target: TargetKey
    run: Run
    result: Result

    @property
    def family(self) -> Family:
        result = self.result
        return Family(result.workload, result.precision, result.kind, result.options.get("cache"))

    @property
    def work(self) -> tuple[Family, str, str | None]:
        """Equal where two results did the same work."""
        return self.family, self.result.case, self.result.fingerprint


def entries(runs: Iterable[Run]) -> list[ResultEntry]:
    """Oldest first."""
    return [
        ResultEntry(_target(run, result), run, result)
        for run in sorted(runs, key=started_utc)
        for result in run.results
    ]


def latest(found: Sequence[ResultEntry]) -> list[ResultEntry]:
    """Each target's last word on each case: a failure hides an earlier figure."""
    return list({(e.target, e.family, e.result.case): e for e in found}.values())


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def _target(run: Run, result: Result) -> TargetKey:
    options = tuple(sorted(pair for pair in result.options.items() if pair[0] != "cache"))
    threads = run.settings.threads
    return TargetKey(run.machine.hardware, result.target, options, threads, result.device_name)

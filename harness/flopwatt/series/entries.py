"""Results from many runs, each paired with its run and with the key of its series."""

from collections.abc import Iterable
from datetime import datetime
from functools import cache
from typing import NamedTuple

from flopwatt.schema.folders import started_utc
from flopwatt.schema.result import CONVERSION, Result
from flopwatt.schema.run import Run


class TargetKey(NamedTuple):
    """Identifies a target across runs.

    The host's name and the runtime's version are not part of it.
    """

    hardware: str
    name: str
    options: tuple[tuple[str, str], ...]
    threads: int | None
    # Needed because `cuda:0` is whichever card or slice the job was given.
    device_name: str | None

    @property
    def unconverted(self) -> "TargetKey":
        """Without the conversion, which says more of a model's version than of its target."""
        return self._replace(options=tuple(pair for pair in self.options if pair[0] != CONVERSION))


class CaseFamily(NamedTuple):
    """A workload under conditions that make its cases comparable."""

    workload: str
    precision: str
    kind: str
    cache: str | None


# A report asks each of thousands of results for its family many times, and there are few.
_family = cache(CaseFamily)


class SeriesKey(NamedTuple):
    """Equal where results measure the same thing: the same work on the same target.

    Commit, branch, host and software are not part of it. A series is split or grouped by those.
    """

    target: TargetKey
    family: CaseFamily
    case: str
    fingerprint: str | None


class ResultEntry(NamedTuple):
    target: TargetKey
    run: Run
    result: Result

    @property
    def started(self) -> datetime:
        return started_utc(self.run)

    @property
    def family(self) -> CaseFamily:
        result = self.result
        return _family(result.workload, result.precision, result.kind, result.cache)

    @property
    def work(self) -> tuple[CaseFamily, str, str | None]:
        """Equal where two results did the same work."""
        return self.family, self.result.case, self.result.fingerprint

    @property
    def series(self) -> SeriesKey:
        return SeriesKey(self.target, *self.work)


def entries(runs: Iterable[Run]) -> list[ResultEntry]:
    """An entry for every result, oldest run first."""
    # Thousands of results share each target, so they share its key too.
    keys: dict[TargetKey, TargetKey] = {}
    return [
        ResultEntry(keys.setdefault(key := _target(run, result), key), run, result)
        for run in sorted(runs, key=started_utc)
        for result in run.results
    ]


def _target(run: Run, result: Result) -> TargetKey:
    options = tuple(sorted(pair for pair in result.unswept_options.items() if pair[0] != "cache"))
    threads = run.threads_of(result)
    return TargetKey(run.machine.hardware, result.target, options, threads, result.device_name)

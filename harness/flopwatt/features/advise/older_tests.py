"""Decides which of a device's older load tests still apply, and merges them with the newest."""

from collections.abc import Sequence

from msgspec.structs import replace

from flopwatt.features.advise.work import batch_of
from flopwatt.schema.load import Load, LoadPoint
from flopwatt.series.entries import ResultEntry

# An old load test is dropped if a newer one is slower by the first factor, or a newer `run` by the
# second. The calls of `run` are back to back, so they should be faster.
_SLOWER, _MUCH_SLOWER = 1.2, 1.5


def outdated(test: ResultEntry, own: Sequence[ResultEntry]) -> bool:
    """Whether a later `run` of the device has other software, or is much slower."""
    assert test.result.load
    took = {each.batch: each.mean_s for each in test.result.load.service}
    for entry in own:
        latency, before = entry.result.latency_s, took.get(batch_of(entry.result))
        if latency is None or entry.run.started <= test.run.started:
            continue
        if not _same_software(entry, test) or (before and latency.median > _MUCH_SLOWER * before):
            return True
    return False


def joined(tests: Sequence[ResultEntry]) -> tuple[Load, tuple[ResultEntry, ...]]:
    """The newest load test, with older tests filling in the rates that it did not test.

    Also returns the older tests that were used.
    """
    *earlier, newest = tests
    load = newest.result.load
    assert load
    points, used = list(load.points), []
    for older in reversed(earlier):
        before = older.result.load
        assert before
        if _same_software(older, newest) and not _slower(load, before):
            kept = [point for point in before.points if not _superseded(point, points)]
            points += kept
            used += [older] * bool(kept)
    points.sort(key=lambda point: point.offered_per_s)
    return replace(load, points=tuple(points)), tuple(used)


def _same_software(one: ResultEntry, other: ResultEntry) -> bool:
    """Whether the packages that both runs list have equal versions. A run lists those it used."""
    theirs = other.run.software
    return all(theirs.get(name, version) == version for name, version in one.run.software.items())


def _slower(now: Load, before: Load) -> bool:
    took = {each.batch: each.mean_s for each in before.service}
    return any(each.mean_s > _SLOWER * took.get(each.batch, each.mean_s) for each in now.service)


def _superseded(old: LoadPoint, newer: Sequence[LoadPoint]) -> bool:
    """Whether newer points lie on both sides of `old`, or one did as well at a higher rate."""
    rate, tails = old.offered_per_s, [point for point in newer if point.p99_s is not None]
    heavier = [point.p99_s or 0.0 for point in tails if point.offered_per_s >= rate]
    if heavier and (old.p99_s is None or min(heavier) <= old.p99_s):
        return True
    lighter = any(point.offered_per_s <= rate for point in tails)
    return (bool(heavier) and lighter) or any(point.offered_per_s == rate for point in newer)

"""What one device's older load tests still say, beside its newer results."""

from collections.abc import Sequence

from msgspec.structs import replace

from flopwatt.analysis.entries import ResultEntry
from flopwatt.features.advise.work import batch_of
from flopwatt.schema.load import Load, LoadPoint

# Between two load tests, and between a load test and calls in a row, which should be the quicker.
_SLOWER, _MUCH_SLOWER = 1.2, 1.5


def outdated(test: ResultEntry, own: Sequence[ResultEntry]) -> bool:
    """Whether a later `run` of the device shows that it is no longer what was load tested."""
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
    """The newest, with older tests' points at rates of which it says nothing; and those tests."""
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
    """A run lists only the runtimes that it used."""
    theirs = other.run.software
    return all(theirs.get(name, version) == version for name, version in one.run.software.items())


def _slower(now: Load, before: Load) -> bool:
    took = {each.batch: each.mean_s for each in before.service}
    return any(each.mean_s > _SLOWER * took.get(each.batch, each.mean_s) for each in now.service)


def _superseded(old: LoadPoint, newer: Sequence[LoadPoint]) -> bool:
    """Newer points lie on both sides of it, or one did no worse under a heavier load."""
    rate, tails = old.offered_per_s, [point for point in newer if point.p99_s is not None]
    heavier = [point.p99_s or 0.0 for point in tails if point.offered_per_s >= rate]
    if heavier and (old.p99_s is None or min(heavier) <= old.p99_s):
        return True
    lighter = any(point.offered_per_s <= rate for point in tails)
    return (bool(heavier) and lighter) or any(point.offered_per_s == rate for point in newer)

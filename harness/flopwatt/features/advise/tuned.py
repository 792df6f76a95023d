"""What a run of `tune` contributes: its finalists as benchmarks, and its load tests."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from flopwatt.schema.result import Result
from flopwatt.series.entries import ResultEntry


def with_trials_split(found: Iterable[ResultEntry]) -> list[ResultEntry]:
    """Each result of `tune` becomes a `bench`, a `load` or both, which keep their `tune`.

    A rough or excluded trial keeps its kind, so it names its target but gives no figure.
    """
    return [
        entry._replace(result=part) if part is not entry.result else entry
        for entry in found
        for part in _parts(entry.result)
    ]


def _parts(result: Result) -> Iterator[Result]:
    trial = result.tune
    if not result.is_tune:
        yield result
    elif not result.ok:
        yield replace(result, kind="bench", load=None)
    # Tokens are priced for one instance alone.
    elif not trial or trial.excluded or result.phase or not (trial.finalist or result.load):
        yield replace(result, load=None, latency_s=None)
    else:
        if trial.finalist:
            yield replace(result, kind="bench", load=None)
        if result.load:
            yield replace(result, kind="load", latency_s=None, rounds=())

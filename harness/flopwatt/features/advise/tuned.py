"""What a run of `tune` contributes: its finalists as benchmarks, and its load tests."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from flopwatt.schema.result import Result
from flopwatt.series.entries import ResultEntry


def with_trials_split(found: Iterable[ResultEntry]) -> list[ResultEntry]:
    """Each result of `tune` becomes a `bench`, a `load` or both, which keep their `tune`.

    A rough or excluded trial keeps its kind, so it names its target but gives no figure.
    A load test that it missed still counts, or the queue model would promise that rate again.
    """
    return [
        entry._replace(result=part) if part is not entry.result else entry
        for entry in found
        for part in _parts(entry.result)
    ]


def _parts(result: Result) -> Iterator[Result]:
    if not result.is_tune:
        yield result
        return
    # One instance is what `run` and `load` measure, so their results must join it.
    options = dict(pair for pair in result.options.items() if pair != ("instances", "1"))
    result, trial = replace(result, options=options), result.tune
    if not result.ok:
        yield replace(result, kind="bench", load=None)
        return
    parts = []
    # Tokens are priced for one instance alone.
    if trial and not result.phase:
        if trial.finalist and not trial.excluded:
            parts.append(replace(result, kind="bench", load=None))
        if result.load and not (trial.excluded and result.load.highest_per_s):
            parts.append(replace(result, kind="load", latency_s=None, rounds=()))
    yield from parts or [replace(result, load=None, latency_s=None)]

"""The fidelity that stands for a version of a model on a target, and what must be said of it."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from flopwatt.analysis.fidelity import (
    COSINE,
    KL,
    check_limits_apply,
    is_hint,
    is_lossless,
    shortfalls,
)
from flopwatt.features.advise.devices import DeviceResults
from flopwatt.features.advise.names import Q
from flopwatt.features.advise.records import Question
from flopwatt.features.advise.work import shape_of
from flopwatt.output.fidelity import hint_for
from flopwatt.schema.fidelity import Fidelity
from flopwatt.series.entries import ResultEntry
from flopwatt.series.fidelity import recorded_limits, samples_notes

_NOT_JUDGED = "no run here judged it against this original"


def with_limits(need: Q, found: Sequence[ResultEntry]) -> Q:
    """With no limit on fidelity, use those that the model's runs were given."""
    check_limits_apply(need.fidelity_limits, (entry.result for entry in found))
    versions = (entry for entry in found if entry.result.original)
    return replace(need, fidelity_limits=need.fidelity_limits or recorded_limits(versions))


def judged(
    version: Sequence[ResultEntry], need: Question, devices: DeviceResults
) -> ResultEntry | None:
    """The worst of each device's newest at each size. None unless it is a user's model.

    Load tests and benchmarks count alike, so one that lacks a fidelity takes the other's.
    """
    good = [entry for entry in version if entry.result.ok]
    known = [entry for entry in good if entry.result.fidelity]
    real = [e for e in known if e.result.fidelity and not e.result.fidelity.made_up]
    newest = {(devices.key(e), shape_of(e.result)): e for e in real or known}

    def badness(entry: ResultEntry) -> tuple[int, float, float]:
        result = entry.result
        missed = shortfalls(result, need.fidelity_limits)
        return len(missed), KL.of(result.fidelity) or 0, -(COSINE.of(result.fidelity) or 0)

    if newest:
        return max(newest.values(), key=badness)
    if not (models := [entry for entry in good if entry.result.original]):
        return None
    reasons = (e.result.fidelity_reason for e in reversed(models))
    reason = next(filter(None, reasons), _NOT_JUDGED)
    return models[-1]._replace(result=replace(models[-1].result, fidelity_reason=reason))


def fidelity_notes(
    versions: Sequence[ResultEntry], need: Question, chosen: Fidelity | None
) -> Iterator[str]:
    """`versions` are the results that `judged` chose, and `chosen` is of the first option."""
    yield from samples_notes(versions)
    if is_hint(e.result.fidelity for e in versions):
        yield hint_for(any(e.result.phase for e in versions))
    # Limits judge only users' models. A graph in int4 has a fidelity too.
    limitable = need.fidelity_limits is None and any(e.result.original for e in versions)
    if limitable and chosen and not is_lossless(chosen):
        yield (
            "No limit was set on fidelity, so it played no part in the choice. Set one with "
            f"{(COSINE if chosen.kl is None else KL).flag} or --min-top1."
        )

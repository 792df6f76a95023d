"""The fidelity that stands for a version of a model on a target, and what must be said of it."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from flopwatt.analysis.fidelity import COSINE, is_hint, is_lossless, shortfalls
from flopwatt.features.advise.devices import DeviceResults
from flopwatt.features.advise.records import HardwareOption, Need
from flopwatt.features.advise.work import batch_of
from flopwatt.output.fidelity import HINT
from flopwatt.series.entries import ResultEntry
from flopwatt.series.fidelity import samples_notes

_NOT_JUDGED = "no run here judged it against this original"


def judged(
    version: Sequence[ResultEntry], need: Need, devices: DeviceResults
) -> ResultEntry | None:
    """The worst of each device's newest at each batch size. None unless it is a user's model.

    Load tests and benchmarks count alike, so one that lacks a fidelity takes the other's.
    """
    good = [entry for entry in version if entry.result.ok]
    known = [entry for entry in good if entry.result.fidelity]
    real = [e for e in known if e.result.fidelity and not e.result.fidelity.made_up]
    newest = {(devices.key(e), batch_of(e.result)): e for e in real or known}

    def badness(entry: ResultEntry) -> tuple[int, float]:
        result = entry.result
        return len(shortfalls(result, need.fidelity_limits)), -(COSINE.of(result.fidelity) or 0)

    if newest:
        return max(newest.values(), key=badness)
    if not (models := [entry for entry in good if entry.result.original]):
        return None
    reasons = (e.result.fidelity_reason for e in reversed(models))
    reason = next(filter(None, reasons), _NOT_JUDGED)
    return models[-1]._replace(result=replace(models[-1].result, fidelity_reason=reason))


def fidelity_notes(
    versions: Sequence[ResultEntry], need: Need, options: Sequence[HardwareOption]
) -> Iterator[str]:
    """`versions` are the results that `judged` chose."""
    yield from samples_notes(versions)
    if is_hint(e.result.fidelity for e in versions):
        yield HINT
    lossy = any(o.fidelity and not is_lossless(o.fidelity) for o in options[:1])
    if need.fidelity_limits is None and lossy:
        yield (
            "No limit was set on fidelity, so it played no part in the choice. Set one with "
            "--min-cosine or --min-top1."
        )

"""Which limits hold for a model's results from many runs, and whether they were judged alike."""

from collections.abc import Iterable

from flopwatt.analysis.fidelity import is_lossless
from flopwatt.analysis.grouping import grouped
from flopwatt.schema.fidelity import Fidelity, FidelityLimits
from flopwatt.series.entries import ResultEntry

_NAMED = 4


def recorded_limits(found: Iterable[ResultEntry]) -> FidelityLimits | None:
    """Those of the newest run that was given any."""
    limited = [entry for entry in found if entry.run.settings.fidelity_limits]
    newest = max(limited, key=lambda entry: entry.started, default=None)
    return newest.run.settings.fidelity_limits if newest else None


def samples_notes(found: Iterable[ResultEntry]) -> list[str]:
    """A warning if the losses of one model's results come from different samples."""
    judged = [(entry.run, each) for entry in found if (each := entry.result.fidelity)]
    judged = [pair for pair in judged if not is_lossless(pair[1])]
    # Made-up inputs differ with the batch size, and are only a hint whichever they are.
    sets = grouped(judged, lambda pair: pair[1].made_up or pair[1].samples_digest)
    if len(sets) < 2:
        return []
    listed = [f"{_samples(own[-1][1])} in run {own[-1][0].id}" for own in sets.values()]
    more = f"; and {len(listed) - _NAMED:,} more" if len(listed) > _NAMED else ""
    split = ", and static int8 in all or in none, since it sets some aside"
    if len(sets.keys() - {True}) < 2:
        split = ""
    return [
        "Not like for like: fidelity was judged on different samples "
        f"({'; '.join(listed[:_NAMED])}{more}). Give every run the same --samples{split}."
    ]


def _samples(fidelity: Fidelity) -> str:
    if fidelity.made_up:
        return "made-up inputs"
    return f"{fidelity.samples or 'some'} with digest {(fidelity.samples_digest or 'unknown')[:8]}"

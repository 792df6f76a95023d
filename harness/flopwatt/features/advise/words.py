"""What the advice on a rate and the advice on tokens say alike of versions and limits."""

from collections.abc import Iterator, Sequence

from flopwatt.features.advise.records import ExcludedVersion, Question
from flopwatt.output.document import Block, Facts, Heading, Notes
from flopwatt.output.fidelity import fidelity_words, limit_words, shortfall_words
from flopwatt.output.labels import in_precision, target_label
from flopwatt.output.units import SECONDS
from flopwatt.schema.fidelity import Fidelity


def version_words(variant: str | None, precision: str) -> str:
    return (f" with {variant}" if variant else "") + in_precision(precision)


def known_fidelity(fidelity: Fidelity | None, reason: str | None) -> str:
    """Empty unless the work is a user's model."""
    return fidelity_words(fidelity, reason) if fidelity or reason else ""


def exact_time(seconds: float) -> str:
    """A limit, which is not rounded as a measurement is."""
    unit = next((unit for unit in reversed(SECONDS) if seconds >= unit.size), SECONDS[0])
    return f"{seconds / unit.size:g} {unit.name}"


def why_not(reasons: Sequence[tuple[str, str]], met: bool) -> Iterator[Block]:
    if reasons:
        yield from (Heading("Why not the others" if met else "Why not"), Facts(reasons))


def exclusions(excluded: Sequence[ExcludedVersion], need: Question) -> Iterator[Block]:
    if excluded:
        yield Heading(f"Excluded by {limit_words(need.fidelity_limits)}")
        yield Notes(list(map(_excluded, excluded)))


def _excluded(each: ExcludedVersion) -> str:
    name = target_label(each.target + version_words(each.variant, each.precision), each.options)
    return f"{name}: {shortfall_words(each.shortfalls)}"


def once_each(cautions: Sequence[tuple[str, Sequence[str]]]) -> list[str]:
    """From each option's name and cautions: each caution once, with the names that it is about."""
    about: dict[str, list[str]] = {}
    for name, own in cautions:
        for caution in own:
            about.setdefault(caution, []).append(name)
    return [
        caution if len(names) == len(cautions) else f"{'; '.join(names)}: {caution}"
        for caution, names in about.items()
    ]

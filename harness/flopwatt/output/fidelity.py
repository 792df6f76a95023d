"""Fidelity, its limits and a model's versions in words, shared so that every view says the same."""

import math
import re
from collections.abc import Sequence
from decimal import ROUND_CEILING, Context

from flopwatt.analysis.fidelity import COSINE, FIGURES, KL, RELATIVE_L2, TOP1, Figure, limited
from flopwatt.output.units import significant
from flopwatt.schema.fidelity import Fidelity, FidelityLimits, Shortfall

HINT = "The inputs were made up, so fidelity is only a hint. Give real ones with --samples FILE."
# A language model's text is real, unless it has no weights or no tokenizer to read one with.
_LANGUAGE_HINT = "The weights or the tokens were made up, so fidelity is only a hint."
PERPLEXITY = "perplexity"
_LEAST_PLACES, _MOST_PLACES = 4, 6
# Cosine is blind to scale. A relative L2 this many times what the cosine implies is worth a word.
_UNEXPLAINED = 3
_NOTABLE_L2 = 0.01


def hint_for(language: bool) -> str:
    return _LANGUAGE_HINT if language else HINT


def cosines(values: Sequence[float | None]) -> list[str]:
    """With the places that the closest needs. Only a lossless result reads as 1."""
    losses = [loss for value in values if value is not None and (loss := COSINE.loss(value))]
    needed = math.ceil(-math.log10(min(losses))) + 1 if losses else 0
    places = min(max(needed, _LEAST_PLACES), _MOST_PLACES)
    return ["" if v is None else _floored(v if COSINE.loss(v) else 1, places) for v in values]


def share(value: float | None) -> str:
    return "" if value is None else f"{_floored(100 * value, 1)}%"


def divergence(value: float | None) -> str:
    """A KL. Rounding down could make it seem to pass a limit that it misses."""
    if value is None:
        return ""
    small = 0 < value < 0.01
    ceiled = float(Context(2 if small else 3, ROUND_CEILING).create_decimal(f"{value:.12g}"))
    return f"{ceiled:.1e}" if small else significant(ceiled)


def perplexity(fidelity: Fidelity | None) -> str:
    ratio = fidelity.perplexity_ratio if fidelity else None
    if ratio is None:
        return ""
    return f"{ratio:.3f}×" if ratio < 10 else f"{significant(ratio)}×"


def _floored(value: float, places: int) -> str:
    """Rounding up could make a figure seem to pass a limit that it misses."""
    return f"{math.floor(round(value * 10**places, 6)) / 10**places:.{places}f}"


def figure_words(figure: Figure, value: float) -> str:
    shown = {COSINE: lambda v: cosines([v])[0], TOP1: share, KL: divergence}.get(
        figure, significant
    )
    return f"{figure.title} {shown(value)}"


def scale_notes(fidelity: Fidelity | None) -> list[str]:
    """The relative L2, where the cosine makes the outputs look much closer than they are."""
    cosine, distance = COSINE.of(fidelity), RELATIVE_L2.of(fidelity)
    if distance is None:
        return []
    if cosine is None or distance > max(_NOTABLE_L2, _UNEXPLAINED * math.sqrt(2 * abs(1 - cosine))):
        return [figure_words(RELATIVE_L2, distance)]
    return []


def fidelity_words(fidelity: Fidelity | None, reason: str | None = None) -> str:
    """Such as `cosine 0.9931, top-1 98.4%`."""
    values = [(figure, figure.of(fidelity)) for figure in FIGURES if figure.limit]
    words = [figure_words(figure, value) for figure, value in values if value is not None]
    words += scale_notes(fidelity)
    if fidelity and fidelity.accuracy is not None:
        original = share(fidelity.original_accuracy)
        against = f" (original {original})" if original else ""
        words.append(f"accuracy {share(fidelity.accuracy)}{against}")
    return ", ".join(words) or f"fidelity unknown{_because(reason)}"


def reason_line(fidelity: Fidelity | None, reason: str) -> str:
    """Beside a known fidelity, the reason is a remark on its top-1 or accuracy."""
    return f"Fidelity{'' if fidelity else ' unknown'}: {reason.rstrip('.')}."


def limit_words(limits: FidelityLimits | None) -> str:
    """As the user gives them, such as `--min-cosine 0.99`."""
    return " ".join(f"{figure.flag} {bound:.12g}" for figure, bound in limited(limits))


def shortfall_words(shortfalls: Sequence[Shortfall]) -> str:
    """The figures that missed their limits, or why they are unknown."""
    figures = {figure.field: figure for figure in FIGURES}
    return ", ".join(
        f"{figures[each.figure].title} unknown{_because(each.reason)}"
        if each.value is None
        else figure_words(figures[each.figure], each.value)
        for each in shortfalls
    )


def _because(reason: str | None) -> str:
    return f" ({reason.rstrip('.')})" if reason else ""


def model_name(case: str) -> str:
    """A case's id without its precision."""
    return re.sub(r"/(?:[a-z]+[0-9]+|unstated)$", "", case)

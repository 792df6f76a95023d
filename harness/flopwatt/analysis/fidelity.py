"""Judges fidelity: against the user's limits, and one result's against another's."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, Protocol

from flopwatt.schema.errors import UserError
from flopwatt.schema.fidelity import Fidelity, FidelityLimits, Shortfall
from flopwatt.schema.result import CONVERSION, Param, Result, Work


class Figure(NamedTuple):
    # Its field of `Fidelity`, and its name for the reader.
    field: str
    title: str
    # The original's own value. The distance from it is the loss.
    perfect: float
    # A loss up to this is the rounding of a full-precision runtime.
    rounding: float
    # Its field of `FidelityLimits`, if it can be limited.
    limit: str = ""
    # Why a result with other figures may lack this one.
    absent: str = "it was not measured"
    # Whether only language models have it, or only other models. None where both do.
    language: bool | None = None

    @property
    def flag(self) -> str:
        return f"--{self.limit.replace('_', '-')}"

    def of(self, fidelity: Fidelity | None) -> float | None:
        value: float | None = getattr(fidelity, self.field, None)
        return value if value is not None and math.isfinite(value) else None

    def loss(self, value: float) -> float:
        distance = abs(value - self.perfect)
        return distance if distance > self.rounding else 0.0


# Above what fp32's rounding adds up to in a deep model, and below one rounding to fp16.
RELATIVE_L2 = Figure("relative_l2", "relative L2", 0, 1e-4)
COSINE = Figure(
    "cosine", "cosine", 1, 1e-8, "min_cosine", "a language model is limited by --max-kl", False
)
# Above the 1e-8 that the reference's 16-bit scores add, and below what fp16 loses.
KL = Figure("kl", "KL", 0, 1e-7, "max_kl", "only a language model has one; use --min-cosine", True)
TOP1 = Figure("top1", "top-1", 1, 0, "min_top1", "the model gives no class scores")
FIGURES = (COSINE, KL, TOP1, RELATIVE_L2)

# Two runtimes round one quantised model differently, so their losses are never quite equal.
_SAME_LOSS = 1.05


class _Measured(Protocol):
    """A case or a result."""

    @property
    def original(self) -> str | None: ...
    @property
    def params(self) -> Mapping[str, Param]: ...
    @property
    def work(self) -> Work: ...


def _has(model: _Measured, figure: Figure) -> bool:
    """Whether that kind of model has such a figure."""
    return figure.language in (None, model.work.unit == "tokens" and "phase" in model.params)


def limits_from(**given: object) -> FidelityLimits | None:
    """From the user's values, by the fields of `FidelityLimits`. Raises `UserError`."""
    values = {
        figure.limit: _parsed(figure, given[figure.limit])
        for figure in FIGURES
        if given.get(figure.limit) is not None
    }
    return FidelityLimits(**values) if values else None


def _parsed(figure: Figure, value: object) -> float:
    text = str(value).strip()
    try:
        number = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        number = math.nan
    if figure is KL:
        if not 0 < number < math.inf or text.endswith("%"):
            raise UserError(
                f"{figure.flag} cannot be {text[:80]!r}.",
                "Write a number of nats above 0, such as 0.05.",
            )
    elif not 0 < number <= 1:
        raise UserError(
            f"{figure.flag} cannot be {text[:80]!r}.",
            "Write a number above 0 and up to 1, such as 0.99, or a percentage, such as 99%.",
        )
    # Rounded to 12 digits, so that 99.9% and 0.999 are the same float.
    return float(f"{number:.12g}")


def limited(limits: FidelityLimits | None) -> Iterator[tuple[Figure, float]]:
    """Each figure that has a limit, with that limit."""
    for figure in FIGURES:
        if (bound := getattr(limits, figure.limit, None)) is not None:
            yield figure, bound


def check_limits_apply(limits: FidelityLimits | None, found: Iterable[_Measured]) -> None:
    """Raises `UserError` for a limit that can judge none of these cases or results."""
    figures = [figure for figure, _ in limited(limits)]
    models = [each for each in found if each.original] if figures else []
    if (flags := [figure.flag for figure in figures]) and not models:
        raise UserError(
            f"There is no model of yours here for {' and '.join(flags)} to judge.",
            "Leave the limit out, or measure a model, as in "
            "`flopwatt run model.onnx --precision fp32,int8`.",
        )
    for figure in figures:
        if any(_has(model, figure) for model in models):
            continue
        if figure.language:
            cause = f"{figure.flag} judges language models, and there is none here."
            raise UserError(cause, "Use --min-cosine or --min-top1.")
        raise UserError(
            f"{figure.flag} does not judge language models.",
            "Use --max-kl, as in `--max-kl 0.05`, or --min-top1.",
        )


def shortfalls(result: Result, limits: FidelityLimits | None) -> tuple[Shortfall, ...]:
    """Each limit that the result does not pass. A figure that is unknown passes none."""
    found, bounds = [], dict(limited(limits))
    if COSINE in bounds and KL in bounds:
        # Each is meant for its own kind of model.
        bounds = {figure: bound for figure, bound in bounds.items() if _has(result, figure)}
    for figure, bound in bounds.items():
        value, reason = figure.of(result.fidelity), None
        if value is None:
            otherwise = figure.absent if result.fidelity else "it was not measured"
            reason = result.fidelity_reason or otherwise
        elif figure.loss(value) <= figure.loss(bound):
            continue
        found.append(Shortfall(figure=figure.field, limit=bound, value=value, reason=reason))
    return tuple(found)


def is_lossless(fidelity: Fidelity | None) -> bool:
    """Whether it differs from the original by rounding alone, which may still flip a top-1."""
    pairs = [(figure, figure.of(fidelity)) for figure in FIGURES if figure.rounding]
    losses = [figure.loss(value) for figure, value in pairs if value is not None]
    return bool(losses) and not any(losses)


def is_hint(fidelities: Iterable[Fidelity | None]) -> bool:
    """Whether a choice among these rests on made-up inputs. Any inputs show a lossless result."""
    known = list(filter(None, fidelities))
    lossy = [each for each in known if not is_lossless(each)]
    return any(each.made_up for each in lossy or known)


def as_faithful(a: Result, b: Result) -> bool:
    """Whether `a` is known to be as close to the original as `b`, by every figure that `b` has."""
    if is_lossless(a.fidelity):
        return True
    theirs = [(f, value) for f in FIGURES if (value := f.of(b.fidelity)) is not None]
    if not theirs:
        # Only the same version on another runtime can be taken for its equal.
        return (a.case, a.options.get(CONVERSION)) == (b.case, b.options.get(CONVERSION))
    return all(
        (own := figure.of(a.fidelity)) is not None
        and figure.loss(own) <= _SAME_LOSS * figure.loss(value)
        for figure, value in theirs
    )

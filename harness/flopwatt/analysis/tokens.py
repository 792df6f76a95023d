"""A language model's results in tokens, and whether one version wins both of its phases."""

import statistics
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.ranking import Rank
from flopwatt.schema.result import DECODE, Ran, Result
from flopwatt.schema.summary import Candidate, LanguageAnswer, ModelAnswer
from flopwatt.schema.tokens import TokenCase, TokenFigures

_SIZES = ("prompt", "depth", "batch")
_JOULES = "joules_per_token"
_MEASURED = ("first_token_s", "per_token_s", "tokens_per_s", "tokens_per_s_per_user", _JOULES)


def token_case(result: Result) -> TokenCase | None:
    """None for anything but a language model."""
    if result.phase is None:
        return None
    every = result.defaults | result.params
    others = ",".join(f"{k}={v}" for k, v in result.params.items() if k not in ("phase", *_SIZES))
    # A variant goes by its original's name.
    name = (result.original or result.case).rpartition("(")[0] or result.workload
    sizes = {size: value for size in _SIZES if type(value := every.get(size)) is int}
    model = f"{name}({others})" if others else name
    return TokenCase(model=model, phase=result.phase, tokens=result.work.items or 1, **sizes)


def token_figures(result: Result) -> TokenFigures | None:
    """None for anything but a language model's `ok` result."""
    if result.phase is None or not result.ok:
        return None
    work, ran, line, energy = result.work, result.ran or Ran(), result.roofline, result.energy
    decodes = result.phase == DECODE
    seconds = result.latency_s.median if result.latency_s else None
    rate = result.throughput.items_per_s if result.throughput else None
    joules = energy.joules_per_call if energy else None
    bandwidth = compute = None
    if line and rate and work.items:
        calls = rate / work.items
        bandwidth = calls * (work.bytes or 0) / line.memory.per_s
        compute = calls * (work.flops or 0) / line.compute.per_s if line.compute else None
    return TokenFigures(
        first_token_s=None if decodes else seconds,
        per_token_s=seconds if decodes else None,
        tokens_per_s=rate,
        tokens_per_s_per_user=rate / work.items if rate and decodes and work.items else None,
        joules_per_token=joules / work.items if joules and work.items else None,
        energy_scope=energy.scope if energy and joules else None,
        weight_bytes=work.weight_bytes,
        cache_bytes=work.cache_bytes,
        bits_per_weight=ran.bits_per_weight,
        group_size=ran.group_size,
        weight_type=ran.weight_type,
        activations=ran.activations,
        cache=ran.cache,
        random_weights=ran.random_weights,
        threads=ran.threads,
        bandwidth_share=bandwidth,
        compute_share=compute,
        roofline=line,
    )


def median_figures(repeats: Sequence[Result]) -> TokenFigures | None:
    """Those of the last, with the median of each figure that is measured anew in every run."""
    if (last := token_figures(repeats[-1])) is None:
        return None
    every = list(filter(None, map(token_figures, repeats)))

    def median(field: str) -> float | None:
        alike = [f for f in every if field != _JOULES or f.energy_scope == last.energy_scope]
        values = [value for each in alike if (value := getattr(each, field))]
        return statistics.median(values) if getattr(last, field) else None

    return replace(last, **{field: median(field) for field in _MEASURED})


def by_language_model(answers: Iterable[ModelAnswer]) -> list[list[ModelAnswer]]:
    """The answers for each language model's phases and sizes."""

    def model(answer: ModelAnswer) -> object:
        return answer.tokens and (answer.tokens.model, answer.label, answer.revision, answer.cache)

    return [own for key, own in grouped(answers, model).items() if key]


def language_answers(answers: Iterable[ModelAnswer]) -> tuple[LanguageAnswer, ...]:
    return tuple(map(language_answer, by_language_model(answers)))


def language_answer(answers: Sequence[ModelAnswer]) -> LanguageAnswer:
    """From the answers of one language model."""
    first = answers[0]
    assert first.tokens is not None
    ranked = [(a.fastest.best, *a.fastest.rivals) if a.fastest else () for a in answers]
    leading = [
        {version_of(c) for c in own if c is own[0] or c.verdict == Rank.TIED} for own in ranked
    ]
    winner = next((c for c in ranked[0] if all(version_of(c) in own for own in leading)), None)
    return LanguageAnswer(
        model=first.tokens.model,
        label=first.label,
        cache=first.cache,
        originals=tuple(answer.original for answer in answers),
        phases=tuple(dict.fromkeys(answer.tokens.phase for answer in answers if answer.tokens)),
        winner=winner,
        sure=all(a.fastest and a.fastest.sure for a in answers) and winner is not None,
    )


def version_of(candidate: Candidate) -> object:
    """Equal for one version on one target, in any phase and size."""
    options = tuple(sorted(candidate.options.items()))
    return candidate.precision, candidate.variant, candidate.target, candidate.where, options

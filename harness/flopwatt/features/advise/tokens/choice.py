"""Each version of a language model on each target, and their order."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from flopwatt.analysis.costs.prices import notes_on
from flopwatt.analysis.versions import is_variant
from flopwatt.features.advise.devices import DeviceResults
from flopwatt.features.advise.fidelity import fidelity_notes, with_limits
from flopwatt.features.advise.measures import (
    Ranking,
    figure_of,
    first_measure,
    ranking_of,
    rent_notes,
)
from flopwatt.features.advise.models import LENGTHS
from flopwatt.features.advise.names import with_precision, work_of
from flopwatt.features.advise.records import DEVICES
from flopwatt.features.advise.targets import (
    AdviceTarget,
    Variant,
    excluded_from,
    judged_in,
    targets,
    why_none,
)
from flopwatt.features.advise.tokens.batches import Chosen, best_batch
from flopwatt.features.advise.tokens.lengths import at_lengths, choose_lengths, length_notes
from flopwatt.features.advise.tokens.records import (
    SPEED,
    TOKENS,
    NamedBill,
    RejectedOption,
    TokenAdvice,
    TokenFigures,
    TokenNeed,
    TokenOption,
)
from flopwatt.features.advise.words import version_words
from flopwatt.features.advise.work import batch_of, like_work, phase_allowed
from flopwatt.output.labels import target_label
from flopwatt.output.units import significant
from flopwatt.schema.costs import Costs
from flopwatt.schema.result import CONVERSION, DECODE, PREFILL
from flopwatt.series.entries import ResultEntry
from flopwatt.series.selection import GivenRuns, select


class _Candidate(NamedTuple):
    option: TokenOption
    # Its worst miss of a limit, with no reason if it meets them all.
    miss: Chosen


def advise(given: GivenRuns, asked: TokenNeed, costs: Costs) -> TokenAdvice:
    selected = select(given)
    found = like_work(selected.runs, asked)
    asked = with_limits(with_precision(asked, found), found)
    lengths = choose_lengths(found, asked)
    need, by = at_lengths(asked, lengths), first_measure(asked, costs)
    # Where every decode failed, there is nothing to advise: do not fall back on prefill.
    decodes = any(e.result.phase == DECODE and phase_allowed(need, DECODE) for e in found)
    phase = DECODE if decodes else PREFILL
    devices = DeviceResults(found, selected.machines)
    fleet = targets(devices, need, costs)
    candidates = [_candidate(t, v, phase, need, costs, by) for t in fleet for v in t.variants]
    fitting = [each.option for each in candidates if not each.miss.reason]
    ranking = ranking_of(need, by, [_ranked(option, phase).bill for option in fitting])

    def rank(option: TokenOption) -> tuple[float, float]:
        figures = _ranked(option, phase)
        return figure_of(figures.bill, ranking.measure), -figures.tokens_per_s

    options = sorted(fitting, key=rank)
    lacking = sum(rank(option)[0] == math.inf for option in options)
    has_winner = bool(options) and (ranking.by == DEVICES or lacking < len(options))
    misses = sorted((each for each in candidates if each.miss.reason), key=lambda c: c.miss.excess)
    others = [RejectedOption(name=o.name, reason=miss.reason or "", option=o) for o, miss in misses]
    others += [each for target in fleet for each in _without_figures(target, need)]
    tokens = f"{TOKENS[phase]} tokens"
    bills = {o.target: _ranked(o, phase).bill for o in reversed(options)}
    return TokenAdvice(
        need=asked,
        work=work_of(found[-1].result),
        prompt=lengths.get(PREFILL),
        depth=lengths.get(DECODE),
        phase=phase,
        by=SPEED if ranking.by == DEVICES else ranking.by,
        order=ranking.sentence(tokens, f"most {tokens} a second", lacking, len(options)),
        options=tuple(options),
        winner=options[0].name if has_winner else None,
        others=tuple(others),
        nearest=others[0] if misses and misses[0].miss.figures and not options else None,
        notes=(
            *length_notes(found, asked, lengths),
            *_better_for_input(options, ranking),
            *_larger_batches(options, found, phase),
            *fidelity_notes(judged_in(fleet), need, options[0].fidelity if options else None),
            *selected.notes,
            *devices.notes(),
            *rent_notes([NamedBill(*pair) for pair in bills.items()], ranking.by),
            *notes_on(costs, (target.hardware for target in fleet)),
        ),
        excluded=tuple(excluded_from(fleet, need)),
    )


def _candidate(
    target: AdviceTarget, variant: Variant, ranked: str, need: TokenNeed, costs: Costs, by: str
) -> _Candidate:
    chosen = {phase: best_batch(variant, phase, need, costs, by) for phase in LENGTHS}
    # A phase may be absent, unless it is ranked, has a limit or failed.
    needed = {ranked, *(entry.result.phase for entry in variant.failures)}
    binding = [c for p, c in chosen.items() if c.figures or p in needed or need.limit_s(p)]
    result, prefill, decode = variant.result, chosen[PREFILL], chosen[DECODE]
    option = TokenOption(
        name=_name(target, variant.file, variant.precision, variant.options),
        target=target.name,
        backend=result.backend,
        precision=variant.precision,
        options=variant.options,
        variant=variant.file,
        fidelity=result.fidelity,
        fidelity_reason=result.fidelity_reason,
        random_weights=bool(result.ran and result.ran.random_weights),
        input=prefill.figures,
        input_reason=None if prefill.figures else prefill.reason,
        output=decode.figures,
        output_reason=None if decode.figures else decode.reason,
    )
    return _Candidate(option, max(binding, key=lambda each: each.excess))


def _without_figures(target: AdviceTarget, need: TokenNeed) -> Iterator[RejectedOption]:
    if target.reason:
        yield RejectedOption(name=target.name, reason=target.reason)
        return
    for own in target.unusable:
        result = own[0].result
        file = result.workload if is_variant(result) else None
        name = _name(target, file, result.precision, result.options)
        yield RejectedOption(name=name, reason=why_none(own, need))


def _name(target: AdviceTarget, file: str | None, precision: str, options: dict[str, str]) -> str:
    # The precision says how a language model was converted.
    shown = {key: value for key, value in options.items() if key != CONVERSION}
    return target_label(target.name + version_words(file, precision), shown)


def _ranked(option: TokenOption, phase: str) -> TokenFigures:
    figures = option.figures(phase)
    assert figures
    return figures


def _better_for_input(options: Sequence[TokenOption], ranking: Ranking) -> Iterator[str]:
    """The option that is first to overtake the winner as prompts grow."""

    def price(figures: TokenFigures | None) -> float:
        if figures and ranking.by == DEVICES:
            return 1 / figures.tokens_per_s
        return figure_of(figures.bill if figures else None, ranking.measure)

    prices = [(price(option.input), price(option.output), option.name) for option in options]
    if not prices or math.inf in prices[0][:2]:
        return
    best_in, best_out, _ = prices[0]
    ratios = [
        ((own_out - best_out) / (best_in - own_in), name)
        for own_in, own_out, name in prices
        if own_in < best_in and own_out < math.inf
    ]
    if ratios:
        ratio, name = min(ratios)
        yield (
            f"{name} is better at input, and so better in all if you have over "
            f"{significant(ratio)} input tokens for each output token."
        )


def _larger_batches(
    options: Sequence[TokenOption], found: Sequence[ResultEntry], phase: str
) -> Iterator[str]:
    largest = max((batch_of(e.result) for e in found if e.result.phase == phase), default=0)
    if options and _ranked(options[0], phase).batch == largest:
        yield (
            f"No batch above {largest} was measured, and a larger one may be better: run again "
            f"with `-p batch={4 * largest},{16 * largest}`."
        )

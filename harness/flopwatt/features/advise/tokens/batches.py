"""One phase of one version on a target: the bill at each batch, and the best batch."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from flopwatt.analysis.costs.bills import price
from flopwatt.analysis.costs.prices import hardware_of
from flopwatt.features.advise.cautions import result_cautions, shared_reading
from flopwatt.features.advise.measures import MEASURES, figure_of
from flopwatt.features.advise.models import LENGTHS, length_of
from flopwatt.features.advise.power import busy_power
from flopwatt.features.advise.targets import TypicalResult, Variant, why_none
from flopwatt.features.advise.tokens.records import TIMES, TOKENS, TokenFigures, TokenNeed
from flopwatt.features.advise.words import exact_time
from flopwatt.features.advise.work import batch_of, length_allowed, phase_allowed
from flopwatt.output.caveats import BLOCKING, caveats_of
from flopwatt.output.units import SECONDS, quantity
from flopwatt.schema.cautions import disturbances
from flopwatt.schema.costs import Costs
from flopwatt.schema.result import DECODE


class Chosen(NamedTuple):
    figures: TokenFigures | None
    # Why there are no figures, or why they miss a limit.
    reason: str | None = None
    # The time or the watts as a multiple of the limit. 0 if they are within it.
    excess: float = 0.0


def best_batch(variant: Variant, phase: str, need: TokenNeed, costs: Costs, by: str) -> Chosen:
    """The best batch that meets the limits, or else the closest."""
    measured = variant.bench if phase == DECODE else variant.prefill
    if not measured:
        return Chosen(None, _why_absent(variant, phase, need), math.inf)
    batches = [_figures(typical, variant, phase, need, costs) for typical in measured.values()]

    def rank(each: TokenFigures) -> tuple[float, float, float]:
        excess = _against_limits(each, phase, need).excess
        return excess, figure_of(each.bill, MEASURES[by]), -each.tokens_per_s

    best = min(batches, key=rank)
    fitting = [each for each in batches if not rank(each)[0]]
    listing = "; ".join(
        f"{each.batch} takes {quantity(each.time_s, SECONDS)}, at {each.tokens_per_s:,.6g} tokens/s"
        for each in batches
    )
    best = replace(
        best,
        steps=(f"Batches: {listing}. The figures are for {best.batch}.", *best.steps),
        cautions=(*best.cautions, *_choice_cautions(best, fitting, phase, by)),
    )
    return _against_limits(best, phase, need)


def _figures(
    typical: TypicalResult, variant: Variant, phase: str, need: TokenNeed, costs: Costs
) -> TokenFigures:
    _, run, result = typical.entry
    latency, tokens = result.latency_s, result.work.items
    assert latency
    sustained = result.throughput.items_per_s if result.throughput else None
    rate = sustained or tokens / latency.median
    power, power_step, cautions = busy_power(typical.entry, rate / tokens)
    bill = price(
        costs,
        hardware_of(run, result),
        devices=1,
        rate_per_s=rate,
        watts=power.watts,
        idle_watts=power.idle_watts,
        scope=power.scope,
        power_reason=power.reason,
    )
    cautions += (*result_cautions([result], variant), *shared_reading(bill, costs))
    if (limit := need.limit_s(phase)) and latency.median <= limit:
        within, mean_s = f"The median time for {TIMES[phase]} is within the limit", tokens / rate
        if sustained and mean_s > limit:
            cautions += (
                f"{within}, but its sustained mean of {quantity(mean_s, SECONDS)} is not.",
            )
        elif (latency.high or 0) > limit:
            cautions += (f"{within}, but its 95% interval is not.",)
    origin = "the sustained rate" if sustained else "a call's tokens over its median time"
    return TokenFigures(
        batch=batch_of(result),
        time_s=latency.median,
        tokens_per_s=rate,
        joules_per_token=power.watts and power.watts / rate,
        power=power,
        bill=bill,
        device=result.device,
        host=run.machine.host,
        run=run.id,
        twins=typical.twins,
        # Each step needs the one before, so a language model's calls block in real use too.
        labels=(
            *(caveat.label for caveat in caveats_of(result) if caveat is not BLOCKING),
            *disturbances(result.warnings),
        ),
        cautions=cautions,
        steps=(f"Rate: {rate:,.6g} tokens a second, {origin}.", *filter(None, [power_step])),
    )


def _against_limits(each: TokenFigures, phase: str, need: TokenNeed) -> Chosen:
    misses = [Chosen(each)]
    at, watts = f"at a batch of {each.batch}", each.power.watts
    if (limit := need.limit_s(phase)) and each.time_s > limit:
        took = f"{TIMES[phase]} takes {quantity(each.time_s, SECONDS)} {at}"
        misses.append(Chosen(each, f"{took}, over {exact_time(limit)}", each.time_s / limit))
    if (most := need.max_watts) and watts is None:
        reason = f"cannot be shown to stay within {most:,.6g} W: {each.power.reason}"
        misses.append(Chosen(each, reason, 1.0))
    elif most and watts and watts > most:
        draws = f"{phase} draws {watts:,.4g} W {at} by a {each.power.scope} reading"
        misses.append(Chosen(each, f"{draws}, over {most:,.6g} W", watts / most))
    return max(misses, key=lambda miss: miss.excess)


def _choice_cautions(
    best: TokenFigures, fitting: Sequence[TokenFigures], phase: str, by: str
) -> Iterator[str]:
    for each in fitting:
        if each.tokens_per_s > best.tokens_per_s and MEASURES[by](each.bill) is None:
            yield (
                f"A batch of {each.batch} gives more {TOKENS[phase]} tokens a second and may be "
                f"better, but has no figure for {by}."
            )
    if len(scopes := sorted({each.power.scope for each in fitting if each.power.scope})) > 1:
        yield (
            f"Its batches' power readings differ in scope ({', '.join(scopes)}), which favours "
            "the narrower. Measure them all with one sensor."
        )


def _why_absent(variant: Variant, phase: str, need: TokenNeed) -> str:
    own = [entry for entry in variant.found if entry.result.phase == phase]
    if not phase_allowed(need, phase):
        return f"-p leaves out {phase}"
    if not own:
        return f"{phase} was not measured"
    if not any(length_allowed(need, entry.result) for entry in own):
        lengths = ", ".join(map(str, sorted({length_of(entry.result) or 0 for entry in own})))
        return f"{phase} was measured only at {LENGTHS[phase]}={lengths}"
    return why_none(own, need)

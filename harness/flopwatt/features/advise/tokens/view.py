"""The advice on a language model: each option's figures, what they lack, and last the choice."""

from collections.abc import Iterator, Sequence

import msgspec

from flopwatt.features.advise.bills_view import (
    ABSENT,
    BILL_COLUMNS,
    arithmetic,
    bill_cells,
    bill_notes,
    has_figures,
    listed,
    missing_inputs,
    mixed_scopes,
    own_or_rent,
    ranked_figure,
    what_to_supply,
)
from flopwatt.features.advise.models import LENGTHS
from flopwatt.features.advise.tokens.records import (
    SPEED,
    TIMES,
    TOKENS,
    NamedBill,
    TokenAdvice,
    TokenFigures,
    TokenOption,
)
from flopwatt.features.advise.words import (
    exact_time,
    exclusions,
    known_fidelity,
    once_each,
    why_not,
)
from flopwatt.output.caveats import RANDOM_WEIGHTS
from flopwatt.output.document import Block, Document, Group, Heading, Notes, Row, Table
from flopwatt.output.fidelity import fidelity_words, limit_words
from flopwatt.output.units import SECONDS, count, quantity, significant
from flopwatt.schema.costs import Costs
from flopwatt.schema.result import DECODE, PREFILL

_COLUMNS = ("batch", "time", "tokens/s", *BILL_COLUMNS)
_MEANINGS = {
    PREFILL: "Input is the prefill of a prompt of {:,} tokens, timed to the first token.",
    DECODE: "Output is a decode step at a depth of {:,} tokens: one token for each user.",
}


def advice_json(advice: TokenAdvice, costs: Costs) -> dict[str, object]:
    return {
        "answer": " ".join(_verdict(advice)),
        "met": bool(advice.options),
        "mixed_scopes": mixed_scopes(_bills(advice.options)),
        **msgspec.to_builtins(advice),
        "supply": missing_inputs(_bills(advice.options), costs),
    }


def advice_document(advice: TokenAdvice, costs: Costs, *, explain: bool = False) -> Document:
    nearest = advice.nearest
    shown = advice.options or ([nearest.option] if nearest and nearest.option else [])
    blocks: list[Block] = []
    if mixed := mixed_scopes(_bills(advice.options)):
        blocks.append(Notes([mixed], "warning"))
    if shown:
        blocks += _ranking(advice, shown, costs)
    best = {o.target: (o.name, o.figures(advice.phase)) for o in reversed(advice.options)}
    ranked = [NamedBill(name, figures.bill) for name, figures in best.values() if figures]
    blocks += own_or_rent(ranked[::-1], f"million {TOKENS[advice.phase]} tokens")
    blocks += why_not([(other.name, other.reason) for other in advice.others], bool(advice.options))
    blocks += exclusions(advice.excluded, advice.need)
    cautions = [
        (option.name, list(dict.fromkeys(c for _, each in _phases(option) for c in each.cautions)))
        for option in shown
    ]
    if notes := [*once_each(cautions), *advice.notes]:
        blocks += [Heading("Notes"), Notes(notes)]
    blocks += what_to_supply(_bills(advice.options), costs)
    for option in shown if explain else ():
        for phase, each in _phases(option):
            blocks.append(Heading(f"Arithmetic for {TOKENS[phase]} on {option.name}"))
            blocks += arithmetic(each.steps, each.power, each.bill, costs, f"{TOKENS[phase]} token")
    return [
        *blocks,
        Heading("Answer"),
        Notes(_verdict(advice), "good" if advice.options else "bad"),
    ]


def _phases(option: TokenOption) -> list[tuple[str, TokenFigures]]:
    return [(phase, figures) for phase in LENGTHS if (figures := option.figures(phase))]


def _bills(options: Sequence[TokenOption]) -> list[NamedBill]:
    return [NamedBill(o.target, each.bill) for o in options for _, each in _phases(o)]


def _verdict(advice: TokenAdvice) -> list[str]:
    need, options = advice.work + _limits(advice), advice.options
    if not options:
        miss = advice.nearest
        nearest = f"; the nearest is {miss.name}, where {miss.reason}" if miss else ""
        return [f"Nothing was shown to serve {need}{nearest}."]
    if advice.winner is None and len(options) > 1:
        return [f"{len(options)} options can serve {need}, but none has a figure for {advice.by}."]
    best = options[0]
    remarks = [RANDOM_WEIGHTS.label] * best.random_weights
    remarks += [fidelity_words(best.fidelity)] if best.fidelity else []
    choice = f"For {need}, use {best.name}" + (f" ({'; '.join(remarks)})" if remarks else "")
    figures = (option.figures(advice.phase) for option in options[1:])
    unranked = sum(not (each and ranked_figure(advice.by, each.bill)) for each in figures)
    if unranked and advice.by != SPEED:
        choice += f"; but {count(unranked, 'other')} with no figure for {advice.by} may be better"
    return [f"{choice}.", *(_phase_words(advice, best, phase) for phase in (DECODE, PREFILL))]


def _phase_words(advice: TokenAdvice, option: TokenOption, phase: str) -> str:
    tokens, each = TOKENS[phase], option.figures(phase)
    if each is None:
        return (
            f"There is no figure for {tokens} tokens: {(option.reason(phase) or '').rstrip('.')}."
        )
    return (
        f"At a batch of {each.batch} and a {LENGTHS[phase]} of {advice.length(phase):,}, "
        f"{TIMES[phase]} takes {quantity(each.time_s, SECONDS)} and a busy device gives "
        f"{_rate(each)} {tokens} tokens a second"
        f"{ranked_figure(advice.by, each.bill, f'{tokens} tokens')}."
    )


def _limits(advice: TokenAdvice) -> str:
    need = advice.need
    limits = [
        f"{exact_time(s)} for {TIMES[p]}" for p in (DECODE, PREFILL) if (s := need.limit_s(p))
    ]
    limits += [f"{need.max_watts:,.10g} W"] if need.max_watts else []
    limits += [limit_words(need.fidelity_limits)] if need.fidelity_limits else []
    return f" within {listed(limits)}" if limits else ""


def _ranking(advice: TokenAdvice, shown: Sequence[TokenOption], costs: Costs) -> Iterator[Block]:
    billed = any(has_figures(each.bill) for each in _bills(shown))
    groups = [
        _group(f"{rank}. {option.name}" if advice.options else option.name, option, billed)
        for rank, option in enumerate(shown, 1)
    ]
    yield Heading(advice.work if advice.options else "The nearest, which does not meet the limits")
    yield Table("target", "tokens", _COLUMNS, groups)
    legend = [advice.order] if advice.options else []
    legend += [
        text.format(n) for p, text in _MEANINGS.items() if (n := advice.length(p)) is not None
    ]
    legend.append("Times are medians, with no queue. Tokens/s is for the whole batch.")
    if billed:
        currency = f" in {costs.currency}" if costs.currency else ""
        legend.append(
            f"Cost{currency}, kWh and g CO2e are for a million tokens, on one device that is kept "
            "busy at that batch. Idle hours make a token cost more."
        )
    yield Notes([" ".join(legend)], "quiet")


def _group(heading: str, option: TokenOption, billed: bool) -> Group:
    remarks = {phase: _remarks(each, billed) for phase, each in _phases(option)}
    common = [
        text
        for text in next(iter(remarks.values()), [])
        if all(text in own for own in remarks.values())
    ]
    rows = []
    for phase, tokens in TOKENS.items():
        if each := option.figures(phase):
            cells = [str(each.batch), quantity(each.time_s, SECONDS), _rate(each)]
            cells += bill_cells(each.bill) if billed else [""] * len(BILL_COLUMNS)
            rows.append(Row(tokens, cells, [text for text in remarks[phase] if text not in common]))
        else:
            rows.append(Row(tokens, notes=[option.reason(phase) or ABSENT]))
    fidelity = known_fidelity(option.fidelity, option.fidelity_reason)
    return Group(heading, rows, list(filter(None, [fidelity, *common])))


def _remarks(each: TokenFigures, billed: bool) -> list[str]:
    twins = [f"typical of {count(each.twins, 'device')}"] if each.twins > 1 else []
    return [*each.labels, *twins, *(bill_notes(each.bill) if billed else ())]


def _rate(each: TokenFigures) -> str:
    rate = each.tokens_per_s
    return f"{rate:,.0f}" if rate >= 1000 else significant(rate)

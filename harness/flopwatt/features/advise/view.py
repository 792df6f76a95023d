"""`advise`'s answer: the choice, the ranking, why the others fail, and what to supply."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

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
    other_figure,
    own_or_rent,
    ranked_figure,
    what_to_supply,
)
from flopwatt.features.advise.records import (
    CARBON,
    COST,
    ENERGY,
    ESTIMATED,
    INCLUDED,
    NONE_NEEDED,
    Advice,
    HardwareOption,
    Need,
)
from flopwatt.features.advise.words import (
    exact_time,
    exclusions,
    known_fidelity,
    once_each,
    version_words,
    why_not,
)
from flopwatt.output.document import (
    Block,
    Document,
    Group,
    Heading,
    Notes,
    Row,
    Table,
)
from flopwatt.output.fidelity import fidelity_words, limit_words
from flopwatt.output.units import SECONDS, count, quantity, significant
from flopwatt.schema.costs import Costs
from flopwatt.schema.load import FIXED

_COLUMNS = ("batch", "devices", "busy", "p99", *BILL_COLUMNS)
_RATE_COLUMNS = ("batch", "a second", "p99", *BILL_COLUMNS)
_TRANSFERS = {
    INCLUDED: "transfers included",
    NONE_NEEDED: "no transfers needed",
    ESTIMATED: "transfers estimated",
}


@dataclass(frozen=True)
class PricedAdvice:
    advice: Advice
    costs: Costs

    @property
    def shown(self) -> Sequence[HardwareOption]:
        """Those that meet the need, or else the nearest."""
        nearest = self.advice.nearest
        return self.advice.options or ([nearest.option] if nearest and nearest.option else [])


def advice_json(answer: PricedAdvice) -> dict[str, object]:
    advice = answer.advice
    return {
        "answer": _verdict(advice),
        "met": bool(advice.options),
        "mixed_scopes": _mixed_scopes(advice),
        **msgspec.to_builtins(advice),
        "supply": missing_inputs(advice.options, answer.costs),
    }


def advice_document(answer: PricedAdvice, *, explain: bool = False) -> Document:
    advice = answer.advice
    verdict = Notes([_verdict(advice)], "good" if advice.options else "bad")
    blocks: list[Block] = []
    if mixed := _mixed_scopes(advice):
        blocks.append(Notes([mixed], "warning"))
    if answer.shown:
        blocks += _ranking(answer)
    blocks += own_or_rent(advice.options)
    blocks += why_not(
        [(other.target, other.reason) for other in advice.others], bool(advice.options)
    )
    blocks += exclusions(advice.excluded, advice.need)
    if notes := [*once_each([(o.target, o.cautions) for o in answer.shown]), *advice.notes]:
        blocks += [Heading("Notes"), Notes(notes)]
    blocks += what_to_supply(advice.options, answer.costs)
    if explain:
        blocks += [block for option in answer.shown for block in _arithmetic(option, answer.costs)]
    return [verdict, *blocks] if advice.need.rate_per_s else [*blocks, Heading("Answer"), verdict]


def _arithmetic(option: HardwareOption, costs: Costs) -> Iterator[Block]:
    yield Heading(f"Arithmetic for {option.target}")
    if option.bill:
        yield from arithmetic(option.steps, option.power, option.bill, costs)
    else:
        yield Notes(option.steps or [f"It is {option.evidence}."])


def _mixed_scopes(advice: Advice) -> str | None:
    # Among the rejected targets, only those over the watt limit have a bill.
    return mixed_scopes([*advice.options, *(o.option for o in advice.others if o.option)])


def _verdict(advice: Advice) -> str:
    need = advice.work + _limits(advice.need)
    if not advice.options:
        nearest = f"; the nearest is {advice.nearest.target}" if advice.nearest else ""
        return f"Nothing was shown to serve {need}{nearest}."
    best = next((option for option in advice.options if option.target == advice.winner), None)
    if best is None:
        total = len(advice.options)
        if total == 1:
            setup, low_end = _setup(advice.options[0], advice), _low_end(advice.options[0], advice)
            return f"Only one target can serve {need}: {setup}.{low_end}"
        return f"{total} targets can serve {need}, but none has the figure to rank by."
    figure = ranked_figure(advice.by, best.bill) if best.bill else ""
    unranked = sum(not (o.bill and ranked_figure(advice.by, o.bill)) for o in advice.options)
    if figure and unranked:
        figure += f"; but {count(unranked, 'other')} with no figure for {advice.by} may be better"
    return f"For {need}, use {_setup(best, advice)}{figure}.{_low_end(best, advice)}"


def _low_end(option: HardwareOption, advice: Advice) -> str:
    if not (end := option.cautious):
        return ""
    figure = other_figure(advice.by, end.bill)
    if advice.need.rate_per_s:
        bill = f", at {figure} a million" if figure else ""
        return f" No load test backs that count: allow for {end.devices:,}{bill}."
    bill = f" and {figure} a million" if figure else ""
    return f" Until a load test shows more, count on {_rate(end.rate_per_device)} a second{bill}."


def _highest(option: HardwareOption) -> str:
    if option.highest_per_s is None:
        return ABSENT
    ends = option.highest_range_per_s or [option.highest_per_s]
    return " to ".join(dict.fromkeys(map(_rate, ends)))


def _rate(per_s: float) -> str:
    return f"{per_s:,.0f}" if per_s >= 100 else significant(per_s)


def _setup(option: HardwareOption, advice: Advice) -> str:
    version = version_words(option.variant, option.precision)
    basis = option.basis + ", without transfers" * (option.transfers not in _TRANSFERS)
    if known_fidelity(option.fidelity, option.fidelity_reason):
        hint = " on made-up inputs" if option.fidelity and option.fidelity.made_up else ""
        # Why it is unknown stands in its row.
        basis += f"; {fidelity_words(option.fidelity)}{hint}"
    setup = f"{option.target}{version} at a batch of {'up to ' * (option.max_batch > 1)}"
    setup += str(option.max_batch)
    if option.tuned or "threads" in option.options:
        setup += f" with {listed(_settings(option))}"
    if advice.need.rate_per_s:
        return f"{option.devices:,} × {setup} ({basis})"
    return f"{setup}, which serves {_highest(option)} a second ({basis})"


def _settings(option: HardwareOption) -> list[str]:
    return [f"{key}={value}" for key, value in option.options.items()]


def _limits(need: Need) -> str:
    rate = f"{need.rate_per_s:,.10g} a second" if need.rate_per_s else "its highest rate"
    limits = [f"p99 under {exact_time(need.p99_s)}"] if need.p99_s else []
    limits += [f"at most {need.max_watts:,.10g} W"] if need.max_watts else []
    fidelity = f", within {limit_words(need.fidelity_limits)}" if need.fidelity_limits else ""
    return f" at {rate}{' with ' * bool(limits)}{listed(limits)}{fidelity}"


def _ranking(answer: PricedAdvice) -> Iterator[Block]:
    advice = answer.advice
    billed = any(option.bill and has_figures(option.bill) for option in answer.shown)
    groups = [
        Group(f"{rank}. {o.target}" if advice.options else o.target, [_row(o, advice.need, billed)])
        for rank, o in enumerate(answer.shown, 1)
    ]
    if not advice.options:
        yield Heading("The nearest, which does not meet the limits")
    yield Table(
        "target", "precision", _COLUMNS if advice.need.rate_per_s else _RATE_COLUMNS, groups
    )
    currency = f" in {answer.costs.currency}" if answer.costs.currency else ""
    legend = [advice.order] if advice.options else []
    if billed:
        legend.append(
            f"Cost{currency}, kWh and g CO2e are for a million inferences, with the devices kept "
            "around the clock."
        )
    spacing = "evenly spaced" if advice.need.arrivals == FIXED else "at random (Poisson)"
    if not advice.need.rate_per_s:
        legend.append("Rates are for one device.")
    if advice.need.p99_s:
        legend.append(f"Requests arrive {spacing}.")
    else:
        legend.append("Latency has no bound at these rates: limit it with --p99.")
    yield Notes([" ".join(legend)], "quiet")


def _row(option: HardwareOption, need: Need, billed: bool) -> Row:
    bill = option.bill if billed else None
    sized = [
        f"{option.devices:,}" if option.devices else ABSENT,
        ABSENT if option.utilisation is None else _percent(option.utilisation),
    ]
    figures = [
        str(option.max_batch),
        *(sized if need.rate_per_s else [_highest(option)]),
        ABSENT if option.p99_s is None else quantity(option.p99_s, SECONDS),
    ]
    notes = [f"{option.basis}, {_TRANSFERS.get(option.transfers, 'transfers not included')}"]
    notes += filter(None, [option.variant, known_fidelity(option.fidelity, option.fidelity_reason)])
    notes += [*option.labels, *["tuned"] * option.tuned, *_settings(option)]
    if option.max_wait_s:
        notes.append(f"waits up to {quantity(option.max_wait_s, SECONDS)} for a batch")
    if option.twins > 1:
        notes.append(f"typical of {count(option.twins, 'device')}")
    if (watts := option.power.total_watts) is not None:
        notes.append(f"{significant(watts)} W in all ({option.power.basis})")
    notes += bill_notes(bill) if bill else ()
    if end := option.cautious:
        bills = [text for by in (COST, ENERGY, CARBON) if (text := other_figure(by, end.bill))]
        if need.rate_per_s:
            notes.append(f"one serves {_highest(option)} a second")
            bills.insert(0, count(end.devices, "device"))
        notes += [f"{listed(bills)} at the low end"] if bills else []
    return Row(option.precision, [*figures, *(bill_cells(bill) if bill else [""] * 4)], notes)


def _percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"

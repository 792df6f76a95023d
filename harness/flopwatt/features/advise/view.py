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
    missing_inputs,
    mixed_scopes,
    own_or_rent,
    ranked_figure,
    what_to_supply,
)
from flopwatt.features.advise.records import (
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
    blocks: list[Block] = [Notes([_verdict(advice)], "good" if advice.options else "bad")]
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
    return blocks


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
    need = f"{advice.work} at {_limits(advice.need)}"
    if not advice.options:
        nearest = f"; the nearest is {advice.nearest.target}" if advice.nearest else ""
        return f"Nothing was shown to serve {need}{nearest}."
    best = next((option for option in advice.options if option.target == advice.winner), None)
    if best is None:
        total = len(advice.options)
        if total == 1:
            return f"Only one target can serve {need}: {_setup(advice.options[0])}."
        return f"{total} targets can serve {need}, but none has the figure to rank by."
    figure = ranked_figure(advice.by, best.bill) if best.bill else ""
    unranked = sum(not (o.bill and ranked_figure(advice.by, o.bill)) for o in advice.options)
    if figure and unranked:
        figure += f"; but {count(unranked, 'other')} with no figure for {advice.by} may be better"
    return f"For {need}, use {_setup(best)}{figure}."


def _setup(option: HardwareOption) -> str:
    version = version_words(option.variant, option.precision)
    basis = option.basis + ", without transfers" * (option.transfers not in _TRANSFERS)
    if known_fidelity(option.fidelity, option.fidelity_reason):
        hint = " on made-up inputs" if option.fidelity and option.fidelity.made_up else ""
        # Why it is unknown stands in its row.
        basis += f"; {fidelity_words(option.fidelity)}{hint}"
    return (
        f"{option.devices:,} × {option.target}{version} at a batch of "
        f"{'up to ' if option.max_batch > 1 else ''}{option.max_batch} ({basis})"
    )


def _limits(need: Need) -> str:
    watts = "" if need.max_watts is None else f" and at most {need.max_watts:,.10g} W"
    p99 = exact_time(need.p99_s)
    fidelity = f", within {limit_words(need.fidelity_limits)}" if need.fidelity_limits else ""
    return f"{need.rate_per_s:,.10g} a second with p99 under {p99}{watts}{fidelity}"


def _ranking(answer: PricedAdvice) -> Iterator[Block]:
    advice = answer.advice
    billed = any(option.bill and has_figures(option.bill) for option in answer.shown)
    groups = [
        Group(f"{rank}. {o.target}" if advice.options else o.target, [_row(o, billed)])
        for rank, o in enumerate(answer.shown, 1)
    ]
    if not advice.options:
        yield Heading("The nearest, which does not meet the limits")
    yield Table("target", "precision", _COLUMNS, groups)
    currency = f" in {answer.costs.currency}" if answer.costs.currency else ""
    legend = [advice.order] if advice.options else []
    if billed:
        legend.append(
            f"Cost{currency}, kWh and g CO2e are for a million inferences, with the devices kept "
            "around the clock."
        )
    spacing = "evenly spaced" if advice.need.arrivals == FIXED else "at random (Poisson)"
    yield Notes([" ".join([*legend, f"Requests arrive {spacing}."])], "quiet")


def _row(option: HardwareOption, billed: bool) -> Row:
    bill = option.bill
    figures = [
        str(option.max_batch),
        f"{option.devices:,}" if option.devices else ABSENT,
        ABSENT if option.utilisation is None else _percent(option.utilisation),
        ABSENT if option.p99_s is None else quantity(option.p99_s, SECONDS),
    ]
    notes = [f"{option.basis}, {_TRANSFERS.get(option.transfers, 'transfers not included')}"]
    notes += filter(None, [option.variant, known_fidelity(option.fidelity, option.fidelity_reason)])
    notes += [*option.labels, *(f"{key}={value}" for key, value in option.options.items())]
    if option.max_wait_s:
        notes.append(f"waits up to {quantity(option.max_wait_s, SECONDS)} for a batch")
    if option.twins > 1:
        notes.append(f"typical of {count(option.twins, 'device')}")
    if (watts := option.power.total_watts) is not None:
        notes.append(f"{significant(watts)} W in all ({option.power.basis})")
    if bill is None or not billed:
        return Row(option.precision, [*figures, "", "", "", ""], notes)
    return Row(option.precision, [*figures, *bill_cells(bill)], [*notes, *bill_notes(bill)])


def _percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"

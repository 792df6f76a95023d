"""`advise`'s answer: the choice, the ranking, why the others fail, and what to supply."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec

from flopwatt.features.advise.bills import Bill
from flopwatt.features.advise.bills_view import (
    arithmetic,
    listed,
    missing_inputs,
    money,
    own_or_rent,
)
from flopwatt.features.advise.records import (
    CARBON,
    COST,
    ENERGY,
    ESTIMATED,
    INCLUDED,
    NONE_NEEDED,
    Advice,
    ExcludedVersion,
    HardwareOption,
    Need,
)
from flopwatt.output.document import (
    Block,
    Document,
    Facts,
    Group,
    Heading,
    Notes,
    Row,
    Table,
    Verbatim,
)
from flopwatt.output.fidelity import fidelity_words, limit_words, shortfall_words
from flopwatt.output.labels import in_precision, target_label
from flopwatt.output.units import SECONDS, count, quantity, significant
from flopwatt.schema.costs import Costs
from flopwatt.schema.load import FIXED
from flopwatt.schema.power import Scope

_COLUMNS = ("batch", "devices", "busy", "p99", "cost", "kWh", "g CO2e", "power of")
_NONE = "–"
_TRANSFERS = {
    INCLUDED: "transfers included",
    NONE_NEEDED: "no transfers needed",
    ESTIMATED: "transfers estimated",
}
_SCOPES: dict[str, str] = {
    Scope.DEVICE: "the device only",
    Scope.PACKAGE: "the CPU package",
    Scope.SYSTEM: "the whole system",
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
    if advice.others:
        reasons = [(other.target, other.reason) for other in advice.others]
        blocks += [Heading("Why not the others" if advice.options else "Why not"), Facts(reasons)]
    if advice.excluded:
        heading = Heading(f"Excluded by {limit_words(advice.need.fidelity_limits)}")
        blocks += [heading, Notes(list(map(_excluded, advice.excluded)))]
    if notes := [*_cautions(answer.shown), *advice.notes]:
        blocks += [Heading("Notes"), Notes(notes)]
    if lacking := missing_inputs(advice.options, answer.costs):
        blocks.append(Heading("What to supply"))
        blocks += [part for gap in lacking for part in (Notes([gap.text]), Verbatim(gap.lines))]
    if explain:
        blocks += [block for option in answer.shown for block in arithmetic(option, answer.costs)]
    return blocks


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
    figure = _ranked_figure(advice.by, best.bill) if best.bill else ""
    unranked = sum(not (o.bill and _ranked_figure(advice.by, o.bill)) for o in advice.options)
    if figure and unranked:
        figure += f"; but {count(unranked, 'other')} with no figure for {advice.by} may be better"
    return f"For {need}, use {_setup(best)}{figure}."


def _setup(option: HardwareOption) -> str:
    basis = option.basis + ", without transfers" * (option.transfers not in _TRANSFERS)
    if _fidelity(option):
        hint = " on made-up inputs" if option.fidelity and option.fidelity.made_up else ""
        # Why it is unknown stands in its row.
        basis += f"; {fidelity_words(option.fidelity)}{hint}"
    return (
        f"{option.devices:,} × {option.target}{_version(option)} at a batch of "
        f"{'up to ' if option.max_batch > 1 else ''}{option.max_batch} ({basis})"
    )


def _version(each: HardwareOption | ExcludedVersion) -> str:
    return (f" with {each.variant}" if each.variant else "") + in_precision(each.precision)


def _fidelity(option: HardwareOption) -> str:
    """Empty unless the work is a user's model."""
    known = option.fidelity or option.fidelity_reason
    return fidelity_words(option.fidelity, option.fidelity_reason) if known else ""


def _excluded(each: ExcludedVersion) -> str:
    name = target_label(each.target + _version(each), each.options)
    return f"{name}: {shortfall_words(each.shortfalls)}"


def _limits(need: Need) -> str:
    watts = "" if need.max_watts is None else f" and at most {need.max_watts:,.10g} W"
    unit = next((unit for unit in reversed(SECONDS) if need.p99_s >= unit.size), SECONDS[0])
    p99 = f"{need.p99_s / unit.size:g} {unit.name}"
    fidelity = f", within {limit_words(need.fidelity_limits)}" if need.fidelity_limits else ""
    return f"{need.rate_per_s:,.10g} a second with p99 under {p99}{watts}{fidelity}"


def _ranked_figure(by: str, bill: Bill) -> str:
    scope = f"with the power of {_scope(bill)}"
    if by == COST and (cost := bill.cost_per_million.value) is not None:
        return f": a million inferences cost {money(bill, cost)}, {bill.basis}"
    if by == ENERGY and (energy := bill.energy_kwh_per_million.value) is not None:
        return f": a million inferences take {significant(energy)} kWh, {scope}"
    if by == ENERGY and (metered := bill.metered_kwh_per_million.value) is not None:
        return f": a million inferences take {significant(metered)} kWh before PUE, {scope}"
    if by == CARBON and (carbon := bill.carbon_g_per_million.value) is not None:
        return f": a million inferences emit {significant(carbon)} g of CO2e, {scope}"
    return ""


def _scope(bill: Bill) -> str:
    return _SCOPES.get(bill.scope or "", bill.scope or "an unknown scope")


def _mixed_scopes(advice: Advice) -> str | None:
    # Among the rejected targets, only those over the watt limit have a bill.
    options = [*advice.options, *(other.option for other in advice.others if other.option)]
    targets: dict[str, list[str]] = {}
    for option in options:
        if option.bill and option.bill.metered_kwh_per_million.value is not None:
            targets.setdefault(_scope(option.bill), []).append(option.target)
    if len(targets) < 2:
        return None
    readings = listed([f"{scope} ({'; '.join(names)})" for scope, names in targets.items()])
    return (
        f"Not like for like: the power readings cover {readings}. A narrower reading leaves out "
        "the rest of its machine, so its watts, carbon and cost of owning look lower."
    )


def _ranking(answer: PricedAdvice) -> Iterator[Block]:
    advice = answer.advice
    billed = any(option.bill and _has_figures(option.bill) for option in answer.shown)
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


def _has_figures(bill: Bill) -> bool:
    return (bill.cost_per_million.value, bill.metered_kwh_per_million.value) != (None, None)


def _row(option: HardwareOption, billed: bool) -> Row:
    bill = option.bill
    figures = [
        str(option.max_batch),
        f"{option.devices:,}" if option.devices else _NONE,
        _NONE if option.utilisation is None else _percent(option.utilisation),
        _NONE if option.p99_s is None else quantity(option.p99_s, SECONDS),
    ]
    notes = [f"{option.basis}, {_TRANSFERS.get(option.transfers, 'transfers not included')}"]
    notes += filter(None, [option.variant, _fidelity(option)])
    notes += [*option.labels, *(f"{key}={value}" for key, value in option.options.items())]
    if option.max_wait_s:
        notes.append(f"waits up to {quantity(option.max_wait_s, SECONDS)} for a batch")
    if option.twins > 1:
        notes.append(f"typical of {count(option.twins, 'device')}")
    if (watts := option.power.total_watts) is not None:
        notes.append(f"{significant(watts)} W in all ({option.power.basis})")
    if bill is None or not billed:
        return Row(option.precision, [*figures, "", "", "", ""], notes)
    for figure in (bill.cost_per_million, bill.energy_kwh_per_million, bill.carbon_g_per_million):
        figures.append(_NONE if figure.value is None else significant(figure.value))
    figures.append(bill.scope or _NONE)
    return Row(option.precision, figures, [*notes, *_parts(bill)])


def _parts(bill: Bill) -> Iterator[str]:
    """Notes on which cost is shown, and on the known part of any incomplete figure."""
    if bill.basis:
        yield bill.basis
    metered, operational = bill.metered_kwh_per_million.value, bill.operational_g_per_million.value
    if bill.energy_kwh_per_million.value is None and metered is not None:
        yield f"{significant(metered)} kWh before PUE"
    if bill.carbon_g_per_million.value is None:
        if operational is not None:
            yield f"{significant(operational)} g without embodied carbon"
        if (embodied := bill.embodied_g_per_million.value) is not None:
            yield f"{significant(embodied)} g of embodied carbon alone"


def _percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def _cautions(options: Sequence[HardwareOption]) -> list[str]:
    """Each caution once, with the targets that it is about."""
    targets: dict[str, list[str]] = {}
    for option in options:
        for caution in option.cautions:
            targets.setdefault(caution, []).append(option.target)
    return [
        caution if len(names) == len(options) else f"{'; '.join(names)}: {caution}"
        for caution, names in targets.items()
    ]

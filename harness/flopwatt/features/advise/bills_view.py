"""The parts of `advise`'s answer that come from bills: figures, gaps and arithmetic."""

import math
from collections.abc import Iterator, Sequence

from msgspec import Struct

from flopwatt.analysis.costs.bills import IDLE_POWER, POWER, Bill, BillFigure
from flopwatt.analysis.costs.prices import describe, selector_lines
from flopwatt.features.advise.records import CARBON, COST, ENERGY, Power, Priced
from flopwatt.output.document import Block, Facts, Heading, Notes, Verbatim
from flopwatt.output.units import significant
from flopwatt.schema.costs import Costs, Site
from flopwatt.schema.power import Scope

ABSENT = "–"
BILL_COLUMNS = ("cost", "kWh", "g CO2e", "power of")
_SCOPES: dict[str, str] = {
    Scope.DEVICE: "the device only",
    Scope.PACKAGE: "the CPU package",
    Scope.SYSTEM: "the whole system",
}
_SITE_KEYS = Site.__struct_fields__
_HINTS = {
    "price_per_hour": "if rented, electricity included",
    "purchase_price": "if owned",
    "lifetime_years": "for the purchase and the embodied carbon",
    "embodied_kg": "CO2e of making it",
    "devices": "how many these figures are for; 1 if left out",
}


class MissingInput(Struct, frozen=True, kw_only=True):
    """An input that the user should supply."""

    text: str
    # Lines to paste into the costs file.
    lines: tuple[str, ...] = ()


def missing_inputs(options: Sequence[Priced], costs: Costs) -> list[MissingInput]:
    bills = [(option, bill) for option in options if (bill := option.bill)]
    found = []
    if site := _wanted([bill for _, bill in bills], site=True):
        found.append(MissingInput(text=f"At the top of the costs file: {site}."))
    for _, bill in bills:
        if bill.entry is None:
            hints = (f"# {key} =".ljust(21) + f"# {hint}" for key, hint in _HINTS.items())
            text = f"No price for {bill.hardware.label}. Add this, and fill in what you know:"
            lines = ("[[hardware]]", *selector_lines(bill.hardware), *hints)
            found.append(MissingInput(text=text, lines=lines))
        elif keys := _wanted([bill], site=False):
            found.append(MissingInput(text=f"In {describe(costs, bill.entry)}: {keys}."))
    unread: dict[tuple[str, str], list[str]] = {}
    for option, bill in bills:
        if POWER in bill.metered_kwh_per_million.needs:
            why = (bill.power_reason or "none was recorded").rstrip(".")
            what = "Energy, carbon and the cost of owning need a power reading"
            unread.setdefault((what, why), []).append(option.target)
        elif IDLE_POWER in bill.break_even.needs:
            what = "The break-even needs a reading of idle power"
            unread.setdefault((what, "none was recorded"), []).append(option.target)
    for (what, why), targets in unread.items():
        remedy = "" if "--meter" in why else " With no sensor, run again with --meter COMMAND."
        found.append(
            MissingInput(text=f"{what} ({'; '.join(dict.fromkeys(targets))}): {why}.{remedy}")
        )
    if found and costs == Costs():
        start = "A costs file, with --costs FILE. `flopwatt advise --example-costs` prints one."
        found.insert(0, MissingInput(text=start))
    return list(dict.fromkeys(found))


def what_to_supply(options: Sequence[Priced], costs: Costs) -> Iterator[Block]:
    if lacking := missing_inputs(options, costs):
        yield Heading("What to supply")
        yield from (part for gap in lacking for part in (Notes([gap.text]), Verbatim(gap.lines)))


def _wanted(bills: Sequence[Bill], *, site: bool) -> str:
    """The missing keys of the costs file, each with the figures that need it."""
    uses: dict[str, dict[str, None]] = {}
    for bill in bills:
        for name, figure in (
            ("the cost of renting", bill.rented_per_million),
            ("the cost of owning", bill.owned_per_million),
            ("energy", bill.energy_kwh_per_million),
            ("carbon", bill.carbon_g_per_million),
        ):
            for key in figure.needs:
                if key != POWER and (key in _SITE_KEYS) == site:
                    uses.setdefault(key, {})[name] = None
    return "; ".join(f"{key}, for {listed(list(names))}" for key, names in uses.items())


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def money(bill: Bill, value: float) -> str:
    return f"{significant(value)} {bill.currency or ''}".rstrip()


def other_figure(by: str, bill: Bill) -> str:
    """The figure of `ranked_figure` alone, for a second bill."""
    if by == COST and (cost := bill.cost_per_million.value) is not None:
        return money(bill, cost)
    energy = bill.energy_kwh_per_million.value or bill.metered_kwh_per_million.value
    if by == ENERGY and energy is not None:
        return f"{significant(energy)} kWh"
    if by == CARBON and (carbon := bill.carbon_g_per_million.value) is not None:
        return f"{significant(carbon)} g"
    return ""


def ranked_figure(by: str, bill: Bill, items: str = "inferences") -> str:
    scope = f"with the power of {_scope(bill)}"
    if by == COST and (cost := bill.cost_per_million.value) is not None:
        return f": a million {items} cost {money(bill, cost)}, {bill.basis}"
    if by == ENERGY and (energy := bill.energy_kwh_per_million.value) is not None:
        return f": a million {items} take {significant(energy)} kWh, {scope}"
    if by == ENERGY and (metered := bill.metered_kwh_per_million.value) is not None:
        return f": a million {items} take {significant(metered)} kWh before PUE, {scope}"
    if by == CARBON and (carbon := bill.carbon_g_per_million.value) is not None:
        return f": a million {items} emit {significant(carbon)} g of CO2e, {scope}"
    return ""


def _scope(bill: Bill) -> str:
    return _SCOPES.get(bill.scope or "", bill.scope or "an unknown scope")


def mixed_scopes(options: Sequence[Priced]) -> str | None:
    targets: dict[str, dict[str, None]] = {}
    for option in options:
        if option.bill and option.bill.metered_kwh_per_million.value is not None:
            targets.setdefault(_scope(option.bill), {})[option.target] = None
    if len(targets) < 2:
        return None
    readings = listed([f"{scope} ({'; '.join(names)})" for scope, names in targets.items()])
    return (
        f"Not like for like: the power readings cover {readings}. A narrower reading leaves out "
        "the rest of its machine, so its watts, carbon and cost of owning look lower."
    )


def has_figures(bill: Bill) -> bool:
    return (bill.cost_per_million.value, bill.metered_kwh_per_million.value) != (None, None)


def bill_notes(bill: Bill) -> Iterator[str]:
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


def bill_cells(bill: Bill) -> list[str]:
    figures = (bill.cost_per_million, bill.energy_kwh_per_million, bill.carbon_g_per_million)
    cells = [ABSENT if figure.value is None else significant(figure.value) for figure in figures]
    return [*cells, bill.scope or ABSENT]


def own_or_rent(options: Sequence[Priced], million: str = "million") -> Iterator[Block]:
    pairs = []
    for option in options:
        bill = option.bill
        if bill is None:
            continue
        owned, rented = bill.owned_per_million.value, bill.rented_per_million.value
        if owned is None or rented is None:
            continue
        text = f"A {million} cost {money(bill, owned)} owned and {money(bill, rented)} rented."
        if bill.owning_wins == "above" and bill.break_even.value is not None:
            share = significant(100 * bill.break_even.value)
            text += f" Owning is cheaper if it serves this load for over {share}% of all hours."
        elif bill.owning_wins:
            text += f" Owning is {bill.owning_wins} cheaper."
        pairs.append((option.target, text))
    if pairs:
        yield from (Heading("Own or rent"), Facts(pairs))


def arithmetic(
    steps: Sequence[str], power: Power, bill: Bill, costs: Costs, item: str = "inference"
) -> Iterator[Block]:
    """`steps` led to the bill's rate and watts."""
    lines = list(steps)
    if bill.entry:
        lines.append(f"Priced by {describe(costs, bill.entry)} of the costs file.")
    if bill.scope:
        covers = f": {power.covers}" if power.covers else ""
        lines.append(f"The scope of the power reading is {bill.scope}{covers}.")
    yield Notes([*lines, f"For a million {item}s, unless it says otherwise:"])
    pairs = []
    for step in bill.steps:
        value = f"{step.value:.0f}" if step.value >= 1e3 else f"{step.value:.4g}"
        pairs += [(step.what, step.words), ("", f"= {step.formula} = {value} {step.unit}".rstrip())]
    if total := _in_milligrams(bill.operational_g_per_million, bill.embodied_g_per_million):
        pairs.append((f"Carbon an {item}", total))
    yield Facts(pairs)


def _in_milligrams(operational: BillFigure, embodied: BillFigure) -> str:
    if operational.value is None or embodied.value is None:
        return ""
    first, second = operational.value / 1000, embodied.value / 1000
    total = first + second
    # Four digits of the sum, and the parts to the same place.
    places = max(0, 3 - math.floor(math.log10(total))) if total else 0
    return f"{first:.{places}f} + {second:.{places}f} = {total:.{places}f} mg"

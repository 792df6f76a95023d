"""The figure of a bill that options are ranked by."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from flopwatt.analysis.costs.bills import Bill, BillFigure
from flopwatt.features.advise.records import CARBON, COST, DEVICES, ENERGY, RATE, Priced, Question
from flopwatt.schema.costs import Costs

Measure = Callable[[Bill], float | None]
MEASURES: dict[str, Measure] = {
    COST: lambda bill: bill.cost_per_million.value,
    ENERGY: lambda bill: bill.metered_kwh_per_million.value,
    CARBON: lambda bill: bill.carbon_g_per_million.value,
    DEVICES: lambda bill: None,
    RATE: lambda bill: None,
}


class Ranking(NamedTuple):
    by: str
    measure: Measure
    with_pue: bool = False

    def sentence(self, items: str, fallback: str, lacking: int, count: int) -> str:
        """`fallback` is the order of options that lack the figure, as `lacking` of them do."""
        if self.by in (DEVICES, RATE):
            return f"Ranked by {fallback}."
        if count and lacking == count:
            return f"No target has a figure for {self.by}, so these are in order of {fallback}."
        words = f"{self.by} per million {items}{', with PUE' * self.with_pue}"
        rest = f" Those with no figure for {self.by} follow, and may be better." if lacking else ""
        return f"Ranked by {words}, lowest first.{rest}"


def first_measure(need: Question, costs: Costs, unpriced: str = ENERGY) -> str:
    return need.by or (unpriced if costs == Costs() else COST)


def ranking_of(need: Question, by: str, bills: Sequence[Bill]) -> Ranking:
    """How to rank these bills, which may lack the figure that was to come first."""
    metered = [bill for bill in bills if MEASURES[by](bill) is not None]
    if by == ENERGY and metered and all(b.energy_kwh_per_million.value for b in metered):
        # Sites may differ in PUE.
        return Ranking(by, lambda bill: bill.energy_kwh_per_million.value, with_pue=True)
    if by == ENERGY and not need.by and not metered:
        by = DEVICES
    return Ranking(by, MEASURES[by])


def figure_of(bill: Bill | None, measure: Measure) -> float:
    value = measure(bill) if bill else None
    return math.inf if value is None else value


def rent_notes(options: Sequence[Priced], by: str) -> Iterator[str]:
    for option in options if by == COST else ():
        owned = option.bill.owned_per_million if option.bill and option.bill.basis else BillFigure()
        if owned.needs and "purchase_price" not in owned.needs:
            yield (
                f"{option.target} is ranked by its rent. It may be cheaper owned, but that figure "
                f"lacks: {', '.join(owned.needs)}."
            )

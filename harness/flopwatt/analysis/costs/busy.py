"""The cost of items on one device that is kept busy."""

from flopwatt.analysis.costs.bills import POWER, price
from flopwatt.analysis.costs.prices import Hardware, describe, selector_lines
from flopwatt.schema.costs import Costs
from flopwatt.schema.errors import UserError


def cost_per_million(
    costs: Costs, hardware: Hardware, items_per_s: float, watts: float | None = None
) -> float | None:
    """The lower of renting and owning, of those that are known. Owning needs `watts`."""
    bill = price(costs, hardware, devices=1, rate_per_s=items_per_s, watts=watts)
    return bill.cost_per_million.value


def require_price(costs: Costs, hardware: Hardware, *, metered: bool) -> None:
    """An error unless `cost_per_million` will have a figure. `metered`: it will be given watts."""
    bill = price(costs, hardware, devices=1, rate_per_s=1.0, watts=1.0 if metered else None)
    if bill.cost_per_million.value is not None:
        return
    if bill.entry is None:
        raise UserError(
            f"The costs file has no price for {hardware.label}.",
            f"Add a [[hardware]] entry with {', '.join(selector_lines(hardware))} and a "
            "price_per_hour. `flopwatt advise --example-costs` prints a file to start from.",
        )
    needs = bill.cost_per_million.needs
    remedies = [f"add {key}" for key in needs if key != POWER]
    remedies += ["read the power with --meter"] * (POWER in needs)
    rent = "" if "price_per_hour" in needs else ", or else give its price_per_hour"
    raise UserError(
        f"In the costs file, {describe(costs, bill.entry)} gives no cost for {hardware.label}.",
        f"To price it, {' and '.join(remedies)}{rent}.",
    )

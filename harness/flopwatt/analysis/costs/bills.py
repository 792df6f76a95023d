"""The cost, energy and carbon of a million inferences, with the arithmetic behind each."""

import ast
import operator
from collections.abc import Callable, Mapping

from msgspec import Struct

from flopwatt.analysis.costs.prices import Hardware, entry_for
from flopwatt.schema.costs import Costs, Entry

HOURS_A_YEAR = 365 * 24
# What a figure may lack besides a key of the costs file.
POWER, IDLE_POWER = "power reading", "idle power reading"
_OPERATORS: dict[type[ast.operator], Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


class BillStep(Struct, frozen=True, kw_only=True):
    """One step of arithmetic. `formula` has only numbers and `+ - x / ( )`, and gives `value`."""

    what: str
    # The formula in words.
    words: str
    formula: str
    value: float
    unit: str


class BillFigure(Struct, frozen=True, kw_only=True):
    """A value, or the inputs that it lacks: keys of the costs file, `POWER` or `IDLE_POWER`."""

    value: float | None = None
    needs: tuple[str, ...] = ()


class Bill(Struct, frozen=True, kw_only=True):
    """The cost of serving one rate around the clock. Devices are paid for even while idle."""

    hardware: Hardware
    # The number of the costs file's entry, from 1.
    entry: int | None
    currency: str | None
    # What the power reading covers, or why there is none.
    scope: str | None
    power_reason: str | None
    # The lower of `owned` and `rented`, of those that are known. `basis` says which.
    cost_per_million: BillFigure
    basis: str | None
    owned_per_million: BillFigure
    rented_per_million: BillFigure
    # What the devices draw, and that times PUE.
    metered_kwh_per_million: BillFigure
    energy_kwh_per_million: BillFigure
    # Grams of CO2e a million, which is micrograms an inference. `carbon` is the sum.
    operational_g_per_million: BillFigure
    embodied_g_per_million: BillFigure
    carbon_g_per_million: BillFigure
    # When owning is cheaper: `always`, `never`, or `above` the share of hours in `break_even`.
    owning_wins: str | None
    break_even: BillFigure
    steps: tuple[BillStep, ...]


def price(
    costs: Costs,
    hardware: Hardware,
    *,
    devices: int,
    rate_per_s: float,
    watts: float | None,
    idle_watts: float | None = None,
    scope: str | None = None,
    power_reason: str | None = None,
) -> Bill:
    """The bill for `devices` that serve `rate_per_s` inferences between them.

    `watts` is the mean draw of one device at this load, its idle time included.
    """
    number = entry_for(costs, hardware)
    entry = costs.hardware[number - 1] if number else Entry()

    def given(key: str) -> BillFigure:
        own = getattr(entry, key)
        return _known(getattr(costs, key, None) if own is None else own, key)

    calculator, money = _Calculator(), costs.currency or ""
    count, each, pue = BillFigure(value=devices), _known(watts, POWER), given("pue")
    tariff, years = given("electricity_price_per_kwh"), given("lifetime_years")
    step = calculator.step

    rate = BillFigure(value=rate_per_s)
    hours = step("Time for a million", "h", "1000000 / {rate} / 3600", rate=rate)
    covered = BillFigure(value=entry.devices)
    share = step("Share", "", "{devices} / {devices_priced}", devices=count, devices_priced=covered)
    metered = step(
        "Metered energy",
        "kWh",
        "{devices} x {watts} / 1000 x {hours}",
        devices=count,
        watts=each,
        hours=hours,
    )
    energy = step("Energy", "kWh", "{metered_energy} x {PUE}", metered_energy=metered, PUE=pue)

    hourly = given("price_per_hour")
    rented = step(
        "Rented",
        money,
        "{price_per_hour} x {share} x {hours}",
        price_per_hour=hourly,
        share=share,
        hours=hours,
    )
    capital = step(
        "Purchase an hour",
        money,
        f"{{purchase_price}} / ({{years}} x {HOURS_A_YEAR})",
        purchase_price=given("purchase_price"),
        years=years,
    )
    owned = step(
        "Owned",
        money,
        "{purchase_an_hour} x {share} x {hours} + {energy} x {price_per_kWh}",
        purchase_an_hour=capital,
        share=share,
        hours=hours,
        energy=energy,
        price_per_kWh=tariff,
    )
    wins, break_even = _break_even(
        calculator,
        money,
        purchase_an_hour=capital,
        price_per_hour=hourly,
        devices_priced=covered,
        watts=each,
        idle_watts=_known(idle_watts, IDLE_POWER if watts is not None else POWER),
        PUE=pue,
        price_per_kWh=tariff,
    )

    grid = given("grid_g_per_kwh")
    operational = step("Operational carbon", "g", "{energy} x {grid}", energy=energy, grid=grid)
    embodied_hourly = step(
        "Embodied an hour",
        "g",
        f"{{embodied_kg}} x 1000 / ({{years}} x {HOURS_A_YEAR})",
        embodied_kg=given("embodied_kg"),
        years=years,
    )
    embodied = step(
        "Embodied carbon",
        "g",
        "{embodied_an_hour} x {hours} x {share}",
        embodied_an_hour=embodied_hourly,
        hours=hours,
        share=share,
    )
    carbon = step(
        "Carbon", "g", "{operational} + {embodied}", operational=operational, embodied=embodied
    )

    known = {n: f.value for n, f in (("rented", rented), ("owned", owned)) if f.value is not None}
    basis = min(known, key=known.__getitem__, default=None)
    # If neither cost is known, ask for the inputs of the one that the user has started to fill in.
    wanted = owned if entry.purchase_price is not None else rented
    return Bill(
        hardware=hardware,
        entry=number,
        currency=costs.currency,
        scope=scope if watts is not None else None,
        power_reason=power_reason if watts is None else None,
        cost_per_million=BillFigure(value=known[basis]) if basis else wanted,
        basis=basis,
        owned_per_million=owned,
        rented_per_million=rented,
        metered_kwh_per_million=metered,
        energy_kwh_per_million=energy,
        operational_g_per_million=operational,
        embodied_g_per_million=embodied,
        carbon_g_per_million=carbon,
        owning_wins=wins,
        break_even=break_even,
        steps=tuple(calculator.steps),
    )


class _Calculator:
    """Evaluates the formula that it records, so what is shown cannot differ from the result."""

    def __init__(self) -> None:
        self.steps: list[BillStep] = []

    def step(self, what: str, unit: str, formula: str, /, **terms: BillFigure) -> BillFigure:
        values = {name: term.value for name, term in terms.items() if term.value is not None}
        if len(values) < len(terms):
            return BillFigure(needs=_needs(terms))
        code = formula.replace(" x ", " * ").format(**{name: name for name in values})
        value = _evaluate(ast.parse(code, mode="eval").body, values)
        words = formula.format(**{name: name.replace("_", " ") for name in values})
        shown = formula.format(**{name: _digits(number) for name, number in values.items()})
        self.steps.append(BillStep(what=what, words=words, formula=shown, value=value, unit=unit))
        return BillFigure(value=value)


def _digits(number: float) -> str:
    return f"{number:.0f}" if number >= 1e5 else f"{number:.6g}"


def _evaluate(node: ast.expr, values: Mapping[str, float]) -> float:
    if isinstance(node, ast.BinOp):
        left, right = _evaluate(node.left, values), _evaluate(node.right, values)
        return _OPERATORS[type(node.op)](left, right)
    return float(values[node.id] if isinstance(node, ast.Name) else ast.literal_eval(node))


def _break_even(
    calculator: _Calculator, money: str, **terms: BillFigure
) -> tuple[str | None, BillFigure]:
    """A rented machine is paid for while in use. An owned one idles for the other hours."""
    if needs := _needs(terms):
        return None, BillFigure(needs=needs)
    bill = "x {devices_priced} / 1000 x {PUE} x {price_per_kWh}"
    idle = calculator.step(
        "Owned, an idle hour", money, "{purchase_an_hour} + {idle_watts} " + bill, **terms
    )
    busy = calculator.step(
        "Owned, an hour in use", money, "{purchase_an_hour} + {watts} " + bill, **terms
    )
    rent = terms["price_per_hour"]
    assert idle.value is not None and busy.value is not None and rent.value is not None
    if busy.value >= rent.value:
        return "never", BillFigure()
    if idle.value == 0:
        return "always", BillFigure(value=0.0)
    return "above", calculator.step(
        "Break-even share of hours",
        "",
        "{idle_hour} / ({price_per_hour} - {hour_in_use} + {idle_hour})",
        idle_hour=idle,
        hour_in_use=busy,
        price_per_hour=rent,
    )


def _known(value: float | None, name: str) -> BillFigure:
    return BillFigure(needs=(name,)) if value is None else BillFigure(value=value)


def _needs(terms: Mapping[str, BillFigure]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(need for term in terms.values() for need in term.needs))

"""The cost, energy and carbon of a million inferences, with the arithmetic behind each."""

import ast
import operator
from collections.abc import Callable, Mapping

from msgspec import Struct

from flopwatt.features.advise.prices import Hardware as Hardware
from flopwatt.features.advise.prices import entry_for
from flopwatt.features.advise.prices import hardware_of as hardware_of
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


class Step(Struct, frozen=True, kw_only=True):
    """`what` is `formula`, which is numbers and `+ - x / ( )` only, and comes to `value`."""

    what: str
    # The formula in words.
    words: str
    formula: str
    value: float
    unit: str


class Figure(Struct, frozen=True, kw_only=True):
    """A value, or what to supply for one: keys of the costs file, `POWER` or `IDLE_POWER`."""

    value: float | None = None
    needs: tuple[str, ...] = ()


class Bill(Struct, frozen=True, kw_only=True):
    """Serving one rate around the clock. Devices are paid for whole, idle time included."""

    hardware: Hardware
    # The number of the costs file's entry, from 1.
    entry: int | None
    currency: str | None
    # What the power reading covers, or why there is none.
    scope: str | None
    power_reason: str | None
    # The lower of `owned` and `rented`, of those that are known. `basis` says which.
    cost_per_million: Figure
    basis: str | None
    owned_per_million: Figure
    rented_per_million: Figure
    # What the devices draw, and that times PUE.
    metered_kwh_per_million: Figure
    energy_kwh_per_million: Figure
    # Grams of CO2e a million, which is micrograms an inference. `carbon` is the sum.
    operational_g_per_million: Figure
    embodied_g_per_million: Figure
    carbon_g_per_million: Figure
    # `above` the share of hours in `break_even`, `always` or `never`.
    owning_wins: str | None
    break_even: Figure
    steps: tuple[Step, ...]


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

    def given(key: str) -> Figure:
        own = getattr(entry, key)
        return _known(getattr(costs, key, None) if own is None else own, key)

    sheet, money = _Sheet(), costs.currency or ""
    count, each, pue = Figure(value=devices), _known(watts, POWER), given("pue")
    tariff, years = given("electricity_price_per_kwh"), given("lifetime_years")
    step = sheet.step

    rate = Figure(value=rate_per_s)
    hours = step("Time for a million", "h", "1000000 / {rate} / 3600", rate=rate)
    covered = Figure(value=entry.devices)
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
        sheet,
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
    wear = step(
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
        embodied_an_hour=wear,
        hours=hours,
        share=share,
    )
    carbon = step(
        "Carbon", "g", "{operational} + {embodied}", operational=operational, embodied=embodied
    )

    known = {n: f.value for n, f in (("rented", rented), ("owned", owned)) if f.value is not None}
    basis = min(known, key=known.__getitem__, default=None)
    # With neither, ask for the rest of the way that the user has begun.
    wanted = owned if entry.purchase_price is not None else rented
    return Bill(
        hardware=hardware,
        entry=number,
        currency=costs.currency,
        scope=scope if watts is not None else None,
        power_reason=power_reason if watts is None else None,
        cost_per_million=Figure(value=known[basis]) if basis else wanted,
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
        steps=tuple(sheet.steps),
    )


class _Sheet:
    """Works out the formula that it shows, so that the two cannot differ."""

    def __init__(self) -> None:
        self.steps: list[Step] = []

    def step(self, what: str, unit: str, formula: str, /, **terms: Figure) -> Figure:
        values = {name: term.value for name, term in terms.items() if term.value is not None}
        if len(values) < len(terms):
            return Figure(needs=_needs(terms))
        code = formula.replace(" x ", " * ").format(**{name: name for name in values})
        value = _evaluate(ast.parse(code, mode="eval").body, values)
        words = formula.format(**{name: name.replace("_", " ") for name in values})
        shown = formula.format(**{name: _digits(number) for name, number in values.items()})
        self.steps.append(Step(what=what, words=words, formula=shown, value=value, unit=unit))
        return Figure(value=value)


def _digits(number: float) -> str:
    return f"{number:.0f}" if number >= 1e5 else f"{number:.6g}"


def _evaluate(node: ast.expr, values: Mapping[str, float]) -> float:
    if isinstance(node, ast.BinOp):
        left, right = _evaluate(node.left, values), _evaluate(node.right, values)
        return _OPERATORS[type(node.op)](left, right)
    return float(values[node.id] if isinstance(node, ast.Name) else ast.literal_eval(node))


def _break_even(sheet: _Sheet, money: str, **terms: Figure) -> tuple[str | None, Figure]:
    """A rented machine is paid for while in use. An owned one idles for the other hours."""
    if needs := _needs(terms):
        return None, Figure(needs=needs)
    bill = "x {devices_priced} / 1000 x {PUE} x {price_per_kWh}"
    idle = sheet.step(
        "Owned, an idle hour", money, "{purchase_an_hour} + {idle_watts} " + bill, **terms
    )
    busy = sheet.step(
        "Owned, an hour in use", money, "{purchase_an_hour} + {watts} " + bill, **terms
    )
    rent = terms["price_per_hour"]
    assert idle.value is not None and busy.value is not None and rent.value is not None
    if busy.value >= rent.value:
        return "never", Figure()
    if idle.value == 0:
        return "always", Figure(value=0.0)
    return "above", sheet.step(
        "Break-even share of hours",
        "",
        "{idle_hour} / ({price_per_hour} - {hour_in_use} + {idle_hour})",
        idle_hour=idle,
        hour_in_use=busy,
        price_per_hour=rent,
    )


def _known(value: float | None, name: str) -> Figure:
    return Figure(needs=(name,)) if value is None else Figure(value=value)


def _needs(terms: Mapping[str, Figure]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(need for term in terms.values() for need in term.needs))

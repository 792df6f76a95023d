"""Reads a costs file. A number that is probably in the wrong unit is refused."""

import math
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import msgspec

from flopwatt.schema.bounded import MB, SizeLimit, parse_toml, read_bounded
from flopwatt.schema.costs import SELECTORS, Costs, Entry
from flopwatt.schema.errors import UserError, unknown

_LIMIT = SizeLimit("a costs file", MB)
_SEE_EXAMPLE = "`flopwatt advise --example-costs` prints a file to start from."


class _Range(NamedTuple):
    least: float
    most: float
    # The explanations for a value that is too low, and for one that is too high.
    below: str
    above: str
    example: str


def _price(example: str) -> _Range:
    return _Range(0, 1e15, "a price cannot be negative", "that is too large for a price", example)


_RANGES = {
    "electricity_price_per_kwh": _price("0.15"),
    "price_per_hour": _price("2.5"),
    "purchase_price": _price("20000"),
    "pue": _Range(
        1,
        10,
        "PUE is the building's power over the computers', so it is at least 1",
        "PUE is a ratio, not a percentage",
        "1.4",
    ),
    # Lignite gives about 1,200.
    "grid_g_per_kwh": _Range(
        0, 2500, "carbon cannot be negative", "no grid emits that many grams a kWh", "400"
    ),
    # The limit is below 24, because 24 more likely means months.
    "lifetime_years": _Range(
        0.1,
        20,
        "a lifetime is at least 0.1 years",
        "that is over 20 years, and looks like months, days or hours",
        "4",
    ),
    "embodied_kg": _Range(0, 1e9, "carbon cannot be negative", "that is not kilograms", "1000"),
    "devices": _Range(1, 1e6, "a price covers at least 1 device", "that is too many", "8"),
}
# Even the cleanest grids emit a few grams per kWh, so a smaller positive number is in kilograms.
_LEAST_GRID = 2


def example_costs() -> str:
    return resources.files(__package__).joinpath("example_costs.toml").read_text("utf-8")


def read_costs(path: Path) -> Costs:
    try:
        return _costs(_parse(path))
    except UserError as error:
        raise UserError(f"{path}: {error.cause}", error.remedy) from None


def _parse(path: Path) -> dict[str, object]:
    try:
        data = read_bounded(path, _LIMIT)
    except OSError as error:
        remedy = f"Check the path. {_SEE_EXAMPLE}"
        raise UserError(f"Cannot read it: {error.strerror}.", remedy) from None
    return parse_toml(
        data,
        "Correct that line. A number has a decimal point, and no commas, sign of currency or "
        'unit: 1200.50. Text takes straight quotes: "EUR".',
    )


def _costs(table: dict[str, object]) -> Costs:
    if not table:
        raise UserError("It holds no costs.", _SEE_EXAMPLE)
    entries = table.pop("hardware", [])
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise UserError(
            "`hardware` is not a list of tables.",
            "Start each entry with [[hardware]], in double brackets.",
        )
    site = _checked(table, Costs.__struct_fields__)
    seen: dict[tuple[tuple[str, str], ...], int] = {}
    hardware = []
    for number, fields in enumerate(entries, 1):
        try:
            entry = _entry(fields)
        except UserError as error:
            raise UserError(f"[[hardware]] entry {number}: {error.cause}", error.remedy) from None
        key = tuple((name, value.casefold()) for name, value in entry.selectors.items())
        if seen.setdefault(key, number) != number:
            raise UserError(
                f"[[hardware]] entries {seen[key]} and {number} are for the same hardware.",
                "Join them: one entry can hold both an hourly price and a purchase price.",
            )
        hardware.append(entry)
    return msgspec.structs.replace(msgspec.convert(site, Costs), hardware=tuple(hardware))


def _entry(fields: Mapping[str, object]) -> Entry:
    entry = msgspec.convert(_checked(fields, Entry.__struct_fields__), Entry)
    if not entry.selectors:
        raise UserError(
            "It does not say which hardware it is for.",
            f'Give one of {", ".join(SELECTORS)}, as in name = "H100".',
        )
    if entry.tag is not None and "=" not in entry.tag:
        raise UserError(f"`tag` cannot be {entry.tag!r}.", 'Write KEY=VALUE: tag = "rack=7".')
    return entry


def _checked(table: Mapping[str, object], known: tuple[str, ...]) -> dict[str, float | str]:
    for key in table:
        if key in known:
            continue
        if key in Entry.__struct_fields__:
            raise UserError(f"`{key}` is outside any entry.", "Put it under a [[hardware]] line.")
        if key == "currency":
            raise UserError(
                "`currency` applies to the whole file.", "Put it above any [[hardware]]."
            )
        raise unknown("key", key[:80], known)
    return {k: _number(k, v) if k in _RANGES else _text(k, v) for k, v in table.items()}


def _text(key: str, value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise UserError(f"`{key}` cannot be {_shown(value)}.", "Write some text, in quotes.")
    if key == "name" and not any(character.isalnum() for character in value):
        raise UserError(f"`name` cannot be {_shown(value)}.", "Write words of the device's name.")
    return value.strip()


def _number(key: str, value: object) -> float:
    limits = _RANGES[key]
    if isinstance(value, bool) or not isinstance(value, int | float):
        why = "it must be a number, without quotes, a unit or a sign of currency"
    elif isinstance(value, float) and not math.isfinite(value):
        why = "it must be a finite number"
    elif value < limits.least:
        why = limits.below
    elif value > limits.most:
        why = limits.above
    elif key == "grid_g_per_kwh" and 0 < value < _LEAST_GRID:
        why = "that looks like kilograms, and the unit is grams"
    elif key == "devices" and value != int(value):
        why = "it must be a whole number"
    else:
        # `abs` for -0.0.
        return int(value) if key == "devices" else abs(float(value))
    raise UserError(
        f"`{key}` cannot be {_shown(value)}: {why}.",
        f"Write it as in `{key} = {limits.example}`, or leave it out if it is not known.",
    )


def _shown(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else repr(value)[:80]

from pathlib import Path

import pytest

from flopwatt.schema.costs import Costs, Entry
from flopwatt.schema.costs_file import example_costs, read_costs
from flopwatt.schema.errors import UserError

EXAMPLE = Path(__file__).parents[2] / "examples" / "costs.toml"
ENTRY = '[[hardware]]\nname = "H100"\n'


def test_the_example_uses_every_figure_and_is_the_one_that_is_installed():
    costs = read_costs(EXAMPLE)
    assert None not in (costs.currency, costs.pue, costs.grid_g_per_kwh)
    assert costs.hardware[0] == Entry(
        name="Example GPU",
        devices=8,
        price_per_hour=10,
        purchase_price=100_000,
        lifetime_years=4,
        embodied_kg=1000,
    )
    assert example_costs() == EXAMPLE.read_text()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_from_any_editor_read_and_nothing_has_a_default(tmp_path, encoding, newline):
    path = tmp_path / "costs.toml"
    path.write_text(f'currency = "€"\n{ENTRY}price_per_hour = 3\n', encoding, newline=newline)
    costs = read_costs(path)
    assert costs == Costs(currency="€", hardware=(Entry(name="H100", price_per_hour=3),))
    assert costs.pue is costs.hardware[0].embodied_kg is None


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (ENTRY + "price_per_hour = -1", "entry 1: `price_per_hour` cannot be -1: a price cannot"),
        ("electricity_price_per_kwh = -0.1", "cannot be negative"),
        ("pue = 0.9", "`pue` cannot be 0.9: PUE is the building's power"),
        (ENTRY + "pue = 0", "at least 1"),
        ("pue = 120", "not a percentage"),
        ("pue = nan", "finite"),
        (ENTRY + "purchase_price = inf", "finite"),
        (ENTRY + "purchase_price = 1" + "0" * 400, "too large for a price"),
        ("pue = true", "`pue` cannot be true"),
        (ENTRY + 'price_per_hour = "$3"', "cannot be '$3': it must be a number"),
        (ENTRY + "price_per_hour = $3", "not valid TOML"),
        (ENTRY + "purchase_price = 20,000", "no commas"),
        (ENTRY + "lifetime_years = 0", "at least 0.1 years"),
        (ENTRY + "lifetime_years = 48", "looks like months"),
        ("grid_g_per_kwh = 0.4", "looks like kilograms"),
        (ENTRY + "embodied_kg = -5", "negative"),
        (ENTRY + "devices = 0", "at least 1 device"),
        (ENTRY + "devices = 1.5", "whole number"),
        (ENTRY + "price_per_hr = 3", "Did you mean 'price_per_hour'?"),
        ("PUE = 1.2", "Did you mean 'pue'?"),
        ("price_per_hour = 3", "outside any entry"),
        (ENTRY + 'currency = "EUR"', "above any [[hardware]]"),
        ('[hardware]\nname = "H100"', "double brackets"),
        ("[[hardware]]\nprice_per_hour = 3", "which hardware"),
        ("[[hardware]]\nname = 4090", "in quotes"),
        ('[[hardware]]\nname = "*"', "words of the device's name"),
        ('[[hardware]]\ntag = "rack"', "KEY=VALUE"),
        (ENTRY + ENTRY.lower(), "entries 1 and 2 are for the same hardware"),
        ("# nothing", "no costs"),
    ],
)
def test_bad_costs_are_refused_with_the_file_and_the_reason(tmp_path, text, words):
    path = tmp_path / "costs.toml"
    path.write_text(text)
    with pytest.raises(UserError) as refusal:
        read_costs(path)
    assert refusal.value.cause.startswith(f"{path}: ")
    assert words in str(refusal.value)


def test_what_is_no_text_file_is_refused(tmp_path):
    (tmp_path / "latin.toml").write_bytes('currency = "£"'.encode("latin-1"))
    for name, words in [("absent", "Cannot read"), ("", "Cannot read"), ("latin.toml", "UTF-8")]:
        with pytest.raises(UserError, match=words):
            read_costs(tmp_path / name)

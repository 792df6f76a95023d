import pytest
from msgspec.structs import replace

from flopwatt.analysis.costs import cost_per_million, require_price
from flopwatt.analysis.costs.bills import IDLE_POWER, POWER, BillFigure, price
from flopwatt.analysis.costs.prices import Hardware, entry_for, hardware_of, notes_on
from flopwatt.schema.accelerator import Accelerator
from flopwatt.schema.costs import Costs, Entry
from flopwatt.schema.errors import UserError
from flopwatt.schema.run import Machine
from support.records import bare, run_of

CARD = Hardware(
    names=("NVIDIA A100-SXM4",), device="cuda:1", machine="big", host="n7", tags=("rack=7",)
)
SITE = {"pue": 1.2, "grid_g_per_kwh": 400, "electricity_price_per_kwh": 0.25}
# The purchase comes to 1 an hour.
ENTRY = {"purchase_price": 35_040, "lifetime_years": 4, "embodied_kg": 1000, "price_per_hour": 3}
HOURS = 1e6 / 100 / 3600


def bill(site=(), entry=(), **usage):
    costs = Costs(**SITE | dict(site), hardware=(Entry(name="A100", **ENTRY | dict(entry)),))
    usual = {"devices": 1, "rate_per_s": 100, "watts": 200, "idle_watts": 50, "scope": "device"}
    return price(costs, CARD, **usual | usage)


def test_the_worked_values_of_sci():
    found = bill()
    steps = {step.what: step.value for step in found.steps}
    assert round(steps["Embodied an hour"], 2) == 28.54
    assert round(found.operational_g_per_million.value / 1000, 4) == 0.2667
    assert round(found.embodied_g_per_million.value / 1000, 4) == 0.0793
    assert round(found.carbon_g_per_million.value / 1000, 4) == 0.3459
    assert found.energy_kwh_per_million.value == pytest.approx(2.4e6 / 3.6e6)


def test_rent_includes_electricity_and_the_cheaper_way_counts():
    found = bill()
    assert found.rented_per_million.value == pytest.approx(3 * HOURS)
    assert found.owned_per_million.value == pytest.approx((1 + 0.2 * 1.2 * 0.25) * HOURS)
    assert (found.basis, found.cost_per_million) == ("owned", found.owned_per_million)
    assert bill(entry={"price_per_hour": 1}).basis == "rented"


def test_prices_and_embodied_carbon_are_shared_and_power_is_not():
    one, two_of_eight = bill(), bill(entry={"devices": 8}, devices=2)
    for name, ratio in [("rented", 0.25), ("embodied_g", 0.25), ("energy_kwh", 2)]:
        figures = (getattr(each, f"{name}_per_million").value for each in (two_of_eight, one))
        assert next(figures) == pytest.approx(ratio * next(figures))


def test_an_entry_overrides_the_site_even_with_zero():
    found = bill(entry={"grid_g_per_kwh": 0, "pue": 1})
    assert found.operational_g_per_million.value == 0
    assert found.energy_kwh_per_million == found.metered_kwh_per_million


def test_what_is_missing_is_named_and_never_assumed():
    no_pue = bill(site={"pue": None})
    assert (
        no_pue.energy_kwh_per_million == no_pue.carbon_g_per_million == BillFigure(needs=("pue",))
    )
    assert no_pue.metered_kwh_per_million.value == pytest.approx(0.2 * HOURS)
    no_embodied = bill(entry={"embodied_kg": None})
    assert no_embodied.carbon_g_per_million == BillFigure(needs=("embodied_kg",))
    assert no_embodied.operational_g_per_million.value > 0
    unread = bill(watts=None, idle_watts=None, power_reason="no sensor")
    assert unread.owned_per_million == unread.break_even == BillFigure(needs=(POWER,))
    assert (unread.basis, unread.scope, unread.power_reason) == ("rented", None, "no sensor")
    assert bill(idle_watts=None).break_even == BillFigure(needs=(IDLE_POWER,))
    nothing = price(Costs(), CARD, devices=1, rate_per_s=1, watts=5)
    assert (nothing.entry, nothing.cost_per_million) == (
        None,
        BillFigure(needs=("price_per_hour",)),
    )


def test_at_break_even_owning_with_its_idle_power_costs_what_renting_does():
    found = bill(entry={"devices": 8}, devices=3)
    share = found.break_even.value
    watts = 8 * (share * 200 + (1 - share) * 50)
    assert found.owning_wins == "above"
    assert 1 + watts / 1000 * 1.2 * 0.25 == pytest.approx(3 * share)


def test_owning_may_win_always_or_never():
    assert bill(entry={"price_per_hour": 1.05}).owning_wins == "never"
    assert bill(entry={"price_per_hour": 1.07}).owning_wins == "above"
    assert bill(entry={"purchase_price": 0}, idle_watts=0).owning_wins == "always"


def test_every_step_can_be_redone_from_what_is_shown():
    steps = bill(entry={"devices": 8}, devices=3, rate_per_s=77.7).steps
    assert len(steps) > 10
    for step in steps:
        assert eval(step.formula.replace("x", "*")) == pytest.approx(step.value, rel=1e-4)


@pytest.mark.parametrize(
    ("selectors", "fits"),
    [
        ({"name": "a100"}, True),
        ({"name": "nvidia a100 sxm4"}, True),
        ({"name": "A10"}, False),
        ({"device": "CUDA"}, True),
        ({"device": "cuda:0"}, False),
        ({"machine": "BIG", "host": "N7", "tag": "Rack=7"}, True),
        ({"name": "A100", "host": "n"}, False),
        ({"tag": "rack=8"}, False),
    ],
)
def test_an_entry_fits_by_all_of_its_selectors(selectors, fits):
    assert entry_for(Costs(hardware=(Entry(**selectors),)), CARD) == (1 if fits else None)


def test_two_matches_are_refused_unless_one_has_the_name_in_full():
    with pytest.raises(UserError, match=r'entry 1 \(name = "A100"\) and entry 2 \(host = "n7"\)'):
        entry_for(Costs(hardware=(Entry(name="A100"), Entry(host="n7"))), CARD)
    costs = Costs(hardware=(Entry(name="RTX 4070"), Entry(name="RTX 4070 Ti")))
    assert [entry_for(costs, Hardware(names=(e.name,))) for e in costs.hardware] == [1, 2]


def test_a_card_is_not_priced_as_the_cpu_of_its_host():
    card = Accelerator(vendor="nvidia", name="NVIDIA L4", model="l4", uuid="GPU-1")
    machine = Machine(host="h", hardware="m", cpu="Intel(R) Xeon(R) 8480", accelerators=(card,))
    run = run_of(machine=machine)
    costs = Costs(hardware=(Entry(name="intel xeon"), Entry(name="L4")))
    results = [bare(), bare(device="cuda:0", device_uuid="GPU-1"), bare(device="npu")]
    assert [entry_for(costs, hardware_of(run, result)) for result in results] == [1, 2, None]


def test_entries_that_price_nothing_or_unlike_things_are_noted():
    costs = Costs(hardware=(Entry(name="NVIDIA"), Entry(name="TPU")))
    shared, unused = notes_on(costs, [CARD, replace(CARD, names=("NVIDIA L4",))])
    assert "the same price to NVIDIA A100-SXM4 and NVIDIA L4" in shared
    assert 'entry 2 (name = "TPU") matches no device' in unused


@pytest.mark.parametrize(
    ("entry", "metered", "remedy"),
    [
        (Entry(name="other", price_per_hour=1), True, 'name = "Card"'),
        (Entry(name="card"), True, "add price_per_hour."),
        (Entry(name="card", purchase_price=9), True, "add lifetime_years, or else"),
        (Entry(name="card", purchase_price=9, lifetime_years=1), False, "with --meter, or else"),
    ],
)
def test_a_price_is_required_exactly_where_there_is_no_cost(entry, metered, remedy):
    costs, card = (
        Costs(hardware=(entry,), pue=1, electricity_price_per_kwh=1),
        Hardware(names=("Card",)),
    )
    assert cost_per_million(costs, card, 100, 50 if metered else None) is None
    with pytest.raises(UserError) as error:
        require_price(costs, card, metered=metered)
    assert remedy in error.value.remedy


def test_a_busy_device_costs_its_rent_over_its_items():
    costs, card = (
        Costs(hardware=(Entry(name="card", price_per_hour=3.6),)),
        Hardware(names=("Card",)),
    )
    require_price(costs, card, metered=False)
    assert cost_per_million(costs, card, 100) == pytest.approx(10)

"""Results that disagree, or that lack what their rivals have."""

from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from flopwatt.features.advise.choice import advise
from flopwatt.features.advise.records import Need
from flopwatt.schema.cautions import Caution
from flopwatt.schema.costs import Entry
from support.advice import COSTS, GPU, bench, gpu_run, loaded, point, run_on

SEARCH = (point(100, 0.002), point(500, 0.012), point(600, 0.030), point(620, 0.040))
# Whole requests of 3 ms.
WHOLE = loaded(0.003, point(100, 0.009), point(260, 0.032), point(268, 0.036))


def ask(*runs, rate=30, p99_s=0.033, costs=None, workload="yolo", **fields):
    return advise(runs, Need(workload=workload, rate_per_s=rate, p99_s=p99_s, **fields), costs)


def best(*runs, **need):
    return ask(*runs, **need).options[0]


def on(day, *results, **fields):
    return run_on(*results, started=datetime(2027, 1, day, tzinfo=UTC), **fields)


def test_transfers_that_a_load_test_showed_are_charged_to_every_batch_and_precision():
    assert best(gpu_run(), run_on(WHOLE), rate=3000, by="devices").devices == 12
    # 2 ms an inference allow at most 500 a second, whatever the batch.
    option = best(gpu_run(), run_on(WHOLE), rate=3000, p99_s=2, by="devices")
    assert (option.devices, option.transfers) == (7, "estimated")
    precisions = run_on(bench(0.001), bench(0.002, precision="fp32"))
    option = best(precisions, run_on(WHOLE), rate=400)
    assert (option.precision, option.basis) == ("fp16", "measured")


def test_an_older_pass_counts_only_if_the_device_is_no_slower_and_keeps_its_warnings():
    older = on(1, replace(loaded(0.001, *SEARCH), warnings=(Caution.UNSTEADY,)))
    option = best(older, on(2, loaded(0.001, point(50, 0.002))))
    assert option.highest_per_s == 600 and "unsteady" in option.cautions[0]
    assert any("older load tests" in step for step in option.steps)
    assert best(older, on(2, loaded(0.002, point(50, 0.004)))).highest_per_s < 500


def test_a_later_overload_does_not_erase_a_search():
    over = point(5000, None, overloaded=True, achieved_per_s=1000.0)
    assert best(on(1, loaded(0.001, *SEARCH)), on(2, loaded(0.001, over))).highest_per_s == 600


def test_a_probe_that_gave_up_on_a_tighter_target_is_no_miss_of_a_looser_one():
    points = point(500, 0.0045), point(520, 0.0056, stopped_early=True)
    search = on(1, loaded(0.001, *points, target_p99_s=0.005))
    assert best(search, on(2, loaded(0.001, point(50, 0.002)))).highest_per_s > 800


def test_a_stall_under_a_pass_is_said_and_a_new_test_clears_it():
    stalled = on(1, loaded(0.001, point(20, 0.002), point(50, 0.2), *SEARCH))
    option = best(stalled)
    assert option.highest_per_s < 50 and "met this p99 at 600" in option.cautions[0]
    option = best(stalled, on(2, loaded(0.001, *SEARCH)))
    assert (option.highest_per_s, option.cautions) == (600, ())


@pytest.mark.parametrize(
    ("seconds", "software", "counts"),
    [(0.001, {"torch": "1", "jax": "1"}, True), (0.001, {"torch": "2"}, False), (0.01, {}, False)],
)
def test_a_newer_run_can_outdate_a_load_test(seconds, software, counts):
    test = on(1, loaded(0.001, *SEARCH), software={"torch": "1"})
    option = best(test, on(2, bench(seconds), software=software))
    assert (option.basis == "measured") == counts
    assert any("was left out" in caution for caution in option.cautions) != counts


def test_a_configuration_that_lacks_the_figure_but_takes_fewer_devices_is_named():
    run = run_on(bench(0.01, precision="fp32", watts=300, idle=80), bench(0.001, precision="int8"))
    assert "takes only 1 in int8" in best(run, rate=900).cautions[0]
    assert not best(run, rate=1).cautions


def test_a_load_test_over_max_watts_leaves_room_for_a_larger_batch():
    run = run_on(bench(0.001, 1, watts=300, idle=50), bench(0.0015, 8, watts=300, idle=50))
    test = run_on(loaded(0.001, point(100, 0.002, 75), point(900, 0.03, 275), point(920, 0.04)))
    assert best(run, test, rate=900, max_watts=260).max_batch == 8


@pytest.mark.parametrize(("rate", "p99_s"), [(990, 0.1), (945, 0.033)])
def test_the_long_queues_near_capacity_are_not_missed(rate, p99_s):
    # An endless M/D/1 queue has a p99 of about 0.23 s and 0.042 s at these loads.
    assert best(run_on(bench(0.001)), rate=rate, p99_s=p99_s).devices == 2


def test_unlike_scopes_within_a_target_are_said():
    narrow = bench(0.002, precision="fp32", watts=200, idle=80)
    run = run_on(narrow, bench(0.001, watts=350, idle=230, scope="system"))
    assert "differ in scope (device, system)" in best(run).cautions[0]


def test_a_rent_that_stands_in_for_an_unknown_cost_of_owning_is_said():
    notes = ask(run_on(bench(0.001)), costs=COSTS).notes
    assert any(note.startswith(f"{GPU} is ranked by its rent") for note in notes)
    assert not any("its rent" in note for note in ask(gpu_run(), costs=COSTS).notes)


def test_a_machines_watts_beside_the_price_of_several_devices_are_said():
    costs = replace(COSTS, hardware=(Entry(name="Large GPU", price_per_hour=9, devices=8),))
    run = run_on(bench(0.001, watts=1500, idle=1200, scope="system"))
    assert "each of the 8 devices" in best(run, costs=costs).cautions[0]


def test_a_whole_id_names_its_precision():
    run = run_on(bench(0.002), bench(0.001, precision="int8"))
    assert best(run, workload="yolo(size=640)/fp16").precision == "fp16"
    assert best(run, workload="yolo(size=640)").precision == "int8"


def test_watts_under_other_arrivals_are_not_called_absent():
    test = run_on(loaded(0.001, point(100, 0.002, 75)))
    assert "other arrivals" in best(test, arrivals="fixed").power.reason


def test_a_batch_that_the_id_leaves_out_counts():
    assert best(run_on(replace(bench(0.008), batch=64)), rate=4000).devices == 1

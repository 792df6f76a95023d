import math
from datetime import UTC, datetime

import msgspec
import pytest
from msgspec.structs import replace

from flopwatt.features.advise.choice import advise
from flopwatt.features.advise.records import Advice, Need
from flopwatt.schema.costs import Entry
from flopwatt.schema.errors import UserError
from flopwatt.schema.load import Service
from flopwatt.schema.result import Ran, Round, Work
from flopwatt.schema.run import Settings
from support.advice import (
    COSTS,
    GPU,
    NPU,
    ON_NPU,
    bench,
    gpu_run,
    loaded,
    npu_run,
    point,
    run_on,
)

LATER = datetime(2027, 1, 1, tzinfo=UTC)


def ask(runs, rate=30, p99_s=0.033, costs=None, workload="yolo", **fields):
    return advise(runs, Need(workload=workload, rate_per_s=rate, p99_s=p99_s, **fields), costs)


def only(*results, **need):
    (option,) = ask([run_on(*results)], **need).options
    return option


def both():
    return [gpu_run(), npu_run()]


@pytest.mark.parametrize(
    ("costs", "by", "used"),
    [(None, None, "energy"), (COSTS, None, "cost"), (COSTS, "carbon", None)],
)
def test_the_npu_wins_at_30_a_second_and_the_gpu_at_30000(costs, by, used):
    light, heavy = (ask(both(), rate, costs=costs, by=by) for rate in (30, 30_000))
    assert (light.winner, heavy.winner) == (NPU, GPU)
    assert light.by == (used or by) and light.by in light.order
    assert (light.options[0].devices, light.options[0].precision) == (1, "int8")
    assert (heavy.options[0].devices, heavy.options[0].max_batch) == (2, 64)
    # Between idle and a device that never rests.
    assert 80 < heavy.options[0].power.watts <= 520
    assert msgspec.json.decode(msgspec.json.encode(heavy), type=Advice) == heavy


def test_when_nothing_meets_the_target_the_nearest_is_given():
    advice = ask(both(), p99_s=0.0005)
    assert not advice.options and advice.winner is None
    assert [other.target for other in advice.others] == [GPU, NPU]
    assert advice.nearest.reason.startswith("p99 is 1 ms with no queue, over 0.5 ms")
    assert advice.nearest.option.devices is None
    assert advice.others[1].option.precision == "int8"


@pytest.mark.parametrize("name", ["model.onnx", "model.onnx()"])
def test_a_model_with_no_sizes_is_named_without_brackets(name):
    result = replace(
        bench(0.001), case="model.onnx(batch=1)/fp16", workload="model.onnx", params={"batch": 1}
    )
    assert ask([run_on(result)], workload=name).work == "model.onnx"


def test_precision_limits_the_choice():
    assert ask(both(), precisions=("fp16",)).options[0].precision == "fp16"
    (other,) = ask(both(), precisions=("int8",)).others
    assert (other.target, other.reason) == (GPU, "not measured in int8, only in fp16")


def test_max_watts_limits_the_total_and_needs_a_reading():
    unread = run_on(bench(0.001, device_name="Unread"), host="third")
    advice = ask([*both(), unread], 1200, max_watts=50, precisions=("int8",))
    (other,) = (o for o in advice.others if o.option)
    assert other.option.power.watts < 8 and "devices draw" in other.reason
    advice = ask([*both(), unread], max_watts=50)
    assert [option.target for option in advice.options] == [NPU]
    reasons = {other.target: other.reason for other in advice.others}
    assert "over 50 W" in reasons[GPU] and "cannot be shown" in reasons["Unread, torch"]
    assert any("all devices together" in note for note in advice.notes)


def test_the_best_configuration_follows_the_measure():
    quick, frugal = bench(0.001, watts=300, idle=20), bench(0.004, 1, "int8", watts=30, idle=20)
    assert only(quick, frugal, by="energy").precision == "int8"
    assert only(quick, frugal, by="devices").precision == "fp16"


def test_a_variant_within_max_watts_beats_a_better_one_that_is_over():
    quick, frugal = bench(0.001, watts=300, idle=20), bench(0.004, 1, "int8", watts=30, idle=20)
    assert only(quick, frugal, by="devices", max_watts=25).precision == "int8"


def erlang_wait_cdf(rate, service, wait):
    """The exact distribution of the wait in an M/D/1 queue."""
    steps = (rate * (k * service - wait) for k in range(int(wait / service) + 1))
    terms = (x**k / math.factorial(k) * math.exp(-x) for k, x in enumerate(steps))
    return (1 - rate * service) * sum(terms)


@pytest.mark.parametrize("limit_s", [0.03, 0.06, 0.1])
def test_the_highest_rate_is_that_of_an_md1_queue(limit_s):
    rates = (n / 10 for n in range(1, 1000))
    exact = max(rate for rate in rates if erlang_wait_cdf(rate, 0.01, limit_s - 0.01) >= 0.99)
    option = only(bench(0.01), rate=1000, p99_s=limit_s)
    assert option.highest_per_s == pytest.approx(exact, rel=0.05)
    assert option.devices == math.ceil(1000 / option.highest_per_s)
    assert option.utilisation == pytest.approx(10 / option.devices, rel=0.01)
    assert option.p99_s <= limit_s and option.basis == "modelled"


def test_evenly_spaced_arrivals_do_not_queue():
    option = only(bench(0.01), rate=290, p99_s=0.011, arrivals="fixed")
    assert (option.devices, option.p99_s) == (3, pytest.approx(0.01))


@pytest.mark.parametrize("tested", [(), (loaded(0.004, point(50, 0.012), point(200, 0.04)),)])
def test_more_rate_never_needs_fewer_devices_and_a_looser_p99_never_more(tested):
    samples = tuple(0.003 + 0.002 * (n * 37 % 100) / 100 for n in range(700))
    single = bench(0.004, rounds=(Round(count=700, median_s=0.004, samples_s=samples),))
    table = [
        [only(single, bench(0.011, 4), *tested, rate=r, p99_s=t).devices for r in (90, 5000)]
        for t in (0.013, 0.02, 0.045)
    ]
    assert all(row == sorted(row) for row in table)
    assert all(list(column) == sorted(column)[::-1] for column in zip(*table, strict=True))
    assert table[0][-1] > table[-1][-1] > table[-1][0]


def test_the_best_configuration_is_the_best_of_those_sized_alone():
    results = [bench(0.001 + 0.0002 * n, n, watts=100 + n, idle=40) for n in (1, 4, 12)]
    need = {"rate": 30_000, "p99_s": 0.006, "by": "devices"}
    alone = [only(*results[:count], **need).devices for count in (1, 2)]
    assert only(*results, **need).devices <= min(alone) < max(alone)


def test_a_huge_rate_is_a_division():
    option = only(bench(0.01), rate=1e9)
    assert option.devices == math.ceil(1e9 / option.highest_per_s)


def test_a_batch_is_padded_to_a_measured_size_and_counts_inferences_not_tokens():
    option = only(bench(0.01, 8, work=Work(items=8 * 512, unit="tokens")), rate=1)
    assert option.max_batch == 8 and option.p99_s >= 0.01 - 1e-9
    assert 400 < option.highest_per_s < 800


def test_a_load_test_beats_the_model():
    tested = loaded(0.001, point(100, 0.004), point(200, 0.03), point(205, 0.05))
    assert only(bench(0.001), rate=400).devices == 1
    option = only(bench(0.001), tested, rate=400)
    assert (option.devices, option.basis, option.transfers) == (2, "measured", "included")
    assert (option.highest_per_s, option.highest_basis, option.p99_s) == (200, "measured", 0.03)


def test_a_point_counts_only_for_a_p99_that_it_met():
    tested = loaded(0.001, point(100, 0.004), point(200, 0.03), highest_per_s=200)
    option = only(tested, rate=200, p99_s=0.01)
    assert 100 < option.highest_per_s < 200 and option.highest_basis == "modelled"
    assert option.devices == 2


def test_a_light_load_is_not_the_devices_limit():
    option = only(loaded(0.001, point(30, 0.0016)), rate=800)
    assert (option.devices, option.basis, option.highest_basis) == (1, "modelled", "modelled")


def test_an_overload_bounds_the_model():
    over = point(900, None, overloaded=True, achieved_per_s=500)
    assert 400 < only(loaded(0.001, point(30, 0.002), over)).highest_per_s < 500


def test_no_model_overrules_a_miss_at_a_light_load():
    advice = ask([run_on(bench(0.001), bench(0.002, 8), loaded(0.001, point(30, 0.08)))])
    assert not advice.options and "over 33 ms" in advice.nearest.reason


def test_a_miss_near_capacity_does_not_rule_out_more_devices():
    option = only(loaded(0.005, point(195, 0.9)), rate=195)
    assert option.devices in (2, 3) and option.basis == "modelled"


def test_a_later_light_load_does_not_hide_a_miss():
    first = run_on(loaded(0.001, point(200, 0.03), point(205, 0.05)))
    second = run_on(loaded(0.001, point(30, 0.002)), started=LATER)
    assert ask([first, second]).options[0].highest_per_s == 200


def test_a_wait_for_a_batch_can_miss_at_a_lighter_load():
    service = (Service(batch=8, count=500, mean_s=0.002, samples_s=(0.002,) * 256),)
    tested = loaded(0.002, point(2000, 0.01), service=service, max_batch=8, max_wait_s=0.05)
    assert only(tested, rate=2000).max_wait_s == 0.05
    light = only(tested, rate=10)
    assert (light.max_wait_s, light.basis) == (0, "modelled")


def test_other_arrivals_lend_only_their_service_times():
    option = only(bench(0.001), loaded(0.01, point(95, 0.01), arrivals="fixed"), rate=95)
    assert option.devices > 1 and (option.basis, option.transfers) == ("modelled", "included")


@pytest.mark.parametrize(
    ("fields", "transfers"),
    [
        ({}, "not included"),
        ({"ran": Ran(copies=True)}, "included"),
        ({"device": "cpu"}, "none needed"),
    ],
)
def test_it_says_whether_transfers_are_in_the_model(fields, transfers):
    assert only(bench(0.001, **fields)).transfers == transfers


def test_a_weak_tail_is_said_and_every_round_counts():
    assert not only(bench(0.001)).cautions
    assert "tail is unknown" in only(bench(0.001, rounds=())).cautions[0]
    rounds = tuple(Round(count=9, median_s=s, samples_s=(s,) * 9) for s in (0.001, 0.001, 0.02))
    option = only(bench(0.001, rounds=rounds), rate=0.01)
    assert option.p99_s == pytest.approx(0.02) and "this has 27" in option.cautions[0]


def test_watts_include_idle_time():
    # Busy for 30% of the time at 200 W, and idle for the rest at 50 W.
    power = only(bench(0.01, watts=200, idle=50), p99_s=0.1).power
    assert (power.watts, power.scope, power.covers) == (pytest.approx(95), "device", "the card")
    assert "idle power" in only(bench(0.01, watts=200)).power.reason
    assert "no power sensor" in only(bench(0.01)).power.reason


def test_a_load_tests_watts_are_interpolated_and_never_carried_beyond_it():
    tested = loaded(0.001, point(100, 0.002, watts=60), point(300, 0.003, watts=100))
    below, within, above = (only(tested, rate=rate).power for rate in (50, 200, 600))
    assert (below.watts, below.basis) == (55, "modelled")
    assert (within.watts, within.basis) == (80, "measured")
    assert above.watts is None and "100 to 300 a second" in above.reason


def test_a_reading_of_whole_machines_is_said():
    npu = run_on(bench(0.01, watts=20, idle=5, scope="package", **ON_NPU), host="edge")
    advice = ask([gpu_run(), npu], 100)
    assert "machines with one device each" in advice.options[0].cautions[0]


def test_a_null_figure_ranks_last_and_never_wins():
    unread = run_on(bench(0.0001, device_name="Unread"), host="third")
    advice = ask([unread, npu_run()])
    assert [option.target for option in advice.options] == [NPU, "Unread, torch"]
    assert "no figure" in advice.order
    assert ask([unread], by="energy").winner is None
    assert (ask([unread]).by, ask([unread]).winner) == ("devices", "Unread, torch")


def test_twins_are_one_target_of_typical_speed_and_the_newest_run_counts():
    runs = [
        run_on(bench(s), host=host) for host, s in zip("abc", (0.001, 0.002, 0.009), strict=True)
    ]
    (option,) = ask(runs).options
    assert (option.host, option.twins) == ("b", 3)
    again = run_on(bench(0.004), host="a", started=LATER)
    assert ask([again, *runs]).options[0].host == "a"


def test_other_machines_and_other_prices_are_other_targets():
    runs = [run_on(bench(0.001)), run_on(bench(0.001), hardware="epyc-8c", host="other")]
    assert [o.target for o in ask(runs).options] == [f"{GPU} (epyc-8c)", f"{GPU} (xeon-64c)"]
    prices = (Entry(host="a", price_per_hour=2), Entry(host="b", price_per_hour=1))
    twins = [run_on(bench(0.001), host=host) for host in "ab"]
    assert [o.host for o in ask(twins, costs=replace(COSTS, hardware=prices)).options] == ["b", "a"]


def test_a_failure_hides_an_earlier_figure_and_gives_its_reason():
    wrong = run_on(bench(0.001, status="wrong", reason="error 0.5"), started=LATER)
    advice = ask([run_on(bench(0.001), loaded(0.001, point(30, 0.002))), wrong])
    assert not advice.options and advice.nearest is None
    assert advice.others[0].reason.endswith("wrong: error 0.5")
    (option,) = ask([wrong, run_on(bench(0.002), host="twin")]).options
    assert option.host == "twin" and "wrong: error 0.5" in option.cautions[0]


def test_soaks_and_training_steps_are_not_used():
    others = bench(0.001, kind="soak"), bench(0.001, params={"size": 640, "step": "train"})
    assert only(bench(0.01), *others).highest_per_s < 100
    with pytest.raises(UserError, match="only soaks or training steps"):
        only(*others)


def test_variants_are_named_and_keep_their_labels():
    ran = Ran(emulated=True, unchecked=True, decomposed=("attention",))
    graph = bench(0.001, options={"mode": "graph"}, ran=ran)
    option = only(bench(0.005), graph)
    assert option.options == {"mode": "graph"}
    assert option.labels == ("emulated", "decomposed", "unchecked")
    runs = [run_on(bench(0.01 / n, device="cpu"), settings=Settings(threads=n)) for n in (4, 1)]
    assert ask(runs).options[0].options == {"threads": "4"}


def test_several_sizes_must_be_chosen_from():
    results = bench(0.001, size=320), bench(0.002, 8, size=320, label="small"), bench(0.02)
    with pytest.raises(UserError, match=r"(?s)yolo\(size=320\), yolo\(size=640\).*-p size=320"):
        only(*results)
    for chosen in ({"params": {"SIZE": ("320",)}}, {"workload": "small"}):
        assert only(*results, rate=2000, **chosen).max_batch == 8
    assert only(*results, params={"size": ("320",), "batch": ("1",)}).max_batch == 1
    assert ask([run_on(*results)], workload="yolo(size=640)/fp16").work == "yolo(size=640)"


def test_a_models_whole_shape_may_differ_in_its_batch():
    shapes = [{"batch": n, "x": f"{n}x3x64x64"} for n in (1, 8)]
    results = [bench(0.001, p["batch"], workload="net.onnx", params=p) for p in shapes]
    assert only(*results, workload="models/net.onnx", rate=2000).max_batch == 8


def test_two_versions_of_a_workload_are_refused():
    runs = [run_on(bench(0.001, fingerprint=mark), host=mark) for mark in ("aa", "bb")]
    with pytest.raises(UserError, match="not the same work"):
        ask(runs)


@pytest.mark.parametrize(
    ("need", "message"),
    [
        ({"workload": "yollo"}, "Did you mean 'yolo'"),
        ({"params": {"sise": ("640",)}}, "Did you mean 'size'"),
        ({"params": {"size": ("96",)}}, "Choose from: 640"),
        ({"rate": math.inf}, "rate cannot be"),
        ({"max_watts": math.nan}, "watts cannot be"),
    ],
)
def test_bad_needs_are_refused(need, message):
    with pytest.raises(UserError, match=message):
        ask(both(), **need)


@pytest.mark.parametrize(("paced", "as_if"), [((0.006, 0.006, 0.1), 0.006), ((0.003,) * 3, 0.004)])
def test_what_rests_usually_add_to_a_call_is_in_the_model(paced, as_if):
    plain = bench(0.004)
    rounds = tuple(replace(each, paced_s=s) for each, s in zip(plain.rounds, paced, strict=True))
    option = only(replace(plain, rounds=rounds))
    assert option.highest_per_s == pytest.approx(only(bench(as_if)).highest_per_s)
    assert ("2 ms that rests added" in option.evidence) == (as_if > 0.004)

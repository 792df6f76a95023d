"""The highest rate of each target, the range of a modelled one, and the settings of `tune`."""

import pytest
from msgspec.structs import replace

from flopwatt.analysis.queueing.rates import rate_range
from flopwatt.features.advise.choice import advise
from flopwatt.features.advise.records import Need
from flopwatt.features.advise.view import PricedAdvice, advice_json
from flopwatt.schema.costs import Costs
from flopwatt.schema.errors import UserError
from flopwatt.schema.load import Load, Service
from flopwatt.schema.run import Settings
from flopwatt.schema.tune import Setting, Trial
from support.advice import COSTS, GPU, NPU, ON_NPU, bench, gpu_run, loaded, npu_run, point, run_on

ON_CPU = {"backend": "openvino", "device": "cpu", "device_name": "Some CPU"}


def ask(*runs, costs=None, **need):
    return advise(runs, Need(workload="yolo", **need), costs)


def only(*results, **need):
    (option,) = ask(run_on(*results), **need).options
    return option


def answer(advice, costs=None):
    return advice_json(PricedAdvice(advice, costs or Costs()))["answer"]


def tuned(seconds, *points, batch=1, instances=2, finalist=True, excluded=None, **fields):
    plain = bench(seconds, batch, **ON_CPU, **fields)
    where = {name: getattr(plain, name) for name in ("backend", "device", "precision", "case")}
    setting = Setting(**where, threads=1, batch=batch, instances=instances)
    service = (Service(batch=batch, count=999, mean_s=seconds, samples_s=(seconds,) * 256),)
    return replace(
        plain,
        kind="tune",
        options={"threads": "1", "instances": str(instances)},
        tune=Trial(setting=setting, finalist=finalist, excluded=excluded),
        load=Load(points=points, max_batch=batch, service=service) if points else None,
    )


def test_with_no_limits_a_target_gives_its_fullest_batches():
    advice = ask(npu_run(), gpu_run())
    assert (advice.by, advice.winner) == ("rate", GPU)
    found = [(o.max_batch, o.precision, round(o.highest_per_s), o.p99_s) for o in advice.options]
    assert found == [(64, "fp16", 16_000, None), (1, "int8", 125, None)]
    assert "serves 10,240 to 16,000 a second (modelled" in answer(advice)


def test_an_overload_measures_the_rate_with_no_limits():
    option = only(loaded(0.001, point(900, None, overloaded=True, achieved_per_s=500)))
    assert (option.highest_per_s, option.highest_basis) == (500, "measured")
    assert option.highest_range_per_s is option.cautious is None


def test_the_highest_rate_within_a_p99_is_the_one_that_devices_are_counted_by():
    counted = only(bench(0.01), p99_s=0.05, rate_per_s=1000)
    alone = only(bench(0.01), p99_s=0.05)
    assert alone.highest_per_s == alone.rate_per_device == counted.highest_per_s
    assert alone.devices == 1 and alone.p99_s <= 0.05


def test_a_rate_needs_a_p99():
    with pytest.raises(UserError, match="needs a limit"):
        only(bench(0.01), rate_per_s=5)


@pytest.mark.parametrize("error", [0.87, 1.0, 1.13, 1.36, 1.55])
def test_the_range_holds_for_each_error_of_the_recorded_trials(error):
    low, high = rate_range(100 * error)
    assert low <= 100 <= high


def test_a_load_test_narrows_the_range_from_both_sides():
    option = only(loaded(0.001, point(100, 0.004), point(140, 0.03)), p99_s=0.02)
    low, high = option.highest_range_per_s
    assert 100 == low < option.highest_per_s <= high <= 140


def test_a_modelled_rate_does_not_outrank_a_measured_one_within_its_error():
    tested = run_on(loaded(0.01, point(60, 0.04), point(62, 0.09)))
    advice = ask(tested, run_on(bench(0.008, **ON_NPU), host="edge"), p99_s=0.05)
    assert [option.target for option in advice.options] == [GPU, NPU]
    assert advice.options[1].highest_per_s > advice.options[0].highest_per_s == 60


def test_a_modelled_count_and_bill_come_with_their_cautious_end():
    advice = ask(run_on(bench(0.01)), rate_per_s=100, p99_s=0.05, costs=COSTS)
    (option,) = advice.options
    assert (option.devices, option.cautious.devices) == (2, 3)
    assert option.cautious.bill.cost_per_million.value == pytest.approx(3 * 3.0 * 1e6 / 100 / 3600)
    assert answer(advice, COSTS).endswith("allow for 3, at 25.0 USD a million.")


def test_a_count_that_a_load_test_backs_has_no_cautious_end():
    option = only(loaded(0.01, point(50, 0.03)), rate_per_s=100, p99_s=0.05)
    assert (option.devices, option.basis, option.cautious) == (2, "measured", None)


def test_it_is_said_where_the_cautious_end_breaks_a_limit_or_the_order():
    tested = run_on(loaded(0.01, point(50, 0.04, 60), point(51, 0.09, 60)))
    modelled = run_on(bench(0.01, watts=60, idle=50, **ON_NPU), host="edge")
    advice = ask(tested, modelled, rate_per_s=100, p99_s=0.05, max_watts=125)
    assert advice.winner == NPU
    assert "If it takes 3 devices, they draw over 125 W." in advice.options[0].cautions
    assert f"At the low end of each range, {GPU} ranks before {NPU}." in advice.notes


def test_instances_are_separate_queues_on_one_device():
    one, two = (only(tuned(0.01, instances=n, watts=50, idle=10), p99_s=0.05) for n in (1, 2))
    assert two.highest_per_s == pytest.approx(2 * one.highest_per_s)
    assert (two.p99_s, two.utilisation) == pytest.approx((one.p99_s, one.utilisation))
    assert (two.devices, two.instances, two.tuned) == (1, 2, True)


def test_a_confirmed_setting_is_a_load_test_and_the_answer_names_it():
    plain = run_on(bench(0.008, **ON_CPU), settings=Settings(threads=2))
    search = run_on(
        tuned(0.02, point(300, 0.06), batch=4), id="later", settings=Settings(threads=2)
    )
    advice = ask(plain, search, rate_per_s=300, p99_s=0.1)
    (option,) = advice.options
    assert (option.devices, option.basis, option.p99_s) == (1, "measured", 0.06)
    assert "at a batch of up to 4 with instances=2 and threads=1 (measured" in answer(advice)
    assert not any("were not used" in note for note in advice.notes)
    assert ask(plain, search, p99_s=0.1).options[0].highest_range_per_s[0] == 300


@pytest.mark.parametrize(
    ("trial", "reason"),
    [({"finalist": False}, "only rough trials"), ({"excluded": "cosine 0.5"}, "cosine 0.5")],
)
def test_rough_trials_and_excluded_settings_never_decide(trial, reason):
    lucky = tuned(0.001, instances=1, **trial)
    assert round(only(lucky, tuned(0.01)).highest_per_s) == 200
    advice = ask(run_on(lucky))
    assert not advice.options and reason in advice.others[0].reason


def test_a_swept_thread_count_is_the_same_variant_as_that_count_alone():
    sweep = run_on(*(bench(0.02 / n, options={"threads": str(n)}, **ON_CPU) for n in (1, 2)))
    test = replace(loaded(0.01, point(50, 0.03)), **ON_CPU)
    alone = run_on(test, id="later", settings=Settings(threads=2))
    advice = ask(sweep, alone, p99_s=0.05, rate_per_s=50)
    assert "with threads=2 (measured)" in answer(advice)


def test_a_cards_swept_count_is_the_same_variant_as_that_count_alone():
    sweep = run_on(bench(0.01, options={"threads": "2"}), bench(0.05, options={"threads": "1"}))
    missed = loaded(0.01, point(20, 0.03), point(20.5, 0.09))
    alone = run_on(missed, id="later", settings=Settings(threads=2))
    (option,) = ask(sweep, alone, p99_s=0.05).options
    assert (option.highest_per_s, option.options) == (20, {"threads": "2"})


def test_a_later_load_test_corrects_a_setting_of_one_instance():
    missed = replace(loaded(0.01, point(20, 0.03), point(20.5, 0.09)), **ON_CPU)
    later = run_on(missed, id="later", settings=Settings(threads=1))
    (option,) = ask(run_on(tuned(0.01, instances=1)), later, p99_s=0.05).options
    assert (option.highest_per_s, option.highest_basis) == (20, "measured")


def test_a_load_test_that_a_setting_missed_bounds_the_model():
    plain = run_on(bench(0.01, **ON_CPU), settings=Settings(threads=1))
    missed = tuned(0.01, point(30, 0.09), instances=1, excluded="p99 was 90 ms")
    assert ask(plain, p99_s=0.05).options[0].highest_per_s > 50
    options = ask(plain, run_on(missed, id="later"), p99_s=0.05).options
    assert all(option.highest_range_per_s[1] <= 30 for option in options)


@pytest.mark.parametrize(("status", "kept"), [("timeout", 1), ("wrong", 0)])
def test_only_a_wrong_trial_cancels_a_run(status, kept):
    plain = run_on(bench(0.01, **ON_CPU), settings=Settings(threads=1))
    failed = replace(tuned(0.01, instances=1), status=status, reason="why", latency_s=None)
    assert len(ask(plain, run_on(failed, id="later")).options) == kept


@pytest.mark.parametrize("value", ["4", "many"])
def test_a_backends_own_option_named_instances_multiplies_no_rate(value):
    option = only(bench(0.01, options={"instances": value}))
    assert (round(option.highest_per_s), option.instances) == (100, 1)


def test_with_no_rate_it_is_said_what_a_ranking_by_energy_overlooks():
    option = only(bench(0.01, watts=60, idle=10), bench(0.01, 8), by="energy")
    assert option.max_batch == 1
    assert any("a batch of up to 8, which may be better" in each for each in option.cautions)
    wide = bench(0.01, watts=200, idle=90, precision="fp32")
    wide = replace(wide, energy=replace(wide.energy, scope="system"))
    option = only(bench(0.01, watts=60, idle=10), wide, by="energy")
    assert any("differ in scope (device, system)" in each for each in option.cautions)


def test_a_load_test_with_batches_corrects_the_model_of_those_batches():
    service = (Service(batch=8, count=999, mean_s=0.01, samples_s=(0.01,) * 256),)
    test = loaded(0.01, point(200, 0.03), point(205, 0.09), max_batch=8, service=service)
    assert test.options == {"max_batch": "8"}
    runs = [run_on(bench(0.01, 8)), run_on(test, id="later")]
    # A failure with other batches says nothing of these.
    failed = replace(test, options={"max_batch": "64"}, status="timeout", reason="why", load=None)
    for given in (runs, [*runs, run_on(failed, id="latest")]):
        (option,) = ask(*given, p99_s=0.05).options
        assert (option.highest_per_s, option.highest_basis) == (200, "measured")


def test_an_untested_batch_limit_is_not_counted_on_above_a_miss_with_a_higher_one():
    times = {1: 0.001, 4: 0.002}
    service = tuple(
        Service(batch=batch, count=999, mean_s=s, samples_s=(s,) * 256)
        for batch, s in times.items()
    )
    test = loaded(0.001, point(300, 0.004), point(305, 0.09), max_batch=4, service=service)
    option = only(test, p99_s=0.05)
    assert (option.max_batch, option.highest_per_s, option.highest_basis) == (4, 300, "measured")

"""Verdicts, ratios and pooled intervals. `make bench ARGS=ranking-rates` has the precise rates."""

import math
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace
from scipy.stats import studentized_range

from flopwatt.analysis.ranking import (
    Rank,
    among_pairs,
    by_case,
    case_rankings,
    ranked,
    relative,
)
from flopwatt.analysis.ratios import _MISSES
from flopwatt.analysis.stats import median_with_bounds, t_quantile
from flopwatt.analysis.summary import summarize
from flopwatt.analysis.undecided import undecided
from flopwatt.schema.metric import Metric
from flopwatt.schema.result import Energy, Ran, VsBest
from flopwatt.schema.run import Selection, Settings
from support.rankings import SOURCES, drift, error_rates, gaps_called, result
from support.records import bare, run_of

CALM = (1.0, 1.02, 0.98)


def scaled(factor, times=CALM):
    return [factor * time for time in times]


def verdicts(*results, **settings):
    (ranking,) = case_rankings(run_of(*results, settings=Settings(**settings)))
    return {s.result.backend: s.verdict for s in ranking.standings}


def width(figure):
    return math.log(figure.high / figure.low)


def test_with_one_round_the_lead_is_that_of_the_medians_shown():
    lower = result([35.7], "torch", [0], [36.5])
    higher = result([36.0], "jax", [0], [36.1])
    (ranking,) = case_rankings(run_of(higher, lower))
    assert ranking.best.backend == "torch"
    assert ranking.runner_up.ratio == pytest.approx(36.0 / 35.7)


def test_the_ratio_comes_from_turns_and_loses_the_noise_that_they_share():
    shared = (1, 3, 2)
    a = result(shared, "a", groups=(0, 1, 2))
    b = result(scaled(1.4, shared), "b", groups=(0, 1, 2), turns=(1.5, 4.53, 2.98))
    slower, best, failed = ranked(run_of(b, a, bare("c", "crashed"))).results
    assert best.vs_best == VsBest(ratio=1, low=1, high=1)
    # The interval reaches to the ratio of the medians.
    assert slower.vs_best.low == pytest.approx(1.4)
    assert slower.vs_best.ratio < slower.vs_best.high < 1.55
    assert slower.vs_best.ratio == pytest.approx(1.5, rel=1e-3)
    assert failed.vs_best is None
    assert verdicts(a, b) == {"a": Rank.FASTEST, "b": Rank.SLOWER}


def test_only_a_tie_with_the_best_needs_more_rounds():
    a, b, c = result(CALM, "a"), result(scaled(1.01, CALM[::-1]), "b"), result(scaled(2), "c")
    assert verdicts(a, b, c) == {"a": Rank.TIED, "b": Rank.TIED, "c": Rank.SLOWER}
    assert undecided(run_of(c, b, a, result(CALM, case="alone"))) == [b, a]
    assert undecided(run_of(a, c)) == []
    close = [result((1, 1.001, 1), "a"), result((1.001, 1, 1), "b")]
    assert undecided(run_of(*close)) == []


def test_one_round_or_no_rival_is_unranked():
    once = [result([1], "a"), result([9], "b")]
    assert set(verdicts(*once).values()) == {Rank.UNRANKED}
    assert [r.vs_best for r in ranked(run_of(*once)).results] == [
        VsBest(ratio=1),
        VsBest(ratio=pytest.approx(9)),
    ]
    assert undecided(run_of(*once)) == once
    assert ranked(run_of(result(CALM, vs_best=VsBest(ratio=2)))).results[0].vs_best is None


@pytest.mark.parametrize("groups", [None, range(9)])
def test_a_drift_after_a_loser_has_stopped_does_not_make_it_win(groups):
    times = [*CALM, 3, 3, 3, 3, 3, 3]
    loser = result(scaled(1.5), "loser", groups)
    (ranking,) = case_rankings(run_of(loser, result(times, "a", groups)))
    assert ranking.best.backend == "a"
    assert (ranking.runner_up.ratio, ranking.runner_up.rounds) == (pytest.approx(1.5), 3)


def test_a_late_round_apart_is_set_against_the_nearest_in_time():
    def at(minutes, each):
        start = datetime(2026, 1, 1, tzinfo=UTC)
        times = (start + timedelta(minutes=minute) for minute in minutes)
        return replace(
            each, rounds=tuple(map(lambda r, t: replace(r, started=t), each.rounds, times))
        )

    a, b = at(range(6), result([1, 1, 1, 1, 1, 5], "a")), at((0, 1, 2, 5), result([2, 2, 2, 10]))
    assert case_rankings(run_of(a, b))[0].runner_up.ratio == pytest.approx(2)


def test_no_verdict_goes_against_the_medians_of_the_same_rounds():
    a = result(scaled(1.1), "a", range(3), turns=CALM)
    b = result(CALM, "b", range(3), turns=scaled(2))
    assert set(verdicts(a, b).values()) == {Rank.TIED}


def test_stalled_turns_do_not_make_a_ratio_that_the_medians_lack():
    """As under load, where some turns hold a single call, which waited for a core."""
    stalled = result(scaled(2), "a", range(3), turns=(80, 30, 2))
    (ranking,) = case_rankings(run_of(stalled, result(CALM, "b", range(3))))
    found = ranking.runner_up
    assert found.verdict == Rank.SLOWER
    assert found.low <= 2 <= found.ratio <= 2.5


def test_one_stalled_round_widens_a_ratio_and_hardly_moves_it():
    (ranking,) = case_rankings(run_of(result((1.1, 300, 1.1), "a"), result((1, 1, 1), "b")))
    found = ranking.runner_up
    assert (found.verdict, found.ratio) == (Rank.TIED, pytest.approx(1.1 * 1.25))
    assert found.ratio * (1 + found.margin) == pytest.approx(found.high)


@pytest.mark.parametrize("other", [{"options": {"cache": "cold"}}, {"fingerprint": "other"}])
def test_other_work_under_one_name_is_ranked_apart(other):
    a, b = result(CALM, "a"), result(scaled(2), "b")
    c, d = result(scaled(9), "a", **other), result(scaled(3), "b", **other)
    run = run_of(a, c, b, d)
    assert [r.vs_best.ratio for r in ranked(run).results] == pytest.approx([1, 3, 2, 1])
    assert by_case(run.results) == [[a, b], [c, d]]
    assert undecided(run_of(a, replace(a, **other))) == []


@pytest.mark.parametrize(
    "ran", [Ran(emulated=True), Ran(threads=1)], ids=["emulated", "other threads"]
)
def test_the_same_work_done_another_way_is_a_rival(ran):
    assert verdicts(result(CALM, "a", ran=ran), result(scaled(2), "b"))["a"] == Rank.FASTEST


def test_a_case_may_mix_turns_and_rounds_apart():
    cpus = [result(scaled(n), str(n), range(3)) for n in (2, 3)]
    (ranking,) = case_rankings(run_of(*cpus, result(CALM, "card", device="cuda:0")))
    assert ranking.sure
    assert [s.ratio for s in ranking.standings] == pytest.approx([1, 2, 3])


def test_a_budget_widens_the_interval():
    def margin(**settings):
        run = run_of(
            result(CALM, "a"), result(scaled(2, CALM[::-1])), settings=Settings(**settings)
        )
        return case_rankings(run)[0].runner_up.margin

    assert margin(rounds=3, budget_s=30) > 1.5 * margin(rounds=3)


def metered(backend, joules, scope, **fields):
    rounds = tuple(
        replace(
            each,
            calls_per_s=1 / each.median_s,
            device_time_s=each.median_s,
            energy=Energy(
                joules_per_call=joules * each.median_s, watts=1, source=scope, scope=scope
            ),
        )
        for each in result(CALM).rounds
    )
    return summarize(bare(backend, rounds=rounds, **fields))


def test_energy_is_ranked_within_a_scope():
    run = run_of(metered("a", 4, "package"), metered("b", 2, "package"), metered("c", 1, "device"))
    found = [(r.scope, r.best.backend, r.sure) for r in case_rankings(run, Metric.ENERGY)]
    assert found == [("package", "b", True), ("device", "c", False)]


def test_every_figure_shares_its_noise_with_its_own_hardware():
    cpus = [metered("cpu", 1, "package", case=str(n)) for n in range(10)]
    card = metered("card", 1, "package", device="cuda:0")
    run = ranked(run_of(*cpus, card))
    assert ranked(run) == run
    pooled, *_, alone = run.results
    for figure in ("latency_s", "device_time_s", "energy"):
        own = width(getattr(card, figure))
        assert width(getattr(pooled, figure)) == pytest.approx(own * 2.086 / 4.303, rel=1e-3)
        assert width(getattr(alone, figure)) == pytest.approx(own)
    assert pooled.throughput.calls_per_s_low > card.throughput.calls_per_s_low


def test_a_target_seen_in_one_case_is_not_taken_to_be_as_calm_as_the_rest():
    first, *_ = ranked(run_of(*(result(CALM, str(n)) for n in range(5)))).results
    bounds = first.latency_s.low, first.latency_s.high
    assert bounds == pytest.approx(median_with_bounds(CALM)[1:])


def test_a_noisy_result_neither_borrows_calm_nor_spoils_it():
    wild = (1, 2, 0.5)
    calm = [result(CALM, "calm", case=str(n)) for n in range(10)]
    first, *_, noisy = ranked(run_of(*calm, result(wild))).results
    assert (noisy.latency_s.low, noisy.latency_s.high) == pytest.approx(
        median_with_bounds(wild)[1:]
    )
    assert first.latency_s == ranked(run_of(*calm)).results[0].latency_s


def variant(factor, backend="torch", **params):
    return result(scaled(factor), backend, case=f"gemm({params})", params=params)


def test_relative_compares_results_that_differ_in_one_parameter():
    run = run_of(
        variant(1, n=1, impl="mine"),
        variant(2, n=1, impl="lib"),
        variant(6, n=1, impl="slow"),
        variant(2, n=1, impl="same"),
        variant(1, n=2, impl="mine"),
        variant(9, "jax", n=1, impl="mine"),
    )
    found = [(s.verdict, round(s.ratio, 9)) for s in relative(run, "impl", "lib")]
    assert found == [(Rank.REFERENCE, 1), (Rank.FASTER, 0.5), (Rank.SLOWER, 3), (Rank.TIED, 1)]
    assert len(relative(run, "n", "2")) == 2
    assert relative(run, "impl", "absent") == relative(run, "absent", "1") == []
    waiting = undecided(replace(run, settings=Settings(relative_to="impl=lib")))
    assert [r.params["impl"] for r in waiting if r.backend == "torch"] == ["lib", "same"]


@pytest.mark.parametrize(
    ("shown", "value", "found"),
    [("mine", "lib", 2), ("mine", "default", 2), ("mine", "lbi", 0), (True, "false", 2)],
)
def test_the_reference_may_be_the_default_that_an_id_leaves_out(shown, value, found):
    settings = Settings(selection=Selection(params={"impl": ("lib", "mine")}))
    run = run_of(variant(1), variant(2, impl=shown), settings=settings)
    assert [s.against for s in relative(run, "impl", value)] == [run.results[0]] * found


@pytest.mark.parametrize(("targets", "degrees"), [(2, 4), (3, 200), (5, 8), (5, 200), (12, 200)])
def test_no_interval_is_narrower_than_tukeys(targets, degrees):
    ours = -t_quantile(_MISSES / 2 / among_pairs(targets - 1), degrees)
    assert ours >= studentized_range.ppf(0.95, targets, degrees) / math.sqrt(2)


def test_three_rounds_call_the_recorded_gaps():
    assert gaps_called(3)[0] >= 0.55


@pytest.mark.parametrize("source", SOURCES)
def test_equal_targets_are_seldom_ranked_apart(source):
    plans = [(1, 5, 200, False), (5, 2, 80, True)]
    found = [error_rates(source, *plan, in_turns=turns) for *plan, turns in plans]
    assert sum(rates["apart"] for rates in found) / 2 <= 0.05
    assert sum(rates["ratios"] for rates in found) / 2 >= 0.93
    assert sum(rates["own"] for rates in found) / 2 >= 0.93


def test_repeated_looks_keep_the_error_rate():
    assert error_rates(drift, 5, 2, 60, rounds=10, budget=True)["apart"] <= 0.05

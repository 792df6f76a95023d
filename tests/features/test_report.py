from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from flopwatt.features.report import comparisons, curves, history, roofline
from flopwatt.features.report.answer import answers
from flopwatt.features.report.runs import ReportRuns
from flopwatt.schema.result import Energy, Ran, Throughput, Work
from flopwatt.schema.run import Machine
from support.metered import metered
from support.records import bare, run_of, timed
from support.roofs import COPY, DECODE, LARGE, SMALL, TRIAD, did, placed


def on(day, *results, **fields):
    return run_of(*results, id=f"day{day}", started=datetime(2026, 12, day, tzinfo=UTC), **fields)


def places(*runs):
    """Of each ranking on each card."""
    view = ReportRuns(runs)
    return [
        [(view.names[place.target], place.figure, place.verdict) for place in ranking.places]
        for card in answers(view)
        for ranking in card.rankings
    ]


def test_the_fastest_need_not_be_the_most_efficient():
    run = run_of(metered("torch", 0.002, watts=400), metered("jax", 0.004, watts=50))
    assert places(run) == [
        [("torch:cpu", "2.00 ms", "fastest"), ("jax:cpu", "4.00 ms", "2.00× slower")],
        [("jax:cpu", "200 mJ", "most efficient"), ("torch:cpu", "800 mJ", "4.00× the energy")],
    ]


@pytest.mark.parametrize(("spread", "rank"), [(0.2, "tied"), (None, "unranked")])
def test_a_lead_that_the_rounds_cannot_show_is_not_claimed(spread, rank):
    [card] = answers(ReportRuns([run_of(timed("torch", 0.005, spread), timed("jax", 0.006))]))
    [ranking] = card.rankings
    assert [place.rank for place in ranking.places] == [rank, rank]
    assert ("A single round" in ranking.basis) == (spread is None)


@pytest.mark.parametrize("unlike", [{"fingerprint": "other"}, {"options": {"cache": "cold"}}])
def test_unlike_work_is_never_ranked_or_charted_together(unlike):
    run = run_of(timed("torch", 0.001, **unlike), timed("jax", 0.005))
    assert list(map(len, places(run))) == [1, 1]
    titles = {chart.title for chart in comparisons.latency(ReportRuns([run])).charts}
    assert len(titles) == 2
    assert {card.title for card in answers(ReportRuns([run]))} == titles


def test_energy_scopes_are_ranked_apart():
    view = ReportRuns([run_of(metered("torch", watts=10), metered("jax", scope="system"))])
    [card] = answers(view)
    assert [(ranking.heading, len(ranking.places)) for ranking in card.rankings[1:]] == [
        ("Most efficient, device energy", 1),
        ("Most efficient, system energy", 1),
    ]
    assert "ranked apart" in card.notes[0]
    assert [len(chart.series) for chart in comparisons.efficiency(view).charts] == [1, 1]


def test_a_sensor_that_leaves_out_the_device_is_neither_ranked_nor_charted():
    idle_card = Energy(joules_per_call=0.001, source="nvml", scope="device")
    view = ReportRuns([run_of(replace(metered(scope="package"), other_energy=(idle_card,)))])
    [card] = answers(view)
    assert [ranking.heading for ranking in card.rankings[1:]] == ["Most efficient, package energy"]
    assert len(comparisons.efficiency(view).charts) == 1


def test_emulated_and_unchecked_results_are_marked():
    run = run_of(timed("torch", 0.001, ran=Ran(emulated=True)), timed("jax", relative_error=None))
    [card] = answers(ReportRuns([run]))
    assert [place.caveats for place in card.rankings[0].places] == ["emulated", "unchecked"]


def test_the_latest_result_of_each_hardware_counts_even_if_it_failed():
    other = Machine(host="b", hardware="xeon")
    runs = [
        on(3, bare("torch", "wrong")),
        on(1, timed("torch", 0.001)),
        on(2, timed("torch", 0.009), machine=other),
    ]
    [[(name, *_)]] = places(*runs)
    assert name == "torch:cpu on xeon"


def test_intervals_follow_the_figure_into_its_unit():
    result = metered(median=0.002, size=1000, watts=100)
    view = ReportRuns([run_of(result)])
    [rate], [per_joule] = comparisons.throughput(view).charts, comparisons.efficiency(view).charts
    assert (rate.unit, rate.series[0].y) == ("TFLOP/s", [1.0])
    assert rate.series[0].low[0] == pytest.approx(result.throughput.calls_per_s_low / 500, 1e-4)
    assert (per_joule.unit, per_joule.series[0].y) == ("GFLOP/J", [10.0])
    assert per_joule.series[0].low[0] == pytest.approx(2 / result.energy.high, 1e-4)


def test_parameters_that_grow_together_are_one_sweep():
    [chart] = curves.scaling(ReportRuns([run_of(metered(size=512), metered(size=64))])).charts
    assert (chart.x_title, chart.series[0].x) == ("m = n", [64, 512])


def test_history_names_only_the_backend_whose_software_changed():
    runs = [
        on(day, timed("torch"), timed("jax"), software={"torch": version, "jax": "1"})
        for day, version in enumerate(["2.9", "2.9", "2.10"], 1)
    ]
    torch, jax = history.history(ReportRuns(runs)).charts[0].series
    assert ["→" in hint for hint in (*torch.hints, *jax.hints)] == [0, 0, 1, 0, 0, 0]
    assert "torch 2.9 → 2.10" in torch.hints[2]


@pytest.mark.parametrize(
    "build", [curves.scaling, curves.distributions, curves.traces, history.history]
)
def test_the_fastest_line_comes_first_so_that_a_crowded_chart_keeps_it(build):
    results = [metered(b, t, size=s) for b, t in (("jax", 2), ("torch", 1)) for s in (64, 96)]
    chart = build(ReportRuns([on(1, *results), on(2, *results)])).charts[0]
    assert [line.target for line in chart.series] == [1, 0]


@pytest.mark.parametrize(
    ("work", "unit", "figure"),
    [
        (Work(flops=0, bytes=2 * 10**7), "GB/s", 2),
        (Work(flops=3 * 10**7, bytes=10**7), "GFLOP/s", 3),
        (Work(flops=10**7, bytes=10**7, items=4, unit="tokens"), "tokens/s", 400),
    ],
)
def test_throughput_is_charted_in_the_unit_of_the_work(work, unit, figure):
    rate = Throughput(
        flops_per_s=100 * work.flops or None,
        bytes_per_s=100 * work.bytes,
        items_per_s=100 * work.items,
    )
    sweep = [timed(case=f"c{n}", params={"n": n}, work=work, throughput=rate) for n in (64, 128)]
    view = ReportRuns([run_of(*sweep)])
    for section in (comparisons.throughput, curves.scaling):
        assert {(c.unit, c.series[0].y[0]) for c in section(view).charts} == {(unit, figure)}


def test_a_chart_carries_the_name_from_a_shape_list():
    [chart] = comparisons.latency(ReportRuns([run_of(timed(label="mlp down"))])).charts
    assert chart.title.endswith(" [mlp down]")


def test_unlike_cards_in_one_slot_are_two_targets():
    runs = [
        on(1, timed(median=0.001, device="cuda:0", device_name="H100")),
        on(2, timed(median=0.009, device="cuda:0", device_name="T4")),
    ]
    [[first, second]] = places(*runs)
    assert first == ("torch:cuda:0 (device=H100)", "1.00 ms", "fastest")
    assert second == ("torch:cuda:0 (device=T4)", "9.00 ms", "9.00× slower")
    assert not history.history(ReportRuns(runs)).charts


def test_the_roofline_table_tells_cold_caches_from_warm():
    cold = did("gemm large", 10**10, 5 * 10**7, 0.2, options={"cache": "cold"})
    run = run_of(*placed(COPY, TRIAD, SMALL, DECODE, LARGE, cold))
    table = roofline.roofline(ReportRuns([run])).tables[0]
    assert [row.cells[0] for row in table.rows[-2:]] == ["gemm large", "gemm large, cold caches"]

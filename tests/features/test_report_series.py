"""What the report merges, keeps apart and leaves out."""

from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from flopwatt.features.report import comparisons, curves, fleet, tables
from flopwatt.features.report.answer import Choice, answers, cards
from flopwatt.features.report.load import load
from flopwatt.features.report.runs import ReportRuns
from flopwatt.schema.cautions import Caution
from flopwatt.schema.result import Energy
from flopwatt.schema.run import Machine
from support.loads import load_of, loaded, point
from support.metered import metered
from support.records import bare, run_of, timed


def made(hour, *results, host="a", hardware="epyc", **tags):
    return run_of(
        *results,
        id=f"run{hour}",
        started=datetime(2026, 12, 1, tzinfo=UTC) + timedelta(hours=hour),
        machine=Machine(host=host, hardware=hardware),
        tags=tags,
    )


def nodes(*medians):
    """A fleet whose nodes finish in this order."""
    return [
        made(i / 60, timed(median=median), host=f"n{i}", node=f"n{i}")
        for i, median in enumerate(medians)
    ]


def bars(view):
    (chart,) = comparisons.latency(view).charts
    return [(bar.machine, bar.branch, bar.y[0]) for bar in chart.series]


def by_time(view, **choice):
    (card,) = answers(view, Choice(**choice))
    return card.rankings[0]


def fastest(view, **choice):
    return by_time(view, **choice).places[0]


def test_the_newer_of_two_like_hosts_does_not_hide_the_older():
    older, newer = metered(median=0.002, fingerprint=None), metered(median=0.003, fingerprint=None)
    unmetered = replace(newer, energy=Energy(reason="no power sensor"))
    view = ReportRuns([made(0, older), made(30, unmetered, host="b")])
    assert bars(view) == [("a", "no branch", 2), ("b", "no branch", 3)]
    (card,) = answers(view)
    speed, energy = card.rankings
    assert "on a, the better of 2 like machines; b takes 1.50× the time." in speed.basis
    assert (energy.places[0].figure, energy.basis[-5:]) == ("200 mJ", "on a.")
    assert card.notes == ["No energy figure for b torch:cpu: no power sensor."]


def test_a_fleet_is_headed_by_its_median_node_which_is_named():
    ranking = by_time(ReportRuns(nodes(0.0021, 0.002, 0.001, 0.0019, 0.004)))
    assert ranking.places[0].figure == "2.00 ms"
    assert "on n1, the median of 5 like machines; n4 takes 2.00× the time." in ranking.basis


def test_a_large_fleet_is_drawn_as_its_median_and_shares_its_rows():
    runs = nodes(*(0.001 * (1 + i) for i in range(11)))
    absent = bare("jax", "unsupported", reason="no bf16")
    view = ReportRuns(replace(run, results=(*run.results, absent)) for run in runs)
    assert bars(view) == [("median of epyc", "no branch", 6)]
    assert fastest(view, machine="median of epyc").figure == "6.00 ms"
    assert view.machine_names[:2] == ["median of epyc", "n0"]
    assert view.notes()[0].startswith("11 machines are epyc. Charts and cards show their median")
    (row,) = tables.failures(view).tables[1].rows
    assert row.cells[1:] == ("11 machines' jax:cpu", "unsupported", "no bf16")


def test_system_energy_is_ranked_where_it_is_not_the_nearest_source():
    wall = Energy(joules_per_call=0.6, low=0.59, high=0.61, scope="system", flops_per_joule=1e9)
    wall = replace(wall, items_per_joule=1 / 0.6)
    card = replace(metered(watts=50), other_energy=(wall,))
    view = ReportRuns(
        [made(0, card, hardware="gpu"), made(1, metered(watts=200, scope="system"), host="b")]
    )
    *_, system = answers(view)[0].rankings
    first = system.places[0]
    assert (system.heading, first.figure) == ("Most efficient, system energy", "0.600 J")
    assert (first.target.hardware, first.rank) == ("gpu", "fastest")
    assert [len(chart.series) for chart in comparisons.efficiency(view).charts] == [1, 2]


def test_a_test_at_given_rates_leaves_an_earlier_search():
    def search(highest):
        return loaded(load_of(point(highest), target_p99_s=0.03, highest_per_s=highest))

    runs = [made(0, search(150.0)), made(1, search(180.0)), made(2, loaded())]
    content = load(ReportRuns(runs))
    assert [row.cells[:3] for row in content.tables[0].rows] == [
        ("torch:cpu (search, p99 within 30.0 ms)", "30.0 ms", "180/s"),
        ("torch:cpu (at 100/s)", "", ""),
    ]
    assert len(content.charts[0].series) == 2
    assert not any(load(ReportRuns([*runs, made(3, loaded(status="wrong"))])))


def test_a_pull_request_counts_only_when_its_branch_is_chosen():
    view = ReportRuns(
        [
            made(0, timed(median=0.002), branch="main", commit="aaa"),
            made(1, timed(median=0.001), branch="faster", commit="bbb"),
        ]
    )
    main, chosen = by_time(view), by_time(view, branch="faster")
    assert (main.places[0].figure, main.basis[-11:]) == ("2.00 ms", "Commit aaa.")
    assert (chosen.places[0].figure, chosen.basis[-11:]) == ("1.00 ms", "Commit bbb.")
    (chart,) = comparisons.latency(view).charts
    assert [(bar.name, bar.off_main) for bar in chart.series] == [
        ("torch:cpu, branch faster", True),
        ("", False),
    ]
    assert "1 of 2 runs are not of the main branch (faster)" in view.notes()[0]
    rows = tables.runs(view).tables[0].rows
    assert [row.cells[4:6] for row in rows] == [("bbb", "faster"), ("aaa", "main")]


def test_only_the_newest_branches_are_drawn_and_a_note_says_so():
    branches = ["main", *(f"pr{number}" for number in range(8))]
    view = ReportRuns(made(hour, timed(), branch=name) for hour, name in enumerate(branches))
    assert view.branch_names == ["main", "pr7", "pr6", "pr5", "pr4", "pr3"]
    assert {branch for _, branch, _ in bars(view)} == set(view.branch_names)
    assert "the other 3" in view.notes()[1]


def test_a_runner_that_is_renamed_each_night_is_one_machine_and_no_fleet():
    view = ReportRuns(
        made(24 * day, timed(median=0.001 * day), host=f"ci{day}", commit=f"c{day}")
        for day in range(1, 7)
    )
    assert bars(view) == [("6 hosts", "no branch", 6)]
    assert not any(fleet.fleet(view))
    assert len(tables.machines(view).tables) == 1
    renamed, earlier = view.notes()
    assert "count as one machine" in renamed
    assert "5 earlier results" in earlier


def test_repeats_give_their_median_and_keep_their_warnings():
    busy = timed(median=0.009, warnings=(Caution.OTHER_LOAD,))
    view = ReportRuns([made(0, busy), made(1, timed(median=0.002)), made(2, timed(median=0.001))])
    assert (fastest(view).figure, fastest(view).caveats) == ("2.00 ms", "other-load")
    (bar,) = comparisons.latency(view).charts[0].series
    assert (bar.caveats, bar.low, bar.high) == ("other-load", [0.98], [9.18])
    assert bar.hints == ["the median of 3 runs, up to run2"]
    assert [row.cells[2] for row in tables.warnings(view).tables[0].rows] == [Caution.OTHER_LOAD]


@pytest.mark.parametrize(("choice", "figure"), [({}, "1.00"), ({"machine": "b"}, "3.00")])
def test_a_card_is_judged_among_what_the_filters_show(choice, figure):
    view = ReportRuns(
        [
            made(0, timed("torch", 0.001), timed("jax", 0.002)),
            made(1, timed("torch", 0.004), timed("jax", 0.003), host="b"),
        ]
    )
    assert fastest(view, **choice).figure == f"{figure} ms"


def test_filters_that_show_the_same_results_share_a_card():
    (card,) = cards(ReportRuns([made(0, timed())]))
    assert len(card.choices) == 4


def test_each_machine_has_a_line_of_its_own():
    sweep = [metered(size=64), metered(size=128)]
    view = ReportRuns([made(0, *sweep), made(1, *sweep, host="b")])
    (chart,) = curves.scaling(view).charts
    assert [(line.name, line.x) for line in chart.series] == [
        ("a torch:cpu", [64, 128]),
        ("b torch:cpu", [64, 128]),
    ]


def test_earlier_work_under_one_name_is_charted_apart_and_neither_ranked_nor_still_failing():
    runs = [made(hour, timed(median=0.001 * hour, fingerprint=f"v{hour}")) for hour in range(1, 8)]
    runs[5] = made(6, bare(status="wrong", fingerprint="v6"))
    view = ReportRuns(runs)
    (card,) = answers(view)
    assert [place.figure for place in card.rankings[0].places] == ["7.00 ms"]
    assert "later work has the same name: gemm(" in card.notes[0]
    assert [chart.series[0].y[0] for chart in comparisons.latency(view).charts] == [3, 4, 5, 7]
    assert "leaves out 2 results" in view.notes()[0]
    assert not tables.failures(view).tables[0].rows

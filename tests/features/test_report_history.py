"""The report's History section, which must agree with `diff --history`."""

from flopwatt.features.report.history import history
from flopwatt.features.report.runs import ReportRuns
from support.nights import night, nights
from support.records import bare, timed


def tables(content):
    return {table.title: [row.cells for row in table.rows] for table in content.tables}


def test_a_step_is_marked_and_listed_with_its_commits():
    content = history(ReportRuns(nights([5] * 10 + [6] * 10)))
    (line,) = content.charts[0].series
    assert [night for night, marked in enumerate(line.marked) if marked] == [10]
    assert line.hints[10] == "step: 20.0% slower; commit c010000000; branch main; runner-10"
    (row,) = tables(content)["Steps"]
    assert row[2:5] == ("main", "2026-01-11 02:00:00", "c009000000..c010000000")
    assert row[5:8] == ("5.00 ms", "6.00 ms", "20.0% slower")


def test_a_failed_night_has_a_mark_and_no_figure():
    runs = [night(0, timed(device_name="H100")), night(1, bare(status="crashed", reason="signal"))]
    content = history(ReportRuns(runs))
    (line,) = content.charts[0].series
    assert (line.target, line.y, line.failed) == (0, [5, None], [False, True])
    assert line.hints[1].startswith("crashed: signal; commit c001000000")
    assert tables(content)["Failed runs"][0][4:7] == ("c000000000..c001000000", "1", "crashed")
    assert "Too short" in content.tallies[-1].text


def test_a_pull_request_is_not_on_the_line_of_main():
    runs = [*nights([5] * 9), night(4.5, timed(median=0.001), branch="fix")]
    main, fix = history(ReportRuns(runs)).charts[0].series
    assert (main.y, main.off_main) == ([5] * 9, False)
    assert (fix.y, fix.branch, fix.off_main) == ([1], "fix", True)


def test_a_big_fleet_draws_its_median_machine_and_those_that_failed():
    def run(day, node):
        result = bare(status="wrong") if day and node >= 30 else timed(median=(1 + node) / 1000)
        return night(day + node / 1000, result, tags={"node": f"n{node}"})

    view = ReportRuns(run(day, node) for day in (0, 1) for node in range(41))
    content = history(view)
    median, *failed = content.charts[0].series
    assert (median.machine, median.y) == (view.machine_names[0], [21, 21])
    assert [line.failed for line in failed] == [[False, True]] * 7
    assert len(tables(content)["Failed runs"]) == 11
    assert "a chart draws" in tables(content)[""][-1][0]


def test_a_rerun_is_drawn_at_its_date_and_makes_no_step():
    runs = nights([5] * 10 + [6] * 10)
    again = [night(20 + n, timed(), git=runs[n].git) for n in range(4)]
    (line,) = history(ReportRuns([*runs, *again])).charts[0].series
    assert line.y == [5] * 10 + [6] * 10 + [5] * 4
    assert [night for night, marked in enumerate(line.marked) if marked] == [10]

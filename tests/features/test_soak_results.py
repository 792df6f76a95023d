"""Soak results through everything that reads runs."""

import csv
import io
import json
import re
from datetime import UTC, datetime

import pytest

from flopwatt.features.report.page import to_html
from flopwatt.features.report.runs import ReportRuns
from flopwatt.features.report.soak import soak
from flopwatt.features.report.tables import failures
from flopwatt.schema.anonymize import anonymize
from flopwatt.schema.run import NODE_TAG, Machine
from support.commands import Commands
from support.records import run_of, save, timed
from support.soaks import fading, soaked, trace_of

STEADY, HOT = fading(duration_s=60), fading(drop=0.25, at_s=20, duration_s=60)


@pytest.fixture
def flopwatt(capsys):
    return Commands(capsys)


def on_day(day, *results, **fields):
    return run_of(*results, id=f"day{day}", started=datetime(2026, 12, day, tzinfo=UTC), **fields)


def mixed():
    return run_of(
        soaked(STEADY, max_drop=0.2),
        soaked(HOT, device="cuda:1", max_drop=0.2, planned_s=600),
        soaked(STEADY, device="cuda:2", status="wrong", reason="the output changed"),
        soaked(fading(duration_s=1), device="cuda:3", max_drop=0.2),
        complete=False,
    )


def words(text):
    return " ".join(text.replace("\\", "").split())


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_show_tells_each_devices_story(flopwatt, tmp_path, form):
    said = words(flopwatt("show", save(tmp_path / "a.json", mixed()), "--format", form)[1])
    assert re.search(
        r"cuda:1\W+268 GFLOP/s\W+201 GFLOP/s\W+25.0%\W+\d\d.\d s\W+700 W\W+88 °C", said
    )
    for expected in (
        "passes --max-drop 20%",
        "fails --max-drop 20%",
        "cause: thermal",
        "of 600 s",
        "wrong: the output changed",
        "too short",
        "1 passed, 2 failed",
        "cut short",
    ):
        assert expected in said
    assert not re.search("latency|--resume|fastest", said)


def test_export(flopwatt, tmp_path):
    path = save(tmp_path / "a.json", mixed())
    steady, hot, wrong, _ = csv.DictReader(io.StringIO(flopwatt("export", path)[1]))
    assert (hot["kind"], hot["latency_median_s"], hot["soak.cause"]) == ("soak", "", "thermal")
    assert float(hot["soak.drop"]) == pytest.approx(0.25)
    assert (steady["soak.over_limit"], bool(hot["soak.over_limit"])) == ("", True)
    assert (wrong["soak.drop"], wrong["flops_per_s"]) == ("", "")
    assert flopwatt("export", path, "--format", "pytest-benchmark")[0] == 2


@pytest.mark.parametrize("stored", [False, True])
def test_a_soak_displaces_neither_side_of_a_diff(flopwatt, tmp_path, stored):
    folder = tmp_path / "runs"
    folder.mkdir()
    for day, result in enumerate([timed(), soaked(HOT), timed(), soaked(HOT)], 1):
        save(folder / f"{day}.json", on_day(day, result))
    if stored:
        assert flopwatt("publish", folder, tmp_path / "store")[0] == 0
        folder = tmp_path / "store"
        assert flopwatt("ls", folder)[1].count("quick") >= 4
    found = json.loads(flopwatt("diff", folder, folder, "--format", "json")[1])
    assert (found["base"], found["new"]) == ("day1 on epyc-7763-2c", "day3 on epyc-7763-2c")


def test_soaks_are_compared_only_with_soaks(flopwatt, tmp_path):
    bench = save(tmp_path / "a.json", on_day(1, timed(device="cuda:0")))
    steady = save(tmp_path / "b.json", on_day(2, soaked(STEADY)))
    hot = save(tmp_path / "c.json", on_day(3, soaked(HOT)))
    refused = flopwatt("diff", bench, hot)
    assert (refused[0], "is a soak" in refused[2]) == (2, True)
    flags = ("--metric", "throughput", "--format", "json")
    (row,) = json.loads(flopwatt("diff", steady, hot, *flags)[1])["rows"]
    assert (row["verdict"], row["ratio"]) == ("inconclusive", pytest.approx(4 / 3))
    assert "rounds would decide" not in words(flopwatt("diff", steady, hot)[1])
    rows = json.loads(flopwatt("compare", bench, hot, *flags)[1])["rows"]
    assert [row["kind"] for row in rows] == ["bench", "soak"]


def shown(flopwatt, tmp_path, *results, **fields):
    return words(flopwatt("show", save(tmp_path / "a.json", run_of(*results, **fields)))[1])


def test_a_rise_is_no_negative_drop(flopwatt, tmp_path):
    said = shown(flopwatt, tmp_path, soaked(trace_of(lambda t: 500 if t < 30 else 1000, 60)))
    assert "GFLOP/s none" in said and not re.search(r"-[\d.]+%", said)
    assert re.search(r"ended [12].\d\d times as fast as it began", said)


def test_a_drop_within_the_noise_is_marked_even_where_it_fails(flopwatt, tmp_path):
    trace = trace_of(lambda t: 1000 if t < 30 else 950, 60, noise=0.2, seed=2)
    result = soaked(trace, max_drop=0.01)
    said = shown(flopwatt, tmp_path, result)
    assert f"~{result.soak.fade.drop:.1%}" in said and "~: within the noise" in said
    (row,) = failures(ReportRuns([run_of(result)])).tables[0].rows
    assert "does not stand out from the noise: soak for longer" in row.cells[-1]


@pytest.mark.parametrize("trace", [STEADY, fading(duration_s=1)])
def test_an_interrupted_soak_does_not_pass_its_gate(flopwatt, tmp_path, trace):
    said = shown(flopwatt, tmp_path, soaked(trace, max_drop=0.2, planned_s=3600), complete=False)
    assert "0 passed, 0 failed, 1 undecided" in said and "passes" not in said
    status, _, err = flopwatt("publish", tmp_path / "a.json", tmp_path / "store")
    assert (status, "cannot be resumed" in err, "--resume" in err) == (2, True, False)


@pytest.mark.parametrize(("limit", "fails"), [(0.2, True), (0.3, False), (None, False)])
def test_the_run_and_the_reports_failures_follow_the_gate(limit, fails):
    run = run_of(soaked(HOT, max_drop=limit))
    assert (run.failed, len(failures(ReportRuns([run])).tables[0].rows)) == (fails, fails)


@pytest.mark.parametrize("command", ["diff", "compare"])
def test_soaks_are_compared_by_throughput_unasked(flopwatt, tmp_path, command):
    long = save(tmp_path / "a.json", on_day(1, soaked(fading())))
    hot = save(tmp_path / "b.json", on_day(2, soaked(HOT, max_drop=0.2)))
    found = json.loads(flopwatt(command, long, hot, "--format", "json")[1])
    notes = " ".join(found["notes"])
    assert found["metric"] == "throughput" and "settled throughput" in notes
    assert re.search(r"from 6\d s to 60\d s", notes)
    assert ("failed its own --max-drop" in notes) == (command == "diff")


def test_the_geometric_mean_is_of_benchmarks_or_of_soaks(flopwatt, tmp_path):
    def means(*results):
        path = save(tmp_path / "a.json", run_of(*results))
        flags = ("--metric", "throughput", "--baseline", "torch:cuda:0", "--format", "json")
        return json.loads(flopwatt("compare", path, *flags)[1])["geometric_means"]

    soaks = [soaked(STEADY), soaked(HOT, device="cuda:1")]
    rate = soaks[0].throughput
    benches = [timed(device=f"cuda:{n}", throughput=rate) for n in (0, 1)]
    assert means(*soaks) == pytest.approx([1, 4 / 3])
    assert means(*soaks, *benches) == pytest.approx([1, 1])
    said = flopwatt("compare", tmp_path / "a.json", "--metric", "throughput")[1]
    assert "a soak among benchmarks" in words(said)


def test_anonymizing_hides_the_node_and_keeps_the_soak():
    run = run_of(soaked(HOT), tags={NODE_TAG: "rack4-07"})
    masked = anonymize(run, b"key")
    assert masked.results[0].soak == run.results[0].soak
    assert masked.tags[NODE_TAG].startswith("host-")


def test_the_report_ranks_no_soak():
    page = to_html([mixed()]).decode()
    assert re.findall('<section id="(.*?)"', page) == [
        "health",
        "soak",
        "failures",
        "machines",
        "runs",
    ]


def test_the_report_tells_twin_nodes_apart_and_puts_the_worst_first():
    runs = [
        run_of(
            *(soaked(HOT if (n, i) == (3, 5) else STEADY, device=f"cuda:{i}") for i in range(8)),
            machine=Machine(host=f"node{n}", hardware="8xh200"),
        )
        for n in range(9)
    ]
    content = soak(ReportRuns(runs))
    charts, (table,) = content.charts, content.tables
    assert [chart.unit for chart in charts] == ["GFLOP/s", "W", "MHz", "°C"]
    assert (len(table.rows), table.rows[0].cells[0]) == (72, "node3 torch:cuda:5")
    worst, *others = charts[0].series
    assert (len(others), sum(not series.muted for series in others)) == (63, 7)
    assert "the worst 64 of 72" in charts[0].title
    assert worst.x[worst.marked.index(True)] == pytest.approx(20, abs=1)
    assert (worst.hints[0], worst.hints[-1]) == ("", "thermal")

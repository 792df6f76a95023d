"""Soak results through everything that reads runs."""

import csv
import io
import json
import re
from datetime import UTC, datetime

import pytest

from flopwatt.output.report.model import View
from flopwatt.output.report.page import to_html
from flopwatt.output.report.soak import soak
from flopwatt.schema.anonymize import anonymize
from flopwatt.schema.run import NODE_TAG, Machine
from support.commands import Commands
from support.records import run_of, save, timed
from support.soaks import fading, soaked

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
    rows = json.loads(flopwatt("compare", bench, hot, *flags)[1])["rows"]
    assert [row["kind"] for row in rows] == ["bench", "soak"]


def test_anonymizing_hides_the_node_and_keeps_the_soak():
    run = run_of(soaked(HOT), tags={NODE_TAG: "rack4-07"})
    masked = anonymize(run, b"key")
    assert masked.results[0].soak == run.results[0].soak
    assert masked.tags[NODE_TAG].startswith("host-")


def test_the_report_ranks_no_soak():
    page = to_html([mixed()]).decode()
    assert re.findall('<section id="(.*?)"', page) == ["soak", "failures", "machines", "runs"]


def test_the_report_tells_twin_nodes_apart_and_puts_the_worst_first():
    runs = [
        run_of(
            *(soaked(HOT if (n, i) == (3, 5) else STEADY, device=f"cuda:{i}") for i in range(8)),
            machine=Machine(host=f"node{n}", hardware="8xh200"),
        )
        for n in range(9)
    ]
    content = soak(View(runs))
    charts, (table,) = content.charts, content.tables
    assert [chart.unit for chart in charts] == ["GFLOP/s", "W", "MHz", "°C"]
    assert (len(table.rows), table.rows[0].cells[0]) == (72, "node3 torch:cuda:5")
    worst, *others = charts[0].series
    assert (len(others), sum(not series.muted for series in others)) == (63, 7)
    assert "the worst 64 of 72" in charts[0].title
    assert worst.x[worst.marked.index(True)] == pytest.approx(20, abs=1)
    assert (worst.hints[0], worst.hints[-1]) == ("", "thermal")

"""Load results in every reader: the verdict, the table, CSV, comparisons and the report's data."""

import csv
import io
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from flopwatt.analysis.gate import Gate
from flopwatt.features.compare.matrix import compare
from flopwatt.features.diff.new_side import load_new
from flopwatt.features.export.csv import to_csv
from flopwatt.features.load.view import LOAD_VIEW
from flopwatt.features.outliers.verdict import find_outliers
from flopwatt.features.report.answer import answers
from flopwatt.features.report.runs import ReportRuns
from flopwatt.features.report.sections import SECTIONS
from flopwatt.output.results import run_document
from flopwatt.output.text import to_text
from flopwatt.schema.anonymize import anonymize
from flopwatt.schema.errors import UserError
from flopwatt.schema.files import encode_run
from flopwatt.schema.load import Miss
from flopwatt.schema.metric import Metric
from flopwatt.store.bucket import Access
from flopwatt.store.publishing import prepare
from support.commands import Commands
from support.gates import diff
from support.loads import load_of, loaded, overloaded, point, searched
from support.records import run_of, save, timed

GIVEN = {"rates_per_s": (100.0,), "target_p99_s": 0.033}
CURVE = load_of(
    point(100.0, 0.02, watts=50.0),
    overloaded(400.0, watts=90.0),
    rates_per_s=(100.0, 400.0),
    target_p99_s=0.033,
    highest_per_s=100.0,
)


def on_day(day, *results):
    return run_of(*results, id=f"day{day}", started=datetime(2026, 12, day, tzinfo=UTC))


def shown(*results, **fields):
    text = to_text(run_document(run_of(*results, **fields), [LOAD_VIEW]))
    assert max(map(len, text.splitlines())) <= 80
    return " ".join(text.split())


def sections(*runs):
    view = ReportRuns(runs)
    built = {section.name: section.build(view) for section in SECTIONS}
    return {n: c for n, c in built.items() if c.charts or any(table.rows for table in c.tables)}


@pytest.mark.parametrize(
    ("load", "misses"),
    [
        (load_of(point(p99_s=0.033), **GIVEN), []),
        (load_of(point(p99_s=0.034), **GIVEN), [(100, Miss.LATE)]),
        (load_of(point(stopped_early=True), **GIVEN), [(100, Miss.LATE)]),
        (load_of(replace(point(), p99_s=None), **GIVEN), [(100, Miss.UNTOLD)]),
        (load_of(replace(point(), p99_s=None), rates_per_s=(100.0,)), []),
        (load_of(overloaded(100.0), rates_per_s=(100.0,)), [(100, Miss.OVERLOADED)]),
        (load_of(point(), overloaded(), **GIVEN), []),
        (load_of(point(), overloaded(), target_p99_s=0.033, highest_per_s=100.0), []),
        (load_of(point(p99_s=1.0), target_p99_s=0.033), [(None, Miss.NO_RATE)]),
    ],
)
def test_the_run_fails_by_given_rates_and_never_by_probes(load, misses):
    assert (load.misses, run_of(loaded(load)).failed) == (misses, bool(misses))


def test_the_table_has_each_rate_and_an_overload_has_no_latency():
    text = shown(loaded(CURVE))
    assert "100/s 100/s 10.0 ms 16.0 ms 20.0 ms 1.00 50% 50.0 W 500 mJ" in text
    assert "400/s 200/s 1.00 100% 90.0 W 450 mJ overloaded: the queue kept growing" in text
    assert "verdict 400/s: overloaded" in text
    assert "nvml (device): covers the device alone" in text
    assert "upload and download included" in text
    assert "No energy reading" not in text


def test_what_is_missing_has_its_reason():
    few = replace(point(), p99_s=None, reason="p99 needs 100 requests")
    text = shown(
        loaded(load_of(few, transfers=False, **GIVEN)),
        loaded(load_of(target_p99_s=0.001, reason="one takes 5 ms"), backend="jax"),
        loaded(backend="numpy", status="error", reason="boom"),
        complete=False,
    )
    for words in (
        *("p99 needs 100 requests", "no reading: no power sensor", "download not included"),
        *("no rate meets the target note one takes 5 ms", "numpy:cpu error: boom"),
        "This load test was cut short",
    ):
        assert words in text


def test_a_fast_device_fits_the_page():
    load = searched({1: 5e-5, 8: 7e-5}, 0.001, watts=(70, 600))
    assert f"{load.highest_per_s:,.0f}/s meets the target" in shown(loaded(load))


def test_csv_has_a_row_for_each_rate():
    rows = list(csv.DictReader(io.StringIO(to_csv([run_of(loaded(CURVE), timed())]).decode())))
    names = ("kind", "point.offered_per_s", "point.p99_s", "point.miss", "point.energy.watts")
    assert [tuple(row[name] for name in names) for row in rows] == [
        ("load", "100.0", "0.02", "", "50.0"),
        ("load", "400.0", "", "overloaded", "90.0"),
        ("bench", "", "", "", ""),
    ]
    assert (rows[0]["latency_median_s"], rows[0]["load.missed"]) == ("", "true")


def test_a_load_test_stands_for_neither_side_of_a_diff(tmp_path):
    old, load, new, later = (on_day(n, loaded() if n % 2 else timed()) for n in (2, 3, 4, 5))
    assert diff([old, load], new, Gate()).base.startswith(f"{old.id} on")
    for run in (old, new, later):
        save(tmp_path / f"{run.id}.json", run)
    assert load_new(str(tmp_path), Access())[0].files == [new]
    for base, run, side in (([old], load, "NEW"), ([load], new, "BASE"), ([load], later, "NEW")):
        with pytest.raises(UserError, match=f"{side} is a load test"):
            diff(base, run, Gate())


def test_compare_and_outliers_leave_load_tests_out():
    bench, load = on_day(1, timed(), timed("jax")), on_day(2, loaded(backend="numpy"))
    matrix = compare([bench, load], Metric.LATENCY)
    assert (len(matrix.columns), len(matrix.rows)) == (2, 1)
    assert "Left out 1 of 2 runs" in matrix.notes[0]
    with pytest.raises(UserError, match="load test"):
        compare([load], Metric.LATENCY)
    verdict = find_outliers([bench, load])
    assert [each.what for each in verdict.left_out] == ["load tests"]
    assert replace(verdict, left_out=()) == find_outliers([bench])


def test_publishing_keeps_the_curve_and_hides_the_host():
    run = run_of(loaded(replace(CURVE, reason="node7 was busy")))
    hidden = anonymize(run, b"key")
    assert hidden.results[0].load.points == CURVE.points
    assert b"node7" not in encode_run(hidden)
    with pytest.raises(UserError) as refusal:
        prepare("a.json", encode_run(replace(run, complete=False)))
    assert "`flopwatt load` again" in refusal.value.remedy


def test_the_report_keeps_load_tests_out_of_its_rankings():
    runs = on_day(1, loaded(CURVE)), on_day(2, loaded(CURVE))
    found = sections(*runs)
    assert set(found) == {"load", "failures", "machines", "runs"}
    assert found["failures"].tables[0].rows[0].cells[-1] == "400/s: overloaded"
    assert answers(ReportRuns(runs)) == []


def test_each_scope_of_energy_has_its_own_chart():
    whole = loaded(load_of(point(watts=200.0, scope="system")), backend="jax")
    latency, device, system = sections(run_of(loaded(CURVE), whole))["load"].charts
    first = latency.series[0]
    assert (first.x, first.y, first.median) == ([100, 400], [20, None], [10, None])
    assert [guide.y for guide in latency.guides] == [pytest.approx((33, 33))]
    assert (device.unit, [s.y for s in device.series]) == ("mJ a request", [[500, None]])
    assert (system.title[-13:], [s.y for s in system.series]) == ("system energy", [[2]])


def test_each_command_reads_a_load_test_or_says_why_not(tmp_path, capsys):
    command, file = Commands(capsys), save(tmp_path / "a.json", run_of(loaded(CURVE)))
    assert "400/s: overloaded" in command("show", file)[1]
    for arguments, why in (
        (["outliers"], "load test"),
        (["compare"], "load test"),
        (["diff", file], "load test"),
        (["run", "--resume"], "load test, which cannot be resumed"),
        (["export", "--format", "pytest-benchmark"], "--format csv"),
    ):
        status, out, err = command(*arguments, file)
        assert (status, out, why in " ".join(err.split())) == (2, "", True)
    assert command("publish", file, tmp_path / "store", "--anonymize")[0] == 0
    (listed,) = command("ls", tmp_path / "store")[1].splitlines()[1:]
    assert "400/s: overloaded" in command("show", listed.split()[-1])[1]

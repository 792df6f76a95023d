"""For any history in a folder, the report says what `compare`, `outliers` and `diff` say."""

import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from flopwatt.analysis.summary import summarize
from flopwatt.commands.sources import load_leniently
from flopwatt.features.report import comparisons, fleet, history, tables
from flopwatt.features.report.answer import Choice, answers
from flopwatt.features.report.runs import ReportRuns
from flopwatt.output.units import SECONDS, column
from flopwatt.schema.cautions import Caution
from flopwatt.schema.result import Round
from flopwatt.schema.run import Machine
from support.records import bare, run_of, save

SEEDS = range(8)
# Hosts of one kind of hardware, by the night.
LABS = (
    lambda night: ["a"],
    lambda night: ["a", "b"],
    lambda night: [f"ci{night}"],
    lambda night: [f"n{number}" for number in range(6)],
)


def result(rng, workload, backend, seconds):
    fields = {"case": f"{workload}/fp32", "workload": workload, "fingerprint": workload}
    if rng.random() < 0.04:
        return bare(backend, rng.choice(["wrong", "crashed"]), reason="planted", **fields)
    times = [seconds * rng.gauss(1, 0.004) for _ in range(3)]
    rounds = tuple(Round(count=9, median_s=time, calls_per_s=1 / time) for time in times)
    warnings = (Caution.OTHER_LOAD,) * (rng.random() < 0.1)
    return summarize(bare(backend, rounds=rounds, warnings=warnings, relative_error=0, **fields))


def write_history(seed):
    """Repeats, partial runs, failures, pull requests, a slow host and a step. Oldest first."""
    rng, hosts_of, files = random.Random(seed), LABS[seed % len(LABS)], []
    nights = rng.randint(3, 5) if len(hosts_of(0)) > 2 else rng.randint(12, 18)
    step, commit, slow = nights // 2, 0, rng.choice(hosts_of(0))
    Path("runs").mkdir()
    for night in range(nights):
        commit += rng.random() < 0.7
        branch = f"pr{night}" if night > 1 and rng.random() < 0.15 else "main"
        workloads = ["aaa"] if night and rng.random() < 0.2 else ["aaa", "bbb"]
        level = (1.4 if night >= step else 1) * (1 if branch == "main" else 0.2)
        for minute, host in enumerate(hosts_of(night)):
            seconds = 0.002 * level * (1.3 if host == slow else 1)
            results = [
                result(rng, workload, backend, seconds * rng.gauss(1, 0.01))
                for workload in workloads
                for backend in ("torch", "jax")
            ]
            run = run_of(
                *results,
                id=f"{night}-{host}",
                started=datetime(2026, 11, 1, tzinfo=UTC) + timedelta(days=night, minutes=minute),
                machine=Machine(host=host, hardware="epyc", cpu="EPYC"),
                tags={"branch": branch, "commit": f"{branch}{commit}"},
            )
            files.append((save(Path(f"runs/{run.id}.json"), run), run))
    return files


def of_main(view, rows):
    return [row for row in rows if view.on_main(row.entry.run)]


def failed(view):
    rows = of_main(view, tables.failures(view).tables[0].rows)
    return {
        (e.result.case, e.result.backend, view.machine(e.run), e.result.status) for _, e, *_ in rows
    }


def agrees_with_compare(view, matrix):
    cells = {
        (row["case"], column["backend"], column["machine"]): cell
        for row in matrix["rows"]
        for column, cell in zip(matrix["columns"], row["cells"], strict=True)
    }
    backends = [target.name.partition(":")[0] for target in view.index]
    bars = {
        (chart.title, backends[bar.target], bar.machine): (bar, chart.unit)
        for chart in comparisons.latency(view).charts
        for bar in chart.series
        if not bar.off_main
    }
    assert bars.keys() == {key for key, cell in cells.items() if cell["status"] == "ok"}
    for key, (bar, unit) in bars.items():
        figures = [cells[key][name] * 1e3 for name in ("value", "low", "high")]
        assert (unit, [*bar.y, *bar.low, *bar.high]) == ("ms", pytest.approx(figures, 1e-4))
        assert bar.caveats == ", ".join(cells[key]["warnings"])
    broken = {key: cell for key, cell in cells.items() if cell["status"] not in ("ok", "missing")}
    assert failed(view) == {(*key, cell["status"]) for key, cell in broken.items()}
    for machine in {machine for *_, machine in bars}:
        for card in answers(view, Choice(machine=machine)):
            own = [
                (cell["value"], backend)
                for (case, backend, where), cell in cells.items()
                if (case, where) == (f"{card.family.workload}/fp32", machine) and cell["value"]
            ]
            shown = [(p.figure, p.target.name) for r in card.rankings for p in r.places]
            texts = column([seconds for seconds, _ in own], SECONDS)
            names = (f"{name}:cpu" for _, name in own)
            assert sorted(shown) == sorted(zip(texts, names, strict=True))
    return {"failures": len(broken), "repeats": sum(cell["runs"] > 1 for cell in cells.values())}


def agrees_with_outliers(view, verdict):
    content = fleet.fleet(view)
    assert any(content) == (verdict["nodes"] > 1)
    if not any(content):
        return {}
    findings = content.tables[0].rows if content.tables[0].header else []
    assert [row.cells[:2] for row in findings] == [
        (f"{f['node']} {f['device']}", f"{f['kind']}: {f['detail']}") for f in verdict["findings"]
    ]
    return Counter(finding["kind"] for finding in verdict["findings"])


def agrees_with_diff(view, run, comparison, past):
    rows = [row for row in comparison["rows"] if row["verdict"] != "missing"]
    newest = {(e.result.case, e.result.backend): e for e in view.latest if e.run.id == run.id}
    assert newest.keys() == {(row["case"], row["backend"]) for row in rows}
    own = {found[:2] for found in failed(view) if found[2] == view.machine(run)}
    for row in rows:
        key = row["case"], row["backend"]
        if key in own:
            assert row["fails"]
        else:
            assert row["new"] in (None, pytest.approx(newest[key].result.latency_s.median))
    steps = {
        (series["case"], series["backend"], series["machine"], step["first_after"]["started"][:10])
        for series in past["series"]
        for step in series["steps"]
    }
    (table,) = (table for table in history.history(view).tables if table.title == "Steps")
    dated = ((row.entry, row.cells[table.header.index("First run (UTC)")]) for row in table.rows)
    assert steps == {
        (e.result.case, e.result.backend, view.machine(e.run), day[:10]) for e, day in dated if day
    }
    return {"steps": len(steps)}


def test_the_report_agrees_with_compare_outliers_and_diff(cli, monkeypatch, tmp_path):
    seen = Counter()
    for seed in SEEDS:
        (tmp_path / str(seed)).mkdir()
        monkeypatch.chdir(tmp_path / str(seed))
        files = write_history(seed)
        view = ReportRuns(load_leniently(["runs"])[0])
        seen.update(agrees_with_compare(view, cli.json("compare", "runs")[1]))
        seen.update(agrees_with_outliers(view, cli.json("outliers", "runs")[1]))
        new, run = [pair for pair in files if pair[1].tags["branch"] == "main"][-1]
        judged, past = cli.json("diff", "runs", new)[1], cli.json("diff", "runs", "--history")[1]
        seen.update(agrees_with_diff(view, run, judged, past))
    # The histories must hold each thing that is compared.
    assert (+seen).keys() >= {"failures", "repeats", "slow", "wrong", "steps"}

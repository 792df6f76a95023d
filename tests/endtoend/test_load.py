import dataclasses
import json
import math
import shlex
import signal
import sys
import time

import psutil
import pytest

from flopwatt import read_run
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.records import Item, Target
from flopwatt.core.runner.runner import Runner
from flopwatt.core.workers.worker import HERE
from flopwatt.features.load.budget import Budget, Share
from flopwatt.features.load.demand import Demand
from flopwatt.features.load.planning import LoadPlan
from flopwatt.features.load.session import execute
from flopwatt.features.load.view import failures
from flopwatt.features.tune.confirm import confirm
from flopwatt.schema.load import LoadPoint
from flopwatt.schema.run import Selection
from support.commands import Commands
from support.plans import plan_of
from support.shell import is_gone, wait_until
from support.soaked import backend

CARDS = "load gemm -p m=8 -p n=8 -p k=8 --precision fp32 --backend cards -o run.json --no-energy"
YOLO = "yolo -p size=32 --precision fp32 --backend onnxruntime --device cpu --threads 1"
METER = "import time\nwhile True: print(80, flush=True); time.sleep(0.1)"


@pytest.fixture(autouse=True)
def planted(shell):
    shell.register("backends", cards="support.soaked:backend")


def load(shell, options, meddle):
    """`meddle` is called with the parent once the run file has a point."""
    file = shell.folder / "run.json"
    with shell.start(f"{CARDS} {options}") as parent:
        try:
            wait_until(lambda: file.exists() and file.stat().st_size and read_run(file).results)
            meddle(parent)
            out, err = parent.communicate(timeout=60)
        finally:
            parent.kill()
    assert "Traceback" not in err
    return parent.returncode, out + err, read_run(file)


def test_a_real_search_with_batches_and_a_meter_is_what_advise_and_the_report_use(shell, capsys):
    meter = shlex.join([sys.executable, "-c", METER])
    options = "--p99 0.5s --max-batch 2 --duration 0.1s -o search.json --no-energy"
    shell(f"load {YOLO} {options}")
    shell(f"load {YOLO} --rate 100 --max-batch 2 --duration 7s -o given.json --meter", meter)
    search, given = (shell.folder / name for name in ("search.json", "given.json"))
    (found,), (metered,) = read_run(search).results, read_run(given).results
    assert (found.kind, found.options) == ("load", {"max_batch": "2"})
    assert [service.batch for service in found.load.service] == [1, 2]
    highest = found.load.highest_per_s
    (best,) = [point for point in found.load.points if point.offered_per_s == highest]
    assert best.p99_s <= 0.5 and 1 < best.mean_batch <= 2 and len(found.load.points) > 2
    (point,) = metered.load.points
    # A last batch that starts late also takes the arrival that follows the schedule.
    assert point.requests in (700, 701) and point.energy.scope == "system"
    assert point.energy.watts == pytest.approx(80)
    assert point.energy.joules_per_call == pytest.approx(80 / point.achieved_per_s)

    commands, need = Commands(capsys), ("--workload", "yolo", "--p99", "0.5s", "--rate")
    (option,) = commands.json("advise", search, *need, highest)[1]["options"]
    assert (option["basis"], option["devices"]) == ("measured", 1)
    assert option["p99_s"] == pytest.approx(best.p99_s)
    (option,) = commands.json("advise", given, *need, 100)[1]["options"]
    assert option["power"]["watts"] == pytest.approx(80)
    assert commands("report", search, "-o", page := shell.folder / "load.html")[0] == 0
    assert "Under load" in page.read_text()


def test_an_overload_of_an_hour_ends_promptly_and_fails_the_run(shell):
    done = shell(f"{CARDS} --device card:0 --rate 5000 --duration 1h --format json", status=1)
    (result,) = json.loads(done.stdout)["results"]
    (point,) = result["load"]["points"]
    assert point["overloaded"] and point.get("p99_s") is None and point["achieved_per_s"] < 500
    assert "5,000/s: overloaded" in done.stderr


@pytest.mark.parametrize(("fault", "status"), [("corrupt", "wrong"), ("crash", "crashed")])
def test_a_fault_under_load_fails_its_device_alone(shell, fault, status):
    options = "--rate 20,21,22 --duration 0.7s --arrivals fixed"
    code, said, run = load(shell, options, lambda _: (shell.folder / f"{fault}0").touch())
    bad, good = run.results
    assert (code, run.complete, bad.status, bad.load) == (1, True, status, None)
    assert bad.reason.startswith("under a load of 2") and "Failed: gemm" in said
    assert [point.offered_per_s for point in good.load.points] == [20, 21, 22]


def test_an_interruption_keeps_the_rates_so_far_and_leaves_no_process(shell):
    family = []

    def meddle(parent):
        family.extend(psutil.Process(parent.pid).children(recursive=True))
        parent.send_signal(signal.SIGINT)

    status, said, run = load(shell, "--rate 20,21,22,23,24 --duration 1s", meddle)
    (result,) = run.results
    assert (status, run.complete, result.load.points[0].offered_per_s) == (130, False, 20)
    assert "not measured at" in said
    wait_until(lambda: all(map(is_gone, family)))


@pytest.mark.parametrize("older", [None, "an older run"])
def test_an_interruption_before_any_rate_leaves_the_folder_as_it_was(shell, older):
    file = shell.folder / "run.json"
    if older:
        file.write_text(older)
    with shell.start(f"{CARDS} --rate 20 --duration 1h" + " --overwrite" * bool(older)) as parent:
        assert any("verified" in line for line in parent.stderr)
        parent.send_signal(signal.SIGINT)
        parent.communicate(timeout=60)
    assert parent.returncode == 130
    assert (file.read_text() if file.exists() else None) == older


@pytest.fixture
def cards(shell, monkeypatch):
    """A plan for both cards, to carry out in this process."""
    monkeypatch.setenv("PYTHONPATH", shell.env["PYTHONPATH"])
    monkeypatch.chdir(shell.folder)
    sizes = dict.fromkeys("mnk", ("8",))
    (case,) = expand(Selection(what="gemm", params=sizes, precisions=("fp32",))).cases
    items = [Item(case=case, target=Target(backend="cards", device=d)) for d in backend.devices()]
    return LoadPlan(
        base=plan_of(items, HERE.start, timeout_s=60),
        demand=Demand(rates=(50,), duration_s=0.2),
        trials=tuple((item,) for item in items),
    )


def test_a_hang_takes_only_its_own_share_of_the_budget(shell, cards):
    (shell.folder / "hang0").touch()
    plan = dataclasses.replace(cards, budget=Budget(14, time.monotonic()))
    assert plan.seconds <= 14
    run = execute(plan)
    stuck, served = run.results
    assert (stuck.status, stuck.reason) == ("skipped", "the budget ended during its preparation")
    assert run.complete and served.load.points[0].requests == 10
    (line,) = failures(run)
    assert line.startswith("No answer: gemm") and "cards:card:0" in line


def test_a_load_that_is_stopped_keeps_the_rates_that_it_finished(shell, cards, monkeypatch):
    def hang_after_a_rate(event):
        if isinstance(event, LoadPoint):
            (shell.folder / "hang0").touch()

    monkeypatch.setattr(Share, "load_times", lambda _, now_s: (math.inf, now_s + 3))
    demand = Demand(rates=(50, 60), duration_s=0.2)
    run = execute(
        dataclasses.replace(cards, demand=demand, trials=cards.trials[:1]), hang_after_a_rate
    )
    (result,) = run.results
    assert run.complete and [point.offered_per_s for point in result.load.points] == [50]
    (line,) = failures(run)
    assert line.startswith("No answer: gemm") and "not measured at 60.0/s" in line


def test_a_setting_is_confirmed_by_all_its_instances_together(shell, cards):
    item = cards.trials[0][0]

    def confirmed(runner):
        return confirm(
            runner,
            runner.open([item, item]),
            {1: item},
            served_per_s=210,
            target_p99_s=2.0,
            until_s=time.monotonic() + 600,
        )

    with Runner(cards.base, tuple) as runner:
        found = confirmed(runner)
        (shell.folder / "corrupt0").touch()
        wrong = confirmed(runner)
    (point,) = found.load.points
    assert found.confirmed_per_s == found.load.highest_per_s == point.offered_per_s < 210
    assert point.requests == found.load.service[0].count == math.ceil(5 * point.offered_per_s)
    assert (wrong.verdict, wrong.outcome.status, wrong.load) == ("failed", "wrong", None)


def test_a_dry_run_measures_and_writes_nothing(shell):
    done = shell(f"load {YOLO} --rate 30fps,1k --max-batch 6 --dry-run --format json -o run.json")
    plan = json.loads(done.stdout)
    assert (plan["rates_per_s"], plan["batches"]) == ([30, 1000], [1, 2, 4, 6])
    assert not (shell.folder / "run.json").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("", "--rate 300"),
        ("--p99 33", "no unit"),
        ("--rate 0", "--rate"),
        ("--rate 30,000", "30k"),
        ("--rate 1,500", "--rate twice"),
        ("--rate 0.001", "under 2 requests"),
        ("--rate 30 --p99 33ms --duration 5s", "--duration 23s"),
        ("--rate 30 --max-wait 2ms", "Add --max-batch"),
        ("--rate 30 --max-batch 0", "from 1 to"),
        ("--rate 30 --budget 0", "above 0 seconds"),
        ("--rate 30 --budget nan", "above 0 seconds"),
        ("--rate 30 --cache cold", "Leave --cache out"),
    ],
)
def test_bad_input(options, words, capsys):
    status, _, err = Commands(capsys)("load", "yolo", *options.split())
    assert status == 2 and words in err

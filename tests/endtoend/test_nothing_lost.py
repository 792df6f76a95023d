"""Kills, edits and rival runs, on a benchmark that does what a file of orders tells it."""

import json
import shutil
import signal

import pytest

from flopwatt import read_run
from support.shell import wait_until

pytestmark = pytest.mark.brief

BENCH = """
import os, time
from pathlib import Path
import flopwatt

@flopwatt.benchmark(backend="numpy")
def job(device):
    import helper
    with open("starts", "a") as log:
        log.write(".")
    orders = Path("orders").read_text().splitlines()
    exec("".join(orders[os.path.getsize("starts") - 1 :][:1]))
    return helper.call
"""
RUN = "run code/bench.py --no-energy --threads 1 -o new/deep/run.json"
RESUME = "run --resume new/deep/run.json"
KILL = "os.kill(os.getpid(), 9)"
EDIT = "Path('code/helper.py').write_text('def call(): return 50.0')"
HELPER = "def call(): return 1.0"


def plant(shell, *orders):
    """Each worker in turn carries out one order while it prepares."""
    (shell.folder / "code").mkdir()
    (shell.folder / "code/bench.py").write_text(BENCH)
    (shell.folder / "code/helper.py").write_text(HELPER)
    (shell.folder / "orders").write_text("\n".join(orders))
    return shell.folder / "new/deep/run.json"


def test_a_killed_round_is_measured_again_and_the_earlier_ones_are_kept(shell):
    file = plant(shell, "", KILL)
    assert "retried" in shell(f"{RUN} --rounds 2").stdout
    (result,) = read_run(file).results
    assert (result.status, len(result.rounds)) == ("ok", 2)
    assert list(file.parent.iterdir()) == [file]


@pytest.mark.parametrize("orders", [(KILL, KILL), ("os.abort()",)])
def test_a_crash_of_the_cases_own_making_fails_it(shell, orders):
    file = plant(shell, *orders)
    shell(f"{RUN} --rounds 1", status=1)
    assert read_run(file).results[0].status == "crashed"
    assert len((shell.folder / "starts").read_text()) == len(orders)


def test_ab_measures_both_sides_again_when_one_is_killed(shell):
    plant(shell)
    (shell.folder / "orders").write_text(
        "\n".join(["os.environ.get('DIES') and not os.path.exists('died') "
                   f"and (Path('died').touch(), {KILL})"] * 4)
    )  # fmt: skip
    with shell.start("ab code/bench.py --new-env DIES=1 --budget 1 -o new/deep") as ab:
        _, err = ab.communicate(timeout=120)
    runs = sorted((shell.folder / "new/deep").glob("*.json"), key=lambda f: f.name.split("-")[-1])
    assert len(runs) == 2, err
    base, new = (read_run(file).results[0] for file in runs)
    assert base.ok and new.ok and len(base.rounds) == len(new.rounds)
    assert any(warning.startswith("retried") for warning in new.warnings)


def test_rounds_of_edited_code_are_never_merged(shell):
    # The first worker edits the module after importing it.
    file = plant(shell, EDIT)
    assert "helper.py has changed" in shell(f"{RUN} --rounds 2", status=2).stderr
    saved = file.read_text()
    assert [len(result.rounds) for result in read_run(file).results] == [1]
    assert [(m.name, m.file) for m in read_run(file).modules] == [("helper", "helper.py")]
    assert "helper.py has changed" in shell(RESUME, status=2).stderr
    assert file.read_text() == saved

    shutil.move(shell.folder / "code", shell.folder / "moved")
    (shell.folder / "moved/helper.py").write_text(HELPER)
    shell(f"{RESUME} moved/bench.py")
    assert [len(result.rounds) for result in read_run(file).results] == [2]

    older = json.loads(saved)
    del older["modules"]
    file.write_text(json.dumps(older))
    shell(f"{RESUME} moved/bench.py")
    assert read_run(file).complete


def test_a_live_run_keeps_its_file_until_it_dies(shell):
    file = plant(shell, "", "Path('waiting').touch(); time.sleep(600)")
    with shell.start(f"{RUN} --rounds 2") as live:
        try:
            wait_until((shell.folder / "waiting").exists)
            for rival in (RESUME, f"{RUN} --overwrite"):
                assert "still writing" in shell(rival, status=2).stderr
        finally:
            live.send_signal(signal.SIGKILL)
    shell(RESUME)
    assert len(read_run(file).results[0].rounds) == 2
    assert list(file.parent.iterdir()) == [file]

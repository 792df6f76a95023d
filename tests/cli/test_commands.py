import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from flopwatt import __version__
from support.records import MINIMAL_RUN, bare, run_of, save, timed


@pytest.fixture
def file(tmp_path):
    return save(tmp_path / "run.json", run_of(timed(median=2e-6), tags={"who": "Zoë"}))


def spawn(*arguments, stdout=subprocess.PIPE, **environment):
    return subprocess.run(
        [sys.executable, "-m", "flopwatt", *map(str, arguments)],
        stdout=stdout,
        stderr=subprocess.PIPE,
        env=os.environ | environment,
        timeout=60,
    )


def test_version_and_bare_help(cli):
    assert cli("--version") == (0, f"flopwatt {__version__}\n", "")
    assert cli() == cli("--help")
    assert "devices" in cli()[1]


def test_help_imports_nothing_heavy():
    done = spawn("run", "--help", PYTHONPROFILEIMPORTTIME="1")
    modules = {line.rpartition("|")[2].strip() for line in done.stderr.decode().splitlines()}
    assert "typer" in modules
    assert not modules & {"numpy", "scipy", "rich", "msgspec", "flopwatt.core"}


@pytest.mark.parametrize(
    "arguments", [["shwo"], ["show"], ["run", "--rounds", "x"], ["list", "--format", "xml"]]
)
def test_bad_usage_exits_2(cli, arguments):
    status, out, err = cli(*arguments)
    assert (status, out) == (2, "")
    assert "Error" in err


def test_a_damaged_file_gives_cause_and_remedy(cli):
    Path("cut.json").write_text(MINIMAL_RUN[:100])
    status, out, err = cli("show", "cut.json")
    cause, remedy = err.splitlines()
    assert (status, out) == (2, "")
    assert cause.startswith("Error: cut.json is truncated")
    assert "repeat the run" in remedy


def test_show_in_each_format(cli, file):
    assert "  2.00 µs  " in cli("show", file)[1]
    assert "| 2.00 µs |" in cli("show", file, "--format", "Markdown")[1]
    stored = json.loads(file.read_bytes())
    shown = json.loads(cli("show", file, "--format", "json")[1])
    assert json.loads(cli("show", ".", "--format", "json")[1]) == [shown]
    assert shown.pop("summary")["fastest"]
    assert shown.pop("relative") is None
    assert shown == stored


def test_show_succeeds_on_a_folder_with_a_failed_run(cli, file):
    save(Path("failed.json"), run_of(bare(status="crashed"), id="second"))
    status, out, _ = cli("show", ".")
    assert status == 0
    assert "Run second" in out
    assert "2.00 µs" in out


def test_export_never_overwrites_silently(cli, file):
    data = cli("export", file, "--format", "csv")[1]
    assert cli("export", file, "-o", "new/a.csv") == (0, "", "Wrote 1 result to new/a.csv\n")
    assert Path("new/a.csv").read_text("utf-8") == data
    Path("new/a.csv").write_text("mine")
    assert cli("export", file, "-o", "new/a.csv")[0] == 2
    assert Path("new/a.csv").read_text() == "mine"
    assert cli("export", file, "-o", "new/a.csv", "--overwrite")[0] == 0
    assert Path("new/a.csv").read_text("utf-8") == data


@pytest.mark.parametrize("output", [".", "run.json/a.csv"])
def test_export_to_an_unwritable_place(cli, file, output):
    status, _, err = cli("export", file, "-o", output)
    assert status == 2
    assert "Cannot write" in err


def test_piped_output_is_plain_and_survives_ascii(file):
    done = spawn("show", file, PYTHONIOENCODING="ascii", FORCE_COLOR="1", COLUMNS="20")
    assert (done.returncode, done.stderr) == (0, b"")
    assert b"2.00 us  ~2%" in done.stdout
    assert b"\x1b" not in done.stdout


@pytest.mark.parametrize("command", ["show", "export"])
def test_a_closed_pipe_is_quiet(file, command):
    reader, writer = os.pipe()
    os.close(reader)
    done = spawn(command, file, stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_dry_run_prints_the_plan_and_writes_nothing(cli):
    flags = ["gemm", "-p", "m=8,16", "--backend", "numpy", "--rounds", "2", "--threads", "1"]
    status, out, _ = cli("run", *flags, "--dry-run")
    assert status == 0
    for part in ["gemm(m=16,", "numpy:cpu", "2 cases on 1 target, 2 rounds, 1 thread", "about "]:
        assert part in out
    plan = json.loads(cli("run", *flags, "--dry-run", "--format", "json")[1])
    assert (plan["targets"], len(plan["items"])) == (["numpy:cpu"], 2)
    assert not list(Path().iterdir())

"""Full and closed streams, an early Ctrl-C, little memory, bad numbers and a file that hangs."""

import subprocess
import sys
from pathlib import Path

import pytest
import typer
from scipy.special import stdtrit

from flopwatt.analysis.stats import t_quantile
from flopwatt.cli.app import app
from flopwatt.core.runner import discovery


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize(
    ("line", "status", "said"),
    [
        ("--help >/dev/full", 2, ["Error: Cannot write the output: No space left on device."]),
        ("--version >&-", 0, []),
        ("shwo 2>/dev/full", 2, []),
        ("show absent.json 2>&-", 2, []),
    ],
)
def test_a_full_or_closed_stream(line, status, said):
    command = ["/bin/sh", "-c", f'"$0" -m flopwatt {line}', sys.executable]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr.splitlines()[:1]) == (status, "", said)


def test_ctrl_c_while_the_command_loads():
    done = python("""
import runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupt(event, values):
    if event == "import" and values[0] == "typer":
        signal.raise_signal(signal.SIGINT)
sys.addaudithook(interrupt)
runpy.run_module("flopwatt", run_name="__main__")
""")
    assert (done.returncode, done.stderr) == (130, "")


def test_a_run_needs_no_scipy_in_the_parent(tmp_path):
    done = python(f"""
import sys
sys.modules["scipy"] = None
from flopwatt.cli.main import main
line = "run gemm -p m=8 -p n=8 -p k=8 --backend numpy --precision fp32 --rounds 2 --no-energy"
main([*line.split(), "-o", {str(tmp_path / "run.json")!r}])
""")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("degrees", [1, 2, 3, 4, 9, 30, 999])
def test_the_quantile_that_replaces_scipy_agrees_with_it(degrees):
    for chance in (0.975, 0.025, 1e-6):
        assert t_quantile(chance, degrees) == pytest.approx(stdtrit(degrees, chance), rel=1e-8)


def test_a_library_that_finds_no_memory_is_explained(cli, monkeypatch):
    def starved():
        raise ImportError("libscipy_openblas.so: failed to map segment from shared object")

    monkeypatch.setattr(discovery, "list_catalogue", starved)
    status, _, err = cli("list")
    assert status == 2 and "ulimit -v" in err


def test_every_bad_number_is_quoted_with_a_remedy(cli):
    options = [
        (name, option.opts[0])
        for name, command in typer.main.get_command(app).commands.items()
        for option in command.params
        if option.metavar in ("N", "SECONDS")
    ]
    assert len(options) > 10
    for name, flag in options:
        status, _, err = cli(name, flag, "1.5x")
        assert status == 2 and "'1.5x' is not a" in err and "Write " in err, (name, flag, err)
    assert "Write 1 or more" in cli("ls", "-n", "0")[2]
    assert "'--format': 'xml' is not one of" in cli("list", "--format", "xml")[2]


@pytest.mark.parametrize("command", ["run", "soak", "load --rate 9", "ab"])
def test_a_file_that_hangs_on_import_obeys_the_timeout(cli, monkeypatch, command):
    monkeypatch.setattr(discovery, "_FILE_NOTICE_S", 0)
    Path("slow.py").write_text("import time; time.sleep(600)")
    status, _, err = cli(*command.split(), "slow.py", "--timeout", 1.5)
    assert status == 2
    assert "slow.py to load. The limit is 1.5 s." in err
    assert "slow.py did not finish within 1.5 s." in err and "raise --timeout" in err

import json
import signal

import psutil
import pytest

from flopwatt import read_run
from support import faulty
from support.shell import is_gone, wait_until

pytestmark = pytest.mark.brief

GEMM = "run gemm -p n=8 -p k=8 --backend faulty -o run.json"


@pytest.fixture(autouse=True)
def planted(shell):
    shell.register("backends", faulty="support.faulty:backend")


def test_a_bad_worker_costs_one_case(shell):
    expected = {
        faulty.KILLED: ("crashed", "signal 9"),
        faulty.HANGS: ("timeout", "--timeout"),
        faulty.EXHAUSTS: ("out_of_memory", "MemoryError"),
        faulty.PRINTS: ("ok", None),
        faulty.SEGFAULTS: ("crashed", "Segmentation fault"),
        faulty.REFUSES: ("unsupported", "NOT_IMPLEMENTED: no such kernel"),
        faulty.RAISES: ("error", "cannot open ~/lib.so"),
        faulty.EXITS: ("crashed", "sys.exit(3)"),
        faulty.FAILS_SECOND_ROUND: ("error", "FileExistsError"),
        8: ("ok", None),
    }
    done = shell(f"{GEMM} --rounds 2 --timeout 10 -p m={','.join(map(str, expected))}", status=1)
    run = read_run(shell.folder / "run.json")
    assert run.complete
    assert [r.params["m"] for r in run.results] == list(expected)
    for result, (status, reason) in zip(run.results, expected.values(), strict=True):
        assert result.status == status
        if reason is None:
            assert len(result.rounds) == 2
        else:
            assert reason in result.reason
            assert (result.latency_s, result.throughput, result.rounds) == (None, None, ())
    assert str(shell.home) not in (shell.folder / "run.json").read_text()
    assert "\x1b" not in done.stdout + done.stderr


def test_a_refusal_does_not_fail_the_run(shell):
    assert "unsupported" in shell(f"{GEMM} -p m={faulty.REFUSES}").stdout


def stop_half_way(shell, how):
    (shell.folder / "stall").touch()
    with shell.start(f"{GEMM} --rounds 2 --tag a=b -p m=8,{faulty.STALLS}") as parent:
        try:
            wait_until((shell.folder / "stalled").exists)
            family = psutil.Process(parent.pid).children(recursive=True)
            assert "sleep" in [process.name() for process in family]
            parent.send_signal(how)
            _, err = parent.communicate(timeout=60)
        finally:
            parent.kill()
    wait_until(lambda: all(map(is_gone, family)), seconds=10)
    (shell.folder / "stall").unlink()
    return parent.returncode, err


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_a_valid_file_and_no_process_and_resumes(shell, how):
    status, err = stop_half_way(shell, how)
    if how != signal.SIGKILL:
        assert status == 130
        assert "--resume run.json" in err
    before = read_run(shell.folder / "run.json")
    assert not before.complete
    assert [len(result.rounds) for result in before.results] == [1]

    shell("run --resume run.json")
    after = read_run(shell.folder / "run.json")
    assert (after.complete, after.id, after.tags) == (True, before.id, {"a": "b"})
    assert [len(result.rounds) for result in after.results] == [2, 2]
    assert after.results[0].rounds[0] == before.results[0].rounds[0]


def test_resuming_under_other_conditions_is_refused(shell):
    stop_half_way(shell, signal.SIGTERM)
    file = shell.folder / "run.json"
    original = file.read_text()
    assert "Leave out" in shell("run --resume run.json --rounds 9", status=2).stderr

    shell.env["FAULTY_VERSION"] = "2"
    assert "faulty 1 is now 2" in shell("run --resume run.json", status=2).stderr
    assert file.read_text() == original
    del shell.env["FAULTY_VERSION"]

    for part, field, expected in [
        ("machine", "host", "began on other"),
        ("machine", "hardware", "(other)"),
        ("machine", "governor", "governor other"),
        ("settings", "plan_digest", "have changed"),
    ]:
        edited = json.loads(original)
        edited[part][field] = "other"
        file.write_text(json.dumps(edited))
        assert expected in shell("run --resume run.json", status=2).stderr


def test_an_existing_file_is_replaced_only_on_request(shell):
    file = shell.folder / "run.json"
    file.write_text("precious")
    assert "--overwrite" in shell(f"{GEMM} -p m=8", status=2).stderr
    shell(f"{GEMM} -p m=8 --overwrite --dry-run")
    assert file.read_text() == "precious"
    shell(f"{GEMM} -p m=8 --rounds 1 --overwrite")
    assert read_run(file).complete


def test_a_plugin_that_fails_to_load_stops_nothing_else(shell):
    (shell.site / "broken.py").write_text("raise RuntimeError('no licence')")
    shell.register("backends", broken="broken:backend", absent="not_there:backend")
    said = " ".join(shell("devices").stdout.split())
    assert "no licence" in said
    assert "pip install not_there" in said
    assert "numpy:cpu" in said


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("run gem", "Did you mean 'gemm'"),
        ("run gemm -p q=1", "Unknown parameter"),
        ("run gemm --precision fp12", "Unknown precision"),
        ("run gemm --backend tourch", "Did you mean 'torch'"),
        ("run gemm --backend numpy --device cuda", "cuda"),
        ("run gemm -p m=0", "at least 1"),
        ("run gemm -p m=9000000 -p n=9000000", "No case fits in memory"),
        (
            "run gemm " + " ".join(f"-p {p}={','.join(map(str, range(1, 51)))}" for p in "mnk"),
            "100,000",
        ),
        ("run broken.toml", "not valid TOML"),
        ("run -k nothing", "No case id"),
        ("run -k \udcff", "not valid text"),
        ("run -o out/", "does not exist"),
        ("run --rounds 3000000", "whole number"),
        ("run --rounds 0", "whole number"),
        ("run --timeout nan", "positive"),
        ("run -o cut.json/new/run.json", "Not a directory"),
        ("run -o /dev/null", "not a regular file"),
        ("show cut.json", "truncated"),
        ("run --resume newer.json", "Upgrade"),
    ],
)
def test_bad_input_exits_2_with_cause_and_remedy(shell, arguments, expected):
    (shell.folder / "broken.toml").write_text("[[case]\n")
    (shell.folder / "cut.json").write_text('{"schema_version": 1, "id": "2026')
    (shell.folder / "newer.json").write_text('{"schema_version": 99}')
    done = shell(arguments, status=2)
    assert expected in done.stderr
    assert len(done.stderr.splitlines()) >= 2
    assert done.stdout == ""
    assert not (shell.folder / "results").exists()

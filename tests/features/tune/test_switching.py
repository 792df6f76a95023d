"""Every command here only writes a file."""

import os
import pty
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from flopwatt.features.tune.applied.options import SettingOptions
from flopwatt.features.tune.applied.switching import SettingFailed, Switch

APPLY = """sh -c 'echo "$1" >> log' sh {}"""
UNDO = "sh -c 'echo undo >> log'"
SEARCH = """
import sys
from flopwatt.features.tune.applied.options import SettingOptions
from flopwatt.features.tune.applied.switching import Switch

axes = SettingOptions(setting=["w=1"], apply=sys.argv[1:2], undo=sys.argv[2:]).axes()
with Switch(axes) as switch:
    switch.apply({"w": "1"})
"""
# Waits until the test lets it go on.
HELD = "touch began; until [ -e go ]; do sleep 0.01; done"


@pytest.fixture(autouse=True)
def log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (file := tmp_path / "log").touch()
    return lambda: file.read_text().splitlines()


def switch_of(apply=APPLY, undo=UNDO, **more):
    return Switch(SettingOptions(setting=["w=1,2"], apply=[apply], undo=[undo]).axes(), **more)


def wait_for(file):
    deadline = time.monotonic() + 60
    while not file.exists():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_value_is_applied_only_when_it_changes_and_undone_once(log):
    with switch_of() as switch:
        for value in ("1", "1", "$(id) *", "1"):
            switch.apply({"w": value, "mode": "eager"})
    assert log() == ["1", "$(id) *", "1", "undo"]


def test_undo_needs_no_temporary_folder(log, tmp_path, monkeypatch):
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    with switch_of() as switch:
        switch.apply({"w": "1"})
        folder.rmdir()
    assert log() == ["1", "undo"]


def test_nothing_is_undone_if_nothing_was_applied(log):
    with pytest.raises(KeyError), switch_of():
        raise KeyError
    assert log() == []


def test_settings_are_undone_in_reverse_after_an_exception(log):
    undos = [UNDO, UNDO.replace("undo", "second")]
    axes = SettingOptions(setting=["a=1", "b=2"], apply=[APPLY] * 2, undo=undos).axes()
    with pytest.raises(KeyError), Switch(axes) as switch:
        switch.apply({"a": "1", "b": "2"})
        raise KeyError
    assert log() == ["1", "2", "second", "undo"]


@pytest.mark.parametrize(
    ("ending", "words"), [("exit 4", "exited with status 4"), ("sleep 60", "did not end within")]
)
def test_a_command_that_fails_or_hangs_is_reported_and_undone(log, ending, words):
    apply = f"sh -c 'echo secret >&2; {ending}' sh {{}}"
    with pytest.raises(SettingFailed) as failure, switch_of(apply, timeout_s=1.5) as switch:
        switch.apply({"w": "1"})
    assert words in failure.value.cause and "secret" in failure.value.cause
    assert failure.value.reason == "--apply for w=1 failed"
    assert log() == ["undo"]


def test_a_failed_undo_gives_the_line_to_run_and_keeps_the_earlier_failure():
    with pytest.raises(SettingFailed) as failure, switch_of("false {}", "false 'a b'") as switch:
        switch.apply({"w": "1"})
    assert str(failure.value).splitlines() == [
        "--apply for w=1 exited with status 1.",
        "THE MACHINE MAY STILL BE CHANGED: --undo exited with status 1.",
        "Run this yourself: false 'a b'",
    ]


def test_the_search_undoes_if_the_guardian_is_killed(log):
    before = set(psutil.Process().children())
    with pytest.raises(SettingFailed, match="was ended"), switch_of() as switch:
        switch.apply({"w": "1"})
        [guardian] = set(psutil.Process().children()) - before
        guardian.kill()
        switch.apply({"w": "2"})
    assert log() == ["1", "undo"]


def test_a_group_killed_during_an_apply_is_undone_after_it_and_told_of_a_failure(log, tmp_path):
    commands = [f"sh -c '{HELD}; echo $1 >> log' sh {{}}", "sh -c 'echo undo >> log; exit 1'"]
    search = subprocess.Popen(
        [sys.executable, "-c", SEARCH, *commands], stderr=subprocess.PIPE, process_group=0
    )
    wait_for(tmp_path / "began")
    os.killpg(search.pid, signal.SIGKILL)
    search.wait()
    (tmp_path / "go").touch()
    assert b"Run this yourself: sh -c" in search.communicate(timeout=60)[1]
    assert log() == ["1", "undo"]


def test_no_signal_cuts_the_undo_short(log, tmp_path):
    before = set(psutil.Process().children(recursive=True))

    def interrupt():
        wait_for(tmp_path / "began")
        started = set(psutil.Process().children(recursive=True)) - before
        for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            for process in started:
                if process.is_running() and process.ppid() == os.getpid():
                    process.send_signal(stop)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)
            time.sleep(0.05)
        (tmp_path / "go").touch()

    with switch_of(undo=f"sh -c '{HELD}; echo undo >> log'") as switch:
        switch.apply({"w": "1"})
        threading.Thread(target=interrupt, daemon=True).start()
    assert log() == ["1", "undo"]


def test_a_command_that_asks_for_a_password_fails_at_once(log):
    """It keeps the terminal's session, which sudo's remembered password needs."""
    ours, theirs = pty.openpty()
    take_terminal = "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0)"
    search = subprocess.run(
        [sys.executable, "-c", take_terminal + SEARCH, "sh -c 'read x < /dev/tty' sh {}", UNDO],
        stdin=theirs,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    os.close(ours)
    os.close(theirs)
    assert b"asked for the terminal" in search.stderr
    assert log() == ["undo"]

"""Runs the command in this process, so that a test can reach each case's ranks."""

import tempfile
import time

import psutil
import pytest

from flopwatt import plugins, read_run
from flopwatt.cli.main import main
from flopwatt.core.ranks.group import RankGroup
from flopwatt.core.runner.measure_round import MeasureRound
from support.brief import shorten_timings
from support.shell import is_gone

STALL_S = 2.0


def suite_of(cases):
    """Each is a collective's name, bytes, ranks and precision."""
    entry = '[[case]]\nworkload = "{}"\nparams = {{ bytes = {}, ranks = {} }}\nprecision = "{}"\n'
    return "".join(entry.format(*case) for case in cases)


def run_watched(shell, scratch, suite, options, upon):
    """The run, in which some case must fail. No process or folder may outlive it.

    `upon` gets a case's size and its ranks' processes as timing begins. If it returns true, the
    case has a short time-out, in which the ranks could not have started.
    """
    send, receive, seen = RankGroup.send, RankGroup.receive, {}

    def sending(group, task):
        if isinstance(task, MeasureRound):
            ranks = [psutil.Process(member.pulse(0).pid) for member in group._members]
            seen["stalls"] = upon(seen["bytes"], ranks)
        else:
            seen.update(bytes=task.item.case.params.get("bytes"), stalls=False)
        send(group, task)

    def receiving(group, task, timeout_s, *more):
        if not seen["stalls"]:
            return receive(group, task, timeout_s, *more)
        began = time.monotonic()
        outcome = receive(group, task, STALL_S)
        assert time.monotonic() - began < STALL_S + 10
        return outcome

    (shell.folder / "suite.toml").write_text(suite)
    before = set(psutil.Process().children(recursive=True))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(shell.folder)
        patch.syspath_prepend(shell.site)
        patch.setenv("PYTHONPATH", shell.env["PYTHONPATH"])
        shorten_timings(patch)
        patch.setattr(tempfile, "tempdir", str(scratch))
        # A launcher's variables and a user's interface, which a local run must not follow.
        patch.setenv("RANK", "5")
        patch.setenv("MASTER_ADDR", "127.0.0.1")
        patch.setenv("GLOO_SOCKET_IFNAME", "absent0")
        patch.setattr(RankGroup, "send", sending)
        patch.setattr(RankGroup, "receive", receiving)
        plugins.registered.cache_clear()
        try:
            with pytest.raises(SystemExit) as stop:
                main(f"run suite.toml --rounds 1 --no-energy -o run.json {options}".split())
        finally:
            plugins.registered.cache_clear()
    assert stop.value.code == 1
    assert all(map(is_gone, set(psutil.Process().children(recursive=True)) - before))
    assert not list(scratch.glob("flopwatt*"))
    return read_run(shell.folder / "run.json")

"""Real Slurm with three nodes, in namespaces of its own: it has no authentication."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

NODES = ("n1", "n2", "n3")
_PROGRAMS = ("slurmctld", "slurmd", "sbatch", "squeue", "sinfo", "scancel", "scontrol")
_TOOLS = ("unshare", "nsenter", "ip")
# The first process of the namespace takes all the others with it when it ends.
_UNSHARE = ("unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child")

_CONFIGURATION = """\
ClusterName=test
SlurmctldHost=localhost
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,bf_interval=1
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/%n
SlurmctldPidFile={home}/controller.pid
SlurmdPidFile={home}/%n.pid
GresTypes=gpu
NodeName=n[1-3] NodeHostname=localhost Port=[17001-17003] Gres=gpu:1
PartitionName=main Nodes=ALL Default=YES
"""
# Slurm resolves names only where there is an address besides 127.0.0.1. `read` ends with the
# pipe, so the servers go even if the tests are killed.
_START = """\
set -e
ip link set lo up
ip address add 127.0.0.2/8 dev lo
slurmctld -D &
for node in n1 n2 n3; do slurmd -D -N $node & done
read -r _
"""


def _path():
    return os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/sbin"])


def obstacle():
    """Why Slurm cannot run here, if it cannot."""
    for name in (*_PROGRAMS, *_TOOLS):
        if shutil.which(name, path=_path()) is None:
            return f"{name} is not on PATH: .ci/run installs Slurm"
    # Some containers allow a namespace, but no address in it.
    probe = [
        *_UNSHARE,
        shutil.which("ip", path=_path()),
        "address",
        "add",
        "127.0.0.2/8",
        "dev",
        "lo",
    ]
    if os.getuid() != 0 or subprocess.run(probe, capture_output=True).returncode:
        return "Slurm is started only in private namespaces, which need root"
    return None


def until(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"Gave up waiting for {what}.")
        time.sleep(0.1)
    return value


class Cluster:
    """Commands join its network, which is all that a client needs."""

    def __init__(self, pid, variables):
        self._enter = ["nsenter", f"--target={pid}", "--net", "--"]
        self._variables = variables
        self.started = []

    def start(self, *command, cwd=None):
        process = subprocess.Popen(
            [*self._enter, *map(str, command)],
            cwd=cwd,
            env=self._variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.started.append(process)
        return process

    def flopwatt(self, *arguments, cwd=None):
        return self.start(sys.executable, "-m", "flopwatt", *arguments, cwd=cwd)

    def ask(self, *command, check=True):
        process = self.start(*command)
        out, err = process.communicate(timeout=60)
        assert process.returncode == 0 or not check, err
        return out

    def jobs(self, states):
        """Each such job's id, and the node that it asked for."""
        lines = self.ask("squeue", "-h", "-t", states, "-o", "%i %n").splitlines()
        return dict(line.split() for line in lines)

    def idle(self):
        return self.ask("sinfo", "-hN", "-o", "%T", check=False).split() == ["idle"] * len(NODES)


@contextmanager
def real_cluster(home: Path):
    if why := obstacle():
        (pytest.fail if os.environ.get("FLOPWATT_REQUIRE_SLURM") == "1" else pytest.skip)(why)
    (home / "state").mkdir()
    (home / "slurm.conf").write_text(_CONFIGURATION.format(home=home))
    (home / "gres.conf").write_text("Name=gpu File=/dev/null\n")
    theirs = ("SLURM", "SBATCH_", "SQUEUE_", "SINFO_", "SCANCEL_")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(theirs)}
    variables |= {"SLURM_CONF": str(home / "slurm.conf"), "PATH": _path()}
    with (home / "log").open("wb") as log:
        servers = subprocess.Popen(
            [*_UNSHARE, "bash", "-c", _START],
            env=variables,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
        )
    cluster = Cluster(servers.pid, variables)
    try:
        # No client starts until the namespace exists, or it would join the machine's own.
        until(lambda: (home / "controller.pid").exists(), f"slurmctld; see {home / 'log'}")
        until(cluster.idle, f"three idle nodes; see {home / 'log'}")
        yield cluster
    finally:
        for process in cluster.started:
            process.kill()
            with suppress(ValueError):
                process.communicate()
        servers.stdin.close()
        servers.wait(timeout=60)

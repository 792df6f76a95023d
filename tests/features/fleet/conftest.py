import pytest

from flopwatt.features.fleet import steps as fleet_steps
from support.commands import Commands
from support.slurm_standin import FakeSlurm


@pytest.fixture
def slurm(monkeypatch):
    fake, real = FakeSlurm(), fleet_steps.Slurm
    monkeypatch.setattr("flopwatt.features.fleet.slurm.Slurm", lambda: real(fake))
    monkeypatch.setattr("flopwatt.features.fleet.clock.Clock", lambda: fake.clock)
    return fake


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch, slurm):
    """Runs commands in an empty folder, on the stand-in."""
    monkeypatch.chdir(tmp_path)
    return Commands(capsys)


@pytest.fixture
def fleet(cli, slurm):
    """Gives the status, and each node's state in words. Another Python spares a worker."""

    def run(*more, start=("gemm", "--partition", "main", "--python", "/nodes/python")):
        slurm.clock.interrupted = False
        status, data = cli.json("fleet", *start, "-o", "out", *more)
        return status, {n["node"]: f"{n['state']}: {n['detail']}" for n in data["nodes"]}

    return run

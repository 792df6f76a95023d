"""A scheduler may stop `run` before it knows whether it joins a job."""

import signal

import pytest

from flopwatt.core.job import roles
from support.commands import Commands


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP])
def test_a_stop_while_the_role_is_taken_exits_as_an_interrupt(stop, monkeypatch, capsys, request):
    before = signal.signal(stop, signal.SIG_DFL)
    request.addfinalizer(lambda: signal.signal(stop, before))

    def stopped(_):
        assert signal.getsignal(stop) != signal.SIG_DFL, "it would end this process"
        signal.raise_signal(stop)

    monkeypatch.setattr(roles, "take_role", stopped)
    assert Commands(capsys)("run", "gemm")[0] == 130

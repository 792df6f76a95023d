"""One rank in this process. tests/endtoend/test_gloo.py has several."""

import os
import socket
from datetime import timedelta
from unittest.mock import patch

import numpy as np
import psutil
import pytest
import torch.distributed as dist

from flopwatt.backends import interfaces
from flopwatt.backends.base import CPU, Unsupported
from flopwatt.backends.ranks import COLLECTIVE, CollectiveJob, Peers
from flopwatt.backends.torch import backend, group, meeting
from flopwatt.backends.torch.refusals import translated
from flopwatt.forms.collective.operations import OPERATIONS
from support.torch_devices import Accelerator

DATA = np.arange(1, 7, dtype=np.float32)
USERS = {"GLOO_SOCKET_IFNAME": "ib0", "NCCL_SOCKET_IFNAME": "ib", "NCCL_COMM_ID": "node7:1"}


def peers_at(address, **more):
    return Peers(rank=0, count=1, address=str(address), timeout_s=5, **more)


def prepared(operation, device=CPU):
    job = CollectiveJob(
        operation=operation, inputs=[DATA], precision="fp32", device=device, peers=peers_at("")
    )
    return backend.collective(job)


@pytest.fixture
def alone(tmp_path, monkeypatch):
    monkeypatch.setattr(group, "_connection", None)
    with patch.dict(os.environ):
        yield backend.join(CPU, peers_at(tmp_path / "meeting"))
    dist.destroy_process_group()


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_single_rank_gets_its_own_data_over_no_link(alone, operation):
    call, begun = prepared(operation), alone.begun()
    assert call.fetch(call.run())[0].tolist() == DATA.tolist()
    assert (call.inspect().link, alone.begun()) == ("none", begun + 1)


def test_ranks_agree_on_a_value_exactly(alone):
    assert alone.largest(2**53 - 1) == 2**53 - 1


def test_a_card_is_waited_for_and_named(alone, monkeypatch):
    with Accelerator("cuda", monkeypatch) as card:
        card.stand_in(dist, "all_to_all_single", lambda output, sent: output.copy_(sent))
        call = prepared("all_to_all", next(d for d in backend.devices() if d.slot == "cuda:0"))
        handle = call.run()
        assert card.pending
        call.wait(handle)
        assert not card.pending
        call.refill()
        assert not card.pending
        assert (call.inspect().device, call.device_bytes()) == ("cuda:0", 2 * DATA.nbytes)


def test_a_device_that_cannot_be_a_rank_says_why(monkeypatch, tmp_path):
    with Accelerator("mps", monkeypatch):
        cpu, mps = backend.devices()
    assert (COLLECTIVE in cpu.forms, cpu.rank_obstacle) == (True, None)
    assert COLLECTIVE not in mps.forms and "no library for mps" in mps.rank_obstacle
    monkeypatch.setattr(dist, "is_available", lambda: False)
    assert COLLECTIVE not in backend.devices()[0].forms
    with pytest.raises(Unsupported, match=r"has no torch\.distributed"):
        backend.join(CPU, peers_at(tmp_path / "meeting"))


def test_ranks_on_one_machine_keep_to_loopback_whatever_the_user_has_set():
    interfaces.choose(peers_at("meeting"), variables := dict(USERS))
    assert variables["GLOO_SOCKET_IFNAME"] == variables["CCL_KVS_IFACE"] == interfaces.LOOPBACK
    assert (variables["NCCL_SOCKET_IFNAME"], variables["NCCL_RAS_ENABLE"]) == ("=lo", "0")
    assert "NCCL_COMM_ID" not in variables


def test_across_nodes_the_users_interfaces_hold_or_else_the_route_decides():
    # 127.0.0.1 in a spelling that counts as a node's name.
    peers = peers_at("127.1:9", across_nodes=True)
    interfaces.choose(peers, variables := dict(USERS))
    assert variables == USERS
    interfaces.choose(peers, variables := {})
    assert variables == {"GLOO_SOCKET_IFNAME": interfaces.LOOPBACK}


def test_a_store_listens_only_at_the_jobs_address_and_ignores_torchruns(monkeypatch):
    # As for the address of a real network.
    monkeypatch.setattr(Peers, "on_loopback", False)
    monkeypatch.setenv("TORCHELASTIC_USE_AGENT_STORE", "True")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    store = meeting.store(peers_at(f"127.0.0.1:{port}", across_nodes=True), timedelta(seconds=9))
    assert store.add("count", 2) == 2
    held = [each for each in psutil.Process().net_connections() if each.status == "LISTEN"]
    assert [each.laddr.ip for each in held if each.laddr.port == port] == ["127.0.0.1"]


def test_the_cause_of_an_nccl_error_comes_first():
    text = "NCCL error in: NCCLUtils.cpp:93\nncclSystemError: see log\nLast error:\nNo route"
    with pytest.raises(RuntimeError, match=r"^NCCL failed: No route$"), translated():
        raise dist.DistBackendError(text)

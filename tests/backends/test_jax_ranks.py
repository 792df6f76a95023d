"""What needs no second device. tests/endtoend/test_jax_collectives.py has several."""

import os
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import jax
import numpy as np
import pytest
from jax.sharding import AbstractMesh, PartitionSpec

from flopwatt.backends.base import CPU, Device, Unsupported
from flopwatt.backends.jax import backend, carriers, collectives, hlo, mesh
from flopwatt.backends.ranks import CollectiveJob, Peers
from flopwatt.core.plan.groups import group_of
from flopwatt.graph.data import DTYPES
from support.jax_standins import HOPPER, pose_as


@pytest.fixture
def own_nccl_log():
    with patch.dict(os.environ):
        carriers.watch("cuda")
        yield Path(os.environ["NCCL_DEBUG_FILE"])
    carriers._log()._file.close()
    carriers._log.cache_clear()


def test_one_process_drives_the_ranks():
    assert backend.devices()[0].ranks_share_process


def prepared(operation, precision="fp32", ranks=1, device=CPU):
    inputs = [np.arange(4).astype(DTYPES[precision])] * ranks
    device = group_of([device] * ranks)
    return backend.collective(
        CollectiveJob(
            operation=operation, inputs=inputs, precision=precision, device=device, peers=None
        )
    )


def test_too_few_host_devices_are_an_error():
    had = len(jax.devices())
    with pytest.raises(RuntimeError, match=f"{had} of {had + 1} host devices"):
        prepared("all_reduce", ranks=had + 1)


@pytest.mark.parametrize(
    ("operation", "precision"), [("all_reduce", "fp64"), ("all_gather", "bf16")]
)
def test_the_precision_is_the_type_of_the_elements(operation, precision):
    call = prepared(operation, precision)
    (output,) = call.fetch(call.run())
    assert (output.dtype, output.tolist()) == (DTYPES[precision], [0, 1, 2, 3])


def test_a_sum_that_would_move_twice_the_bytes_is_refused():
    with pytest.raises(Unsupported, match="would send bf16 as 32 bits"):
        prepared("all_reduce", "bf16")


def test_calls_write_into_one_buffer_which_a_refill_clears():
    call = prepared("all_reduce")
    address = call.run()[0].unsafe_buffer_pointer()
    assert call.fetch(latest := call.run())[0].tolist() == [0, 1, 2, 3]
    assert call.run()[0].unsafe_buffer_pointer() == address
    call.refill()
    assert not call.fetch(latest)[0].any()


def test_a_card_reduces_in_place(monkeypatch, own_nccl_log):
    (card,) = pose_as(monkeypatch, "cuda", [HOPPER])
    monkeypatch.setitem(collectives.OPERATIONS, "all_reduce", (lambda x: 2 * x, "all-reduce"))
    call = prepared("all_reduce", device=card)
    call.run()
    assert call.fetch(call.run())[0].tolist() == [0, 4, 8, 12]
    call.refill()
    assert call.fetch(call.run())[0].tolist() == [0, 2, 4, 6]
    assert (call.inspect().device, os.environ["NCCL_SOCKET_IFNAME"]) == ("cuda:0", "=lo")


def test_calls_on_a_cpu_are_never_queued():
    call = prepared("all_reduce")
    assert call.wait is None and call.run()[0].is_ready()


@pytest.mark.parametrize("ranks", range(1, 10))
def test_a_broadcast_by_sends_reaches_every_rank(ranks):
    def permute(x, axis, pairs):
        sends.extend(pairs)
        senders = np.zeros(ranks, int) - 1
        senders[[to for _, to in pairs]] = [sender for sender, _ in pairs]
        return np.where(senders < 0, 0, x[senders])

    sends = []
    lax = SimpleNamespace(
        axis_size=lambda _: ranks,
        axis_index=lambda _: np.arange(ranks),
        select=np.where,
        ppermute=permute,
    )
    with patch.object(collectives, "lax", lax):
        received = collectives._broadcast_by_sends(np.arange(ranks) + 7)
    assert (received.tolist(), len(sends)) == ([7] * ranks, ranks - 1)


@pytest.mark.parametrize("operation", collectives.OPERATIONS)
def test_each_collective_lowers_to_its_own_instruction_for_a_gpu(operation):
    function, instruction = collectives.OPERATIONS[operation]
    split, four = PartitionSpec(mesh.AXIS), AbstractMesh((4,), (mesh.AXIS,))
    spread = jax.shard_map(function, mesh=four, in_specs=split, out_specs=split, check_vma=False)
    traced = jax.jit(spread).trace(jax.ShapeDtypeStruct((64,), "bfloat16"))
    text = traced.lower(lowering_platforms=("cuda",)).as_text("hlo")
    assert hlo.collectives(text) == [(instruction, 16)]


def test_an_asynchronous_collective_counts_once():
    text = """
  %all-gather-start = (bf16[8]{0}, bf16[32]{0}) all-gather-start(%param), dimensions={0}
  %all-gather-done = bf16[32]{0} all-gather-done(%all-gather-start)
  %fusion = f32[32]{0} fusion(%all-gather-done), metadata={op_name="all-reduce"}
  %reduce-scatter-start = ((f32[32]{0}), f32[8]{0}) reduce-scatter-start(%fusion)
"""
    assert hlo.collectives(text) == [("all-gather", 16), ("reduce-scatter", 32)]


def test_a_tpu_cannot_be_a_process_of_its_own():
    peers = Peers(rank=0, count=2, address="", timeout_s=1)
    with pytest.raises(Unsupported, match="all of a machine's tpu devices"):
        backend.join(Device(slot="tpu:0"), peers)


@pytest.mark.parametrize(
    ("second", "link"),
    [
        ({"coords": [1, 0]}, "ICI"),
        ({"coords": [0, 0]}, None),
        ({"coords": [1, 0], "slice_index": 1}, None),
    ],
)
def test_only_different_chips_of_one_slice_are_joined_by_ici(second, link):
    handles = [SimpleNamespace(coords=[0, 0]), SimpleNamespace(**second)]
    assert carriers.within_process("tpu", handles).link == link


def test_nccl_says_its_version_and_every_process_its_links(own_nccl_log):
    own_nccl_log.write_text("NCCL version 2.28.9+cuda13.0\n0[0] -> 1[1] via SHM/direct/direct\n")
    found = carriers.between_processes("cuda", lambda own: [own, "IB"])
    assert (found.library.partition(" (")[0], found.link) == ("NCCL 2.28.9", "IB + shared memory")
    assert carriers.between_processes("cuda", lambda own: [own, ""]).link is None

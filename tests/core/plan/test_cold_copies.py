import numpy as np
import pytest
from msgspec.structs import replace

from flopwatt.backends.base import CPU, Device, Job
from flopwatt.backends.numpy import backend
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.estimate import item_seconds
from flopwatt.core.plan.matrix import combine
from flopwatt.core.plan.records import Target
from flopwatt.forms.graph.form import build
from flopwatt.graph.data import generate
from flopwatt.schema.run import Machine, Selection

MIB, GIB = 2**20, 2**30


def gemm(side):
    """Its inputs take 8 MiB at a side of 1024."""
    (case,) = expand(
        Selection(what="gemm", params=dict.fromkeys("mnk", (side,)), caches=("Cold",))
    ).cases
    return case


def cold(side, device=CPU, **machine):
    machine = Machine(host="h", hardware="h", **{"cache_bytes": 32 * MIB, **machine})
    (item,) = combine([gemm(side)], [Target(backend="b", device=device)], machine, {})
    assert item.options == {"cache": "cold"}
    return item


@pytest.mark.parametrize(
    ("side", "device", "copies"),
    [
        (1024, CPU, 9),
        (8192, CPU, 2),
        (1024, Device(slot="cuda:0", memory_bytes=GIB, cache_bytes=50 * MIB), 14),
        (1024, Device(slot="cuda:0", memory_bytes=GIB, cache_bytes=4 * MIB), 2),
        (1024, Device(slot="gpu", cache_bytes=4 * MIB), 9),
        (1024, Device(slot="rocm:0", memory_bytes=16 * GIB), 129),
    ],
)
def test_the_other_copies_overflow_twice_the_cache(side, device, copies):
    item = cold(side, device)
    assert (item.copies, item.skip) == (copies, None)


@pytest.mark.parametrize(
    ("side", "device", "machine", "reason"),
    [
        (32, CPU, {}, "8,193 copies"),
        (1024, CPU, {"cache_bytes": None}, "cache of cpu is unknown"),
        (1024, Device(slot="npu"), {}, "cache of npu is unknown"),
        (1024, CPU, {"memory_bytes": 400 * MIB}, "with 9 copies for cold caches it needs"),
        (1024, Device(slot="rocm:0", memory_bytes=GIB), {}, "rocm:0 has 1.0 GiB"),
    ],
)
def test_what_cannot_be_made_cold_is_skipped(side, device, machine, reason):
    item = cold(side, device, **machine)
    assert item.skip_status == "skipped"
    assert reason in item.skip


def test_cache_comes_from_the_command_then_the_entry_then_the_suite(plan):
    entry = '[[case]]\nworkload = "gemm"\n'
    suite = f'cache = "cold"\n{entry}{entry}params = {{ m = 9 }}\ncache = ["warm", "cold"]'
    for cache, expected in [(None, [True, False, True]), ("warm", [False, False])]:
        items = plan(suite, backends=("numpy",), caches=(cache,) if cache else ()).items
        assert [item.copies > 1 for item in items] == expected
        assert ["cache" in item.options for item in items] == expected


def test_copies_lengthen_the_estimate():
    item = cold(64)
    assert item_seconds(item, 2) > item_seconds(replace(item, copies=1), 2) + 1


def test_a_numpy_replica_has_operands_and_outputs_of_its_own():
    _, graph = build(gemm(8))
    data = generate(graph, "fp32")
    job = Job(graph=graph, data=data, precision="fp32", device=CPU, threads=1, cold=True)
    first = backend.prepare(job)
    replica = first.replicate()
    expected = np.matmul(*data.values())
    for value in data.values():
        value.fill(0)
    (copied,), (original,) = replica.fetch(replica.run()), first.fetch(first.run())
    np.testing.assert_allclose(copied, expected, rtol=1e-5)
    assert not original.any()

"""Planted faults must cost a case its number."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from flopwatt import Device, Job, Ran, workload
from flopwatt.backends.numpy import backend
from flopwatt.core.measure.memory import HostPeak
from flopwatt.core.measure.proof import Proof
from flopwatt.core.measure.timing import Timer
from flopwatt.core.measure.trial import measure
from flopwatt.core.measure.verified import verify
from flopwatt.core.plan.workloads import with_defaults
from flopwatt.graph.data import generate
from flopwatt.graph.reference import reference
from flopwatt.graph.tolerance import tolerance
from flopwatt_kernels.attention import attention
from flopwatt_kernels.gemm import gemm
from flopwatt_kernels.yolo import yolo
from support.clocks import FakeClock

SMALL = {"m": 16, "n": 16, "k": 64}


def outcome(workload, params, precision="fp32", *, kernel=None, data=None, **changes):
    """The NumPy backend's outcome, with a kernel, its data or parts of its call replaced."""
    graph = workload.build(with_defaults(workload, params))
    values = generate(graph, precision)
    proof = Proof(
        device="cpu",
        precision=precision,
        error=reference(graph, values).error,
        tolerance=tolerance(workload, graph, precision),
    )
    if data is not None:
        data(graph, values)
    job = Job(
        graph=graph,
        data=values,
        precision=precision,
        device=Device(slot="cpu"),
        threads=1,
        kernel=kernel,
    )
    clock = FakeClock()

    def prepare():
        clock.pass_time(7)
        call = backend.prepare(job)
        yield replace(call, wait=lambda _: clock.pass_time(0.25), **changes)

    return measure(verify(prepare(), proof, Timer(clock, clock.pass_time)), HostPeak())


def test_a_backends_warning_is_kept_with_the_figures():
    warning = "slow-build: it lacks AVX2; build it again"
    found = outcome(gemm, SMALL, warnings=(warning,))
    assert (found.status, found.warnings) == ("ok", (warning,))


def assert_wrong(found, reason):
    assert (found.status, found.round) == ("wrong", None)
    assert reason in found.reason


def test_an_honest_call_is_timed_apart_from_its_preparation():
    found = outcome(gemm, SMALL, kernel=np.matmul)
    assert found.status == "ok"
    assert (found.round.prepare_s, found.round.first_call_s) == pytest.approx((7, 0.25))
    assert (found.round.median_s, found.round.calls_per_s) == pytest.approx((0.25, 4))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_top_left_causal_mask_is_wrong(precision):
    def top_left(*qkv):
        tensors = map(torch.from_numpy, qkv)
        return torch.nn.functional.scaled_dot_product_attention(*tensors, is_causal=True).numpy()

    square = {"heads": 2, "q_len": 7, "head_dim": 8, "causal": True}
    assert outcome(attention, square, precision, kernel=top_left).status == "ok"
    found = outcome(attention, {**square, "kv_len": 8}, precision, kernel=top_left)
    assert_wrong(found, "relative error")


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_a_dropped_first_layer_bias_is_wrong(precision):
    def drop(graph, values):
        values[graph.nodes[0].inputs[2]][:] = 0

    assert_wrong(outcome(yolo, {"size": 64}, precision, data=drop), "relative error")


def test_one_nan_is_wrong():
    def poisoned(a, b):
        product = a @ b
        product[3, 5] = np.nan
        return product

    assert_wrong(outcome(gemm, SMALL, kernel=poisoned), "NaN")


def test_an_all_zero_output_is_wrong():
    found = outcome(gemm, SMALL, kernel=lambda a, b: 0 * (a @ b))
    assert_wrong(found, "relative error 1.0e+00")


def test_an_output_of_another_shape_is_wrong():
    assert_wrong(outcome(gemm, SMALL, fetch=lambda _: [np.zeros(3, np.float32)]), "(3,)")


def test_fp32_computed_in_16_bits_is_wrong_whether_or_not_the_runtime_admits_it():
    def in_half(a, b):
        return (a.astype(np.float16) @ b.astype(np.float16)).astype(np.float32)

    assert_wrong(outcome(gemm, SMALL, kernel=in_half), "relative error")
    admitted = outcome(gemm, SMALL, inspect=lambda: Ran(device="cpu", precision="bf16"))
    assert_wrong(admitted, "computed in bf16, not fp32")
    assert_wrong(outcome(gemm, SMALL, inspect=lambda: Ran(device="cpu")), "does not say")


def test_a_call_that_spoils_its_operands_is_wrong():
    def spoiling(a, b):
        product = a @ b
        a *= 0.5
        return product

    calls = []

    def honest_at_first(a, b):
        calls.append(None)
        return a @ b if len(calls) < 4 else spoiling(a, b)

    assert_wrong(outcome(gemm, SMALL, kernel=honest_at_first), "after repeated calls")


def test_a_higher_precision_is_kept_and_labelled():
    found = outcome(gemm, SMALL, "fp16", inspect=lambda: Ran(device="cpu", precision="fp32"))
    assert (found.status, found.ran.emulated) == ("ok", True)


def test_another_device_is_misplaced():
    found = outcome(gemm, SMALL, inspect=lambda: Ran(device="cuda:0", precision="fp32"))
    assert (found.status, found.round) == ("misplaced", None)


PEAK = """
import numpy as np
from flopwatt.core.measure.memory import HostPeak
np.ones(2**25)
peak = HostPeak()
kept = np.ones(2**22)
peak.restart()
np.ones(2**23)
print(peak.read())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can reset a peak")
def test_the_memory_peak_is_the_case_s_own():
    # In a process of its own, since this one may free what other tests left at any moment.
    done = subprocess.run([sys.executable, "-c", PEAK], capture_output=True, check=True)
    assert int(done.stdout) == pytest.approx(8 * (2**22 + 2**23), rel=0.1)


@workload
def rectified(g):
    return g.relu(g.matmul(g.input("a", (16, 64)), g.input("b", (64, 16))))


def test_a_shallow_graph_does_not_get_a_deep_one_s_tolerance():
    def scaled(by):
        return lambda a, b: np.maximum(a @ b, 0) * np.float32(by)

    assert outcome(rectified, {}, "bf16", kernel=scaled(1)).status == "ok"
    assert_wrong(outcome(rectified, {}, "bf16", kernel=scaled(1.02)), "relative error")
    assert tolerance(yolo, yolo.build({"size": 32, "batch": 1}), "bf16") == 0.1

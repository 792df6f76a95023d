import weakref
from dataclasses import replace
from unittest.mock import Mock

import jax
import msgspec
import numpy as np
import pytest

from flopwatt.backends.base import CPU, Device, NoProfile, Unsupported
from flopwatt.backends.jax import calls, hlo, readback, trace
from flopwatt.backends.jax.devices import JaxDevice
from flopwatt.graph.reference import reference
from flopwatt.graph.tolerance import FP32
from support.jax_standins import HOPPER, TURING, pose_as, prepare, xspace
from support.vocabulary import GRAPHS

OLD = replace(TURING, ordinal=0)
TPU = Device(slot="tpu:0", locator="0")
OWN_OPS = [name for name in GRAPHS if name.startswith(("conv", "max_pool", "linear", "matmul"))]


@pytest.fixture
def h100(monkeypatch):
    return pose_as(monkeypatch, "cuda", [HOPPER])[0]


def error(graph, call, data):
    return reference(graph, data).error(call.fetch(call.run()))


@pytest.mark.parametrize("name", OWN_OPS)
def test_ops_and_layouts_for_a_gpu_are_right(h100, name):
    assert error(GRAPHS[name], *prepare(GRAPHS[name], h100)) < FP32


@pytest.mark.parametrize(
    ("card", "precision", "axes"),
    [(HOPPER, "fp32", (0, 2, 3, 1)), (OLD, "fp16", (0, 2, 3, 1)), (OLD, "fp32", (0, 1, 2, 3))],
)
def test_convolutions_are_laid_out_as_cudnn_takes_them(monkeypatch, card, precision, axes):
    graph = next(g for g in GRAPHS.values() if (g.nodes[0].op, len(g.sources)) == ("conv2d", 3))
    call, data = prepare(graph, pose_as(monkeypatch, "cuda", [card])[0], precision)
    for operand, source in zip(call.run.args[:2], graph.sources[:2], strict=True):
        assert np.array_equal(operand, data[source.tensor].transpose(axes))
    assert error(graph, call, data) < 1e-3


def read(device, name, precision, **more):
    ran = prepare(GRAPHS[name], device, precision, **more)[0].inspect()
    return ran.precision, ran.emulated


def at_default_precision(a, b):
    return jax.numpy.matmul(a, b, precision=jax.lax.Precision.DEFAULT)


@pytest.mark.parametrize("name", ["matmul", "conv2d", "attention"])
@pytest.mark.parametrize("precision", ["fp32", "tf32"])
def test_fp32_and_tf32_are_kept_apart(h100, name, precision):
    assert read(h100, name, precision) == (precision, False)


def test_a_kernel_that_allows_tf32_is_seen_where_the_card_has_it(h100, monkeypatch):
    assert read(h100, "matmul", "fp32", kernel=at_default_precision) == ("tf32", False)
    (old,) = pose_as(monkeypatch, "cuda", [OLD])
    assert read(old, "matmul", "fp32", kernel=at_default_precision) == ("fp32", False)


def test_a_tpu_has_only_bf16(monkeypatch):
    pose_as(monkeypatch, "tpu", [])
    assert read(TPU, "matmul", "bf16") == ("bf16", False)
    assert read(TPU, "matmul", "fp32") == read(TPU, "matmul", "fp16") == ("fp32", True)
    assert read(TPU, "matmul", "fp32", kernel=at_default_precision) == ("bf16", False)


@pytest.mark.parametrize("name", ["attention", "attention_grouped", "attention_causal_short_query"])
def test_fp16_attention_asks_a_tpu_for_no_algorithm_that_it_lacks(monkeypatch, name):
    pose_as(monkeypatch, "tpu", [])
    # The CPU lacks the same algorithm, and refuses it.
    with pytest.raises(Unsupported, match="F16_F16_F32"):
        prepare(GRAPHS[name], CPU, "fp16")
    call, data = prepare(GRAPHS[name], TPU, "fp16")
    assert error(GRAPHS[name], call, data) < 1e-3
    assert call.fetch(call.run())[0].dtype == np.float16
    ran = call.inspect()
    assert (ran.precision, ran.emulated) == ("fp32", True)


@pytest.mark.parametrize(
    ("words", "raised"),
    [
        ("UNIMPLEMENTED: no kernel for f16", Unsupported),
        ("INVALID_ARGUMENT: this device does not support f64", Unsupported),
        ("NOT_FOUND: No valid config found!", Unsupported),
        ("RESOURCE_EXHAUSTED: 2 GiB", MemoryError),
        ("INTERNAL: an illegal memory access", jax.errors.JaxRuntimeError),
        ("INTERNAL: CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDART", jax.errors.JaxRuntimeError),
    ],
)
def test_only_a_refusal_is_unsupported(words, raised):
    def kernel(a, b):
        raise jax.errors.JaxRuntimeError(words)

    with pytest.raises(raised, match=words):
        prepare(GRAPHS["matmul"], CPU, kernel=kernel)


MODULE = """HloModule jit_f
%fused (p: f32[8,8]) -> f32[8,8] {{
  %p = f32[8,8]{{1,0}} parameter(0)
  ROOT %e = f32[8,8]{{1,0}} exponential(%p)
}}
ENTRY %main (a: {0}[8,8]) -> f32[8,8] {{
  %a.1 = {0}[8,8]{{1,0}} parameter(0)
  %wide = f32[8,8]{{1,0}} fusion(%a.1), kind=kLoop, calls=%fused
  %other = f32[8,8]{{1,0}} custom-call(%wide, %wide), custom_call_target="sort"
  ROOT %out = {1}
}}
"""
LIBRARY = '(f32[8,8]{1,0}, s8[64]{0}) custom-call(%a.1, %a.1, %wide), custom_call_target="'
DOT = "f32[8,8]{1,0} dot(%a.1, %a.1), lhs_contracting_dims={1}"
PLACE = JaxDevice(kind="cuda", handle=None, capability=(9, 0), names={})
TARGETS = ["__cublas$lt$matmul", "__cublas$gemm", "__cudnn$convForward", "__cudnn$fmhaSoftmax"]


@pytest.mark.parametrize("product", [DOT, *(f'{LIBRARY}{target}"' for target in TARGETS)])
def test_a_gpu_product_has_the_precision_of_its_factors(product):
    lowered = MODULE.format("bf16", DOT)
    readings = [
        readback.on_gpu("bf16", {"bf16"}, lowered, MODULE.format(fed, product), PLACE)
        for fed in ("bf16", "f32", "s8")
    ]
    assert readings == [("bf16", False), ("fp32", True), ("int8", False)]
    assert hlo.launches(MODULE.format("bf16", product)) == (1 if product == DOT else 2)


def test_an_algorithm_decides_over_the_level():
    text = MODULE.format("f32", f"{DOT}, algorithm=dot_bf16_bf16_f32")
    assert readback.on_gpu("fp32", {"fp32"}, text, text, PLACE) == ("bf16", False)


@pytest.mark.parametrize(
    ("options", "accepts", "tried"),
    [({}, True, ["cudnn"]), ({}, False, ["cudnn", "xla"]), ({"attention": "xla"}, True, ["xla"])],
)
def test_cudnn_attention_is_the_default_where_it_accepts(
    h100, monkeypatch, options, accepts, tried
):
    real, asked = jax.nn.dot_product_attention, []

    def attend(*operands, implementation, **more):
        asked.append(implementation)
        return real(*operands, implementation="xla" if accepts else implementation, **more)

    monkeypatch.setattr(jax.nn, "dot_product_attention", attend)
    graph = GRAPHS["attention"]
    assert error(graph, *prepare(graph, h100, options=options)) < FP32
    assert asked == tried


def test_cudnn_attention_is_unsupported_off_cuda():
    with pytest.raises(Unsupported, match="needs a CUDA device"):
        prepare(GRAPHS["attention"], CPU, options={"attention": "cudnn"})


def test_replicas_have_their_own_memory_and_compile_nothing():
    traced, graph = [], GRAPHS["matmul"]
    call, data = prepare(graph, CPU, cold=True, kernel=lambda a, b: traced.append(a) or a @ b)
    before = jax.live_arrays()
    replica = call.replicate()
    places = {a.unsafe_buffer_pointer() for a in jax.live_arrays()}
    assert len(places - {a.unsafe_buffer_pointer() for a in before}) == 2
    assert error(graph, replica, data) < FP32
    assert len(traced) == 1
    output = weakref.ref(replica.run())
    assert output() is not None


def test_device_bytes_count_operands_and_outputs(h100):
    call, data = prepare(GRAPHS["matmul"], h100)
    assert call.device_bytes() >= sum(a.nbytes for a in data.values()) + call.run().nbytes


def test_large_outputs_bound_the_queue():
    backlog = calls.QueueLimit(calls.waiter(several=False), output_bytes=10, memory_bytes=120)
    run = backlog.limit(lambda: Mock(spec=["block_until_ready"]))
    outputs = [run() for _ in range(5)]
    assert [o.block_until_ready.called for o in outputs] == [True, True, False, False, False]
    backlog.wait(outputs[-1])
    assert outputs[-1].block_until_ready.called


def test_a_call_with_large_outputs_lets_go_of_them_once_waited_for(h100):
    call, _ = prepare(GRAPHS["matmul"], msgspec.structs.replace(h100, memory_bytes=1))
    output = weakref.ref(call.run())
    call.wait(output())
    assert output() is None


GPU_TRACE = {
    "/host:CPU": {"python": [("run", 0, 90_000)]},
    "/device:GPU:1": {"Stream #13(Compute)": [("other", 0, 700), ("other", 800, 700)]},
    "/device:GPU:0": {
        "Stream #13(Compute,Memset)": [("gemm", 0, 2000), ("gemm", 50_000, 2000)],
        "Stream #14(MemcpyD2D)": [("MemcpyD2D", 1500, 1000), ("MemcpyD2D", 51_500, 1000)],
        "XLA Modules": [("jit_f", 0, 9000), ("jit_f", 50_000, 9000)],
        "XLA Ops": [("dot", 0, 4000), ("dot", 50_000, 4000)],
    },
}


def test_a_gpus_time_comes_from_its_own_streams():
    profile = trace.profile_in(xspace(GPU_TRACE), "cuda", 0, calls=2, launches=2)
    assert (profile.seconds, profile.kernels) == (pytest.approx(2.5e-6), ("gemm", "MemcpyD2D"))


def test_a_trace_that_lacks_the_kernels_of_a_graph_is_refused():
    with pytest.raises(NoProfile, match="2 of a call's 10"):
        trace.profile_in(xspace(GPU_TRACE), "cuda", 0, calls=2, launches=10)


def test_a_tpus_time_comes_from_its_ops():
    lines = {"XLA Modules": [("jit_f", 0, 900)], "XLA Ops": [("%fusion.1 = f32[8] f()", 5, 400)]}
    profile = trace.profile_in(xspace({"/device:TPU:2": lines}), "tpu", 2, calls=1)
    assert (profile.seconds, profile.kernels) == (pytest.approx(4e-7), ("fusion.1",))


def test_a_real_trace_without_the_device_is_no_profile(h100):
    call, _ = prepare(GRAPHS["matmul"], h100)
    outputs = [Mock(spec=["block_until_ready"]) for _ in range(3)]
    with pytest.raises(NoProfile, match="nothing on the device"):
        call.profile(iter(outputs).__next__, 3)
    assert outputs[-1].block_until_ready.called

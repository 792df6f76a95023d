"""gemm and linear in fp64, int8 and fp8."""

import ml_dtypes
import numpy as np
import pytest

from flopwatt import Builder, plugins
from flopwatt.backends.base import CPU, Device, Job, Unsupported
from flopwatt.backends.built_in import declared
from flopwatt.core.measure.cold import prepare_copies
from flopwatt.core.measure.proof import Proof
from flopwatt.core.measure.timing import call_once
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.records import Item, Target
from flopwatt.core.plan.workloads import load_form
from flopwatt.graph.data import generate, output_dtype
from flopwatt.graph.reference import reference
from flopwatt.graph.tolerance import default_tolerance
from flopwatt.graph.work import count
from flopwatt.output import units
from flopwatt.schema.precision import PRECISIONS, parse_precision
from flopwatt.schema.run import Selection
from flopwatt_kernels.gemm import gemm
from flopwatt_kernels.linear import linear

torch = pytest.importorskip("torch")
jax = pytest.importorskip("jax")

from flopwatt.backends.jax import hlo, readback  # noqa: E402
from flopwatt.backends.torch import cpu, products  # noqa: E402
from support.jax_standins import HOPPER, pose_as  # noqa: E402
from support.torch_devices import Accelerator  # noqa: E402


def product(m=48, n=32, k=64, batch=1):
    return gemm.build({"m": m, "n": n, "k": k, "batch": batch})


def layer(m=48, n=32, k=64):
    return linear.build({"m": m, "n": n, "k": k})


def weight_first():
    g = Builder()
    weight = g.weight("w", (32, 64))
    return g.finish(g.linear(g.input("x", (48, 64)), weight))


def load(name):
    return plugins.registered(plugins.BACKENDS)[name].load()


def checked(name, precision, graph=None, device=CPU, **more):
    graph = graph or product()
    data = generate(graph, precision)
    job = Job(graph=graph, data=data, precision=precision, device=device, threads=1, **more)
    call = load(name).prepare(job)
    proof = Proof(
        device=device.slot,
        precision=precision,
        error=reference(graph, data).error,
        tolerance=default_tolerance(graph, precision),
    )
    outcome = proof.check(call, call_once(call))
    assert outcome.status == "ok", outcome.reason
    assert call.fetch(call_once(call))[0].dtype == output_dtype(graph, precision)
    return outcome


def test_spellings():
    names = ("torch.float8_e4m3fn", "E4M3", "double", "torch.int8")
    assert [parse_precision(name) for name in names] == ["fp8", "fp8", "fp64", "int8"]


@pytest.mark.parametrize(
    ("precision", "size", "result"), [("fp64", 8, 8), ("int8", 1, 4), ("fp8", 1, 2)]
)
def test_operands_and_the_result_count_at_their_own_sizes(precision, size, result):
    assert count(product(), precision).bytes == (48 + 32) * 64 * size + 48 * 32 * result
    assert {a.itemsize for a in generate(product(), precision).values()} == {size}


def test_integers_span_their_range():
    assert {(a.min(), a.max()) for a in generate(product(), "int8").values()} == {(-128, 127)}


def saturating(a, b):
    """As x86 multiplies without VNNI: the first operand unsigned, and pairs summed in 16 bits."""
    pairs = ((a + 128)[:, :, None] * b).reshape(len(a), -1, 2, b.shape[1]).sum(2)
    return pairs.clip(-(2**15), 2**15 - 1).sum(1) - 128 * b.sum(0)


@pytest.mark.parametrize(
    ("precision", "fault"),
    [
        ("fp64", lambda a, b: (a @ b).astype(np.float32)),
        ("fp64", lambda a, b: a.astype(np.float32) @ b),
        ("int8", saturating),
        ("int8", lambda a, b: a @ b + 1),
        ("fp8", lambda a, b: a.astype(ml_dtypes.float8_e5m2).astype(float) @ b),
    ],
)
def test_a_planted_fault_is_caught(precision, fault):
    graph = product()
    data = generate(graph, precision)
    error = reference(graph, data).error([fault(*(a.astype(float) for a in data.values()))])
    assert error > 3 * default_tolerance(graph, precision)


@pytest.mark.parametrize("name", ["numpy", "torch", "jax", "onnxruntime"])
def test_fp64_is_native(name):
    pytest.importorskip(name)
    ran = checked(name, "fp64").ran
    assert (ran.precision, ran.emulated) == ("fp64", False)
    assert jax.numpy.ones(1).dtype == np.float32


@pytest.mark.parametrize("name", ["numpy", "torch", "jax"])
def test_a_cpu_emulates_fp8(name):
    assert checked(name, "fp8").ran.emulated


@pytest.mark.parametrize("name", ["torch", "jax"])
def test_int8_is_exact(name):
    assert checked(name, "int8").relative_error == 0


@pytest.mark.parametrize("graph", [layer(), weight_first()], ids=["linear", "weight first"])
@pytest.mark.parametrize(
    ("name", "precision"),
    [
        *((name, "fp64") for name in ("numpy", "torch", "jax", "onnxruntime")),
        *((name, "fp8") for name in ("numpy", "torch", "jax")),
        *((name, "int8") for name in ("torch", "jax")),
    ],
)
def test_linear_is_defined_as_gemm_is(name, precision, graph):
    ran, of_gemm = checked(name, precision, graph).ran, checked(name, precision).ran
    assert (ran.precision, ran.emulated) == (of_gemm.precision, of_gemm.emulated)
    assert count(graph, precision).bytes == count(product(), precision).bytes


@pytest.mark.parametrize("name", ["torch", "jax", "onnxruntime", "openvino"])
def test_each_cold_copy_of_an_int8_layer_is_exact(name):
    graph, backend = layer(m=1), load(name)
    data, device = generate(graph, "int8"), Device(slot="cpu", precisions=("int8",))
    job = Job(graph=graph, data=data, precision="int8", device=device, threads=1, cold=True)
    calls = list(prepare_copies(backend, job, 3))
    assert [reference(graph, data).error(call.fetch(call_once(call))) for call in calls] == [0] * 3


def test_torch_packs_no_fp64_weight_on_a_cpu_with_fp16(monkeypatch):
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_fp16_supported", lambda: True)
    assert checked("torch", "fp64", layer()).ran.precision == "fp64"


@pytest.mark.parametrize("kernel", [True, False])
def test_torch_offers_int8_only_where_it_has_a_kernel(kernel, monkeypatch):
    monkeypatch.setattr(cpu, "_has_int8_kernel", lambda: kernel)
    assert ("int8" in load("torch").devices()[0].precisions) == kernel
    assert checked("torch", "int8").ran.emulated != kernel


@pytest.mark.parametrize("mode", ["eager", "graph"])
@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_torch_on_a_gpu(precision, mode, monkeypatch):
    with Accelerator("cuda", monkeypatch):
        _, hopper, turing = load("torch").devices()
        assert "fp8" in hopper.precisions and "fp8" not in turing.precisions
        ran = checked("torch", precision, device=hopper, options={"mode": mode}).ran
        assert (ran.precision, ran.emulated) == (precision, False)
        assert checked("torch", precision, layer(), hopper).ran.precision == precision
        with pytest.raises(Unsupported, match="multiples of"):
            checked("torch", precision, product(k=60), hopper)
        with pytest.raises(Unsupported, match="batched"):
            checked("torch", precision, product(batch=2), hopper)


def test_a_gpu_takes_a_single_row_in_fp8_but_not_in_int8(monkeypatch):
    with Accelerator("cuda", monkeypatch):
        hopper = load("torch").devices()[1]
        checked("torch", "fp8", layer(m=1), hopper)
        with pytest.raises(Unsupported, match="m above 16 for int8"):
            checked("torch", "int8", layer(m=16), hopper)


@pytest.mark.parametrize("precision", ["int8", "fp8"])
@pytest.mark.parametrize("graph", [product(), layer()], ids=["gemm", "linear"])
def test_torch_holds_the_second_operand_by_columns(precision, graph):
    dtype = {"int8": torch.int8, "fp8": torch.float8_e4m3fn}[precision]
    values = {
        s.tensor: torch.empty(s.tensor.shape, dtype=dtype, device="meta") for s in graph.sources
    }
    call, (a, b) = products.lower(graph, values, precision, for_compiler=True)
    assert (a.stride(), b.stride()) == ((64, 1), (1, 64))
    assert call(a, b).dtype == products.RESULTS[precision]


@pytest.mark.parametrize("graph", [product(), product(batch=2), layer()])
def test_jax_gives_the_same_product_in_the_layout_of_a_gpu(graph, monkeypatch):
    (card,) = pose_as(monkeypatch, "cuda", [HOPPER])
    assert checked("jax", "int8", graph, card).relative_error == 0


@pytest.mark.parametrize(
    ("asked", "fed", "read"),
    [
        ("int8", "s8", ("int8", False)),
        ("int8", "s32", ("int32", True)),
        ("fp8", "f8e4m3fn", ("fp8", False)),
        ("fp8", "f16", ("fp16", True)),
    ],
)
def test_jax_reads_whether_operands_were_widened(asked, fed, read):
    text = f"""
      %a = {fed}[8,8] parameter(0)
      %b = {fed}[8,8] parameter(1)
      %c = bf16[8,8] custom-call(%a, %b), custom_call_target="__cublas$lt$matmul$f8"
    """
    assert hlo.product_precisions(text) == {read[0]}
    assert readback.on_gpu(asked, {"int32" if asked == "int8" else "bf16"}, "", text, None) == read


@pytest.mark.parametrize(
    ("what", "precision", "backend", "words"),
    [
        ("gemm", "fp8", "torch", None),
        ("linear", "fp8", "torch", None),
        ("linear", "int8", "jax", None),
        ("transformer", "int8", "openvino", "single matrix product"),
        ("conv2d", "int8", "openvino", None),
        ("conv2d", "int8", "torch", "onnxruntime and openvino"),
        ("conv2d", "fp64", "torch", "single matrix product"),
        ("attention", "fp8", "jax", "single matrix product"),
        ("attention", "int8", "openvino", "convolutional networks"),
    ],
)
def test_the_planner_knows_which_graphs_take_which_precision(what, precision, backend, words):
    (case,) = expand(Selection(what=what, precisions=(precision,))).cases
    (device,) = declared(backend, [Device(slot="cpu", precisions=PRECISIONS)])
    reason = load_form(case.form).refusal(
        Item(case=case, target=Target(backend=backend, device=device))
    )
    assert reason is None if words is None else words in reason


@pytest.mark.parametrize("precision", ["fp64", "int8", "fp8"])
def test_a_plugin_gets_linear_only_if_it_asks(precision):
    def refusal(what, **declares):
        (case,) = expand(Selection(what=what, precisions=(precision,))).cases
        device = Device(slot="npu", precisions=PRECISIONS, quantizes=True, **declares)
        target = Target(backend="theirs", device=device)
        return load_form(case.form).refusal(Item(case=case, target=target))

    assert refusal("linear") == f"theirs runs gemm in {precision}, but not linear"
    assert refusal("gemm") is refusal("linear", linear_like_gemm=True) is None


def test_numpy_does_not_time_its_scalar_loop():
    (case,) = expand(Selection(what="gemm", precisions=("int8",))).cases
    (device,) = load("numpy").devices()
    assert "scalar loop" in load_form(case.form).refusal(
        Item(case=case, target=Target(backend="numpy", device=device))
    )


def test_integer_rates_are_not_flops():
    shown = [units.quantity(2e12, units.for_precision(units.FLOP_RATE, p)) for p in ("int8", "fp8")]
    assert shown == ["2.00 TOP/s", "2.00 TFLOP/s"]

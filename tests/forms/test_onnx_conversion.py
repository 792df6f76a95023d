"""Real quantisers and runtimes on tiny models, in this process."""

import sys

import numpy as np
import onnx
import pytest
from msgspec.structs import replace
from onnx import TensorProto, numpy_helper

from flopwatt import plugins
from flopwatt.backends.base import Device, Unsupported
from flopwatt.backends.integer_kernels import ran_in_integers
from flopwatt.backends.onnxruntime.providers import named
from flopwatt.core.plan.records import Item, Target
from flopwatt.core.runner import keep_folder
from flopwatt.core.runner.setup import ready
from flopwatt.forms.onnx import conversion
from flopwatt.forms.onnx.cast import cast
from flopwatt.forms.onnx.form import form
from flopwatt.forms.onnx.reference import load_plainly
from flopwatt.models import cache
from flopwatt.models.samples import read_samples
from support.onnx_models import cases, save

RANDOM = np.random.default_rng(0)
W, V = RANDOM.standard_normal((2, 32, 32), np.float32) / 6
K = RANDOM.standard_normal((16, 16, 3, 3), np.float32) / 12
MLP = "(float[batch,32] x) => (float[batch,32] y) { h = MatMul(x,w) r = Relu(h) y = MatMul(r,v) }"
# Most of its weights are in the linear layer, and most of its work is in the convolutions.
CNN = """(float[batch,16,12,12] x) => (float[batch,8] y) { a = Conv(x, k) b = Relu(a)
    c = Conv(b, l) d = Relu(c) f = Flatten(d) y = Gemm(f, w) }"""


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path / "cache"))


@pytest.fixture
def mlp(tmp_path):
    return save(tmp_path / "m.onnx", MLP, w=W, v=V)


@pytest.fixture
def cnn(tmp_path):
    head = np.random.default_rng(1).standard_normal((1024, 8), np.float32)
    return save(tmp_path / "c.onnx", CNN, k=K, l=K[::-1], w=head)


@pytest.fixture
def attention(tmp_path):
    """With its normalisation spelt out, as old exporters write it."""
    text = """(float[batch,128,32] x) => (float[batch,128,32] y) {
        m = ReduceMean<axes=[-1]>(x) c = Sub(x, m) p = Pow(c, two) a = ReduceMean<axes=[-1]>(p)
        e = Add(a, small) d = Sqrt(e) n = Div(c, d) q = MatMul(n, w) k = MatMul(n, v)
        t = Transpose<perm=[0,2,1]>(k) s = MatMul(q, t) r = Div(s, root)
        l = Add(r, mask) z = Softmax(l)
        u = MatMul(n, i) h = MatMul(z, u) y = MatMul(h, o) }"""
    numbers = {"two": np.float32(2), "small": np.float32(1e-5), "root": np.float32(6)}
    numbers["mask"] = np.where(np.arange(128) < 100, 0, np.finfo("f").min).astype("f")
    return save(tmp_path / "a.onnx", text, w=W, v=V, i=W.T, o=V.T, **numbers)


def samples(file, shape, seed=0):
    values = np.random.default_rng(seed).standard_normal((16, *shape), np.float32)
    np.savez(path := file.with_name(f"samples{seed}.npz"), x=values)
    return str(path)


def item_of(file, backend, precision="int8", device=None, **more):
    (case,) = cases(file, precisions=(precision,), **more)
    device = device or plugins.registered(plugins.BACKENDS)[backend].load().devices()[0]
    target = Target(backend=backend, device=device)
    how = form.conversion(case, target)
    return Item(case=case, target=target, options={"conversion": how} if how else {})


def run(item):
    """Its outputs, and a function that judges any outputs as if they were its own."""
    made = ready(item, 1, form.convert(item, 1))
    call = next(made.prepare())
    outputs, ran = call.fetch(call.run()), call.inspect()
    return outputs, lambda given: made.proof.judge(ran, given)


def distance(item, outputs):
    (exact,) = form.exact(item.case, 1)(form.timed_inputs(item.case))
    return np.linalg.norm(outputs[0] - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("model", "backend", "precision", "method", "ran"),
    [
        ("mlp", "onnxruntime", "int8", "dynamic", "int8"),
        ("attention", "onnxruntime", "int8", "static", "int8"),
        ("attention", "openvino", "int8", "static", "int8"),
        ("cnn", "onnxruntime", "int8", "static", "int8"),
        ("cnn", "onnxruntime", "fp16", "cast", None),
        ("cnn", "onnxruntime", "int8", "dynamic", "int8"),
        ("mlp", "openvino", "int8", "weights", "fp32"),
        ("cnn", "openvino", "int8", "static", "int8"),
    ],
)
def test_a_conversion_is_named_read_back_and_checked(
    request, model, backend, precision, method, ran
):
    file = request.getfixturevalue(model)
    shape = (128, 32) if model == "attention" else (16, 12, 12)
    given = samples(file, shape) if method == "static" else None
    item = item_of(file, backend, precision, samples=given)
    assert item.options == {"conversion": method}
    outputs, judge = run(item)
    outcome = judge(outputs)
    assert outcome.status == "ok"
    assert ran in (None, outcome.ran.precision)
    assert outcome.ran.emulated == (outcome.ran.precision != precision)
    assert 1e-5 < distance(item, outputs) < 0.1
    # The error is from the converted model, and so leaves out what the conversion lost.
    assert precision == "fp16" or outcome.relative_error < distance(item, outputs) / 2
    assert judge([1.5 * output for output in outputs]).status == "wrong"
    assert sys.modules["openvino_telemetry"] is None


def test_openvinos_integer_kernels_are_not_their_own_reference(cnn):
    outputs, judge = run(item_of(cnn, "openvino", samples=samples(cnn, (16, 12, 12))))
    assert judge(outputs).relative_error > 0


def test_a_switch_is_no_conversion_and_every_precision_names_its_original(mlp):
    assert item_of(mlp, "openvino", "fp16").options == {}
    assert "fp16" not in named("TensorrtExecutionProvider")[0].conversions
    assert named("CUDAExecutionProvider")[0].conversions["bf16"] == ("cast",)
    full, small = cases(mlp, precisions=("fp32", "int8"))
    for case in (full, small, *cases(mlp, precisions=("bf16",))):
        assert (case.original, case.original_fingerprint) == (full.id, full.fingerprint)
    calibrated = cases(mlp, precisions=("fp32", "int8"), samples=samples(mlp, (32,)))
    assert [case.fingerprint for case in calibrated][:1] == [full.fingerprint]
    assert calibrated[1].fingerprint != small.fingerprint


@pytest.mark.parametrize(
    ("offered", "remedy"), [({"int8": ("static",)}, "--samples"), ({}, "--variant")]
)
def test_a_target_that_cannot_quantise_says_what_to_do(mlp, offered, remedy):
    device = Device(slot="npu", precisions=("int8",), conversions=offered)
    assert remedy in form.refusal(item_of(mlp, "plugin", device=device))


def test_a_model_that_stays_in_floats_is_not_int8(tmp_path):
    text = """(float[1,16,12,12] x) => (float[1,8] y) {
        a = Conv(x, k) f = Flatten(a) y = Gemm(f, w) }"""
    mixed = save(tmp_path / "c.onnx", text, k=K, w=np.resize(W, (1600, 8)))
    with pytest.raises(Unsupported, match=r"only 5% .* need --samples"):
        run(item_of(mixed, "onnxruntime"))
    bare = save(tmp_path / "r.onnx", "(float[2,8] x) => (float[2,8] y) { y = Relu(x) }")
    for backend in ("onnxruntime", "openvino"):
        with pytest.raises(Unsupported, match="only 0%"):
            run(item_of(bare, backend))
    assert ran_in_integers(2, 4, mixed=True)
    assert not any([ran_in_integers(1, 4, True), ran_in_integers(3, 4, False)])


def test_only_the_calibrating_samples_decide_the_model(mlp, capsys):
    given = samples(mlp, (32,))
    form.convert(item_of(mlp, "onnxruntime", samples=given), 1)
    assert capsys.readouterr().err.count("Converting m.onnx to int8 (static) for onnxr") == 1
    values = np.load(given)["x"]
    judged = np.isin(values[:, 0], read_samples(given, ["x"]).split()[1].arrays["x"][:, 0])
    np.savez(given, x=np.where(judged[:, None], 100 * values, values))
    form.convert(item_of(mlp, "onnxruntime", samples=given, params={"batch": (4,)}), 1)
    assert "Converting" not in capsys.readouterr().err
    form.convert(item_of(mlp, "onnxruntime", samples=samples(mlp, (32,), seed=1)), 1)
    assert len(cache.entries()) == 2


def test_weights_behind_a_link_are_converted_and_kept(mlp, tmp_path, monkeypatch):
    (tmp_path / "sub").mkdir()
    onnx.save(onnx.load(mlp), mlp, save_as_external_data=True, location="w.data")
    for name in ("m.onnx", "w.data"):
        (tmp_path / "sub" / name).symlink_to(tmp_path / name)
    for precision, name in (("fp32", "fp32/m.onnx"), ("int8", "int8-dynamic/model.onnx")):
        item = item_of(tmp_path / "sub/m.onnx", "onnxruntime", precision)
        files = form.files(item, form.convert(item, 1) if item.options else b"")
        kept = keep_folder.save(files, tmp_path / "out", keep_folder.name_of(item))
        assert kept == f"m-onnxruntime-{name}"
        outputs = load_plainly(tmp_path / "out" / kept, 17, 1).run(form.timed_inputs(item.case))
        assert distance(item, outputs) < 0.1
    monkeypatch.setattr(conversion, "MAX_BYTES", 1000)
    with pytest.raises(Unsupported, match=r"convert it yourself.*--variant"):
        run(item)


def test_an_old_opset_is_upgraded(mlp):
    model = onnx.load(mlp)
    model.opset_import[0].version, model.ir_version = 9, 3
    model.graph.input.extend(
        onnx.helper.make_tensor_value_info(t.name, t.data_type, t.dims)
        for t in model.graph.initializer
    )
    onnx.save(model, mlp)
    outputs, judge = run(item_of(mlp, "onnxruntime", samples=samples(mlp, (32,))))
    assert (judge(outputs).status, judge(outputs).ran.precision) == ("ok", "int8")


@pytest.mark.parametrize("element", [TensorProto.FLOAT16, TensorProto.BFLOAT16])
def test_a_cast_keeps_ports_masks_and_sizes(tmp_path, element):
    text = """(float[4,32] x, int64[1] n) => (float[4,32] y, float[4,32] h, int64[1] m) {
        h = MatMul(x, w) s = Add(h, mask) y = Softmax(s)
        f = Cast<to=1>(n) g = Mul(f, one) m = Cast<to=7>(g) }"""
    mask = np.full((4, 32), np.finfo(np.float32).min)
    file = save(tmp_path / "m.onnx", text, w=W, mask=mask, one=np.float32([1]))
    model = onnx.load(file)
    ports = list(model.graph.input), list(model.graph.output)
    cast(model, element)
    onnx.checker.check_model(model, full_check=True)
    assert (list(model.graph.input), list(model.graph.output)) == ports
    assert sorted(t.data_type for t in model.graph.initializer) == [1, element, element]
    assert all(np.isfinite(numpy_helper.to_array(t)).all() for t in model.graph.initializer)


def test_bf16_with_no_kernel_is_unsupported(cnn):
    with pytest.raises(Unsupported, match="implementation"):
        run(item_of(cnn, "onnxruntime", "bf16"))


def test_a_backend_that_declares_a_quantiser_must_have_one(mlp):
    item = item_of(mlp, "onnxruntime")
    with pytest.raises(Unsupported, match="has none"):
        run(replace(item, target=replace(item.target, backend="numpy")))

import shutil

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

from flopwatt.backends.base import Unsupported
from flopwatt.core.plan.records import Item, Target
from flopwatt.core.plan.workloads import load_form
from flopwatt.features.ab.matches import match_items
from flopwatt.forms.onnx import reference
from flopwatt.forms.onnx.records import model_of
from flopwatt.models.inputs import inputs_of
from flopwatt.models.reference import ModelReference, limits
from support.onnx_models import BACKENDS, CPU, cases, judged, refusal

W = np.random.default_rng(0).standard_normal((8, 64), np.float32)
LINEAR = "(float[batch_size,seq,8] x) => (float[batch_size,seq,64] y) { y = MatMul(x, w) }"
SEQ = {"seq": (3,)}
KINDS = {
    "lookup": (
        "(int64[1,9] ids, int64[1,9,1] mask, bool[1] on) => (float[1,9,64] y, bool[1] off) {"
        "i = Identity(ids) e = Gather(w, i) m = Cast<to=1>(mask) y = Mul(e, m) off = Not(on) }",
        17,
    ),
    "old": ("(float[2,8] x, float[8,64] w) => (float[2,64] y) { h = MatMul(x,w) y = Add(h,h) }", 6),
    "free": ("(float[2,8] x) => (int64[2,n] y) { r = Relu(x) y = NonZero(r) }", 17),
}


def write(path, text=LINEAR, opset=17, w=W, **save):
    header = f'<ir_version: {3 if opset < 7 else 10}, opset_import: ["": {opset}, "acme": 1]>'
    model = parser.parse_model(f"{header} g {text}")
    if "acme" not in text:
        del model.opset_import[1]
    model.graph.initializer.append(numpy_helper.from_array(w, "w"))
    onnx.save(model, path, **save)
    return path


@pytest.fixture
def file(tmp_path):
    return tmp_path / "m.onnx"


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_model_is_checked(file, kind, backend):
    outcome = judged(*cases(write(file, *KINDS[kind])), backend)
    assert (outcome.status, outcome.ran.unchecked) == ("ok", False)
    assert "unoptimised" in outcome.ran.reference


def test_openvino_alone_gives_a_reference_that_catches_a_fault(file, monkeypatch):
    monkeypatch.setattr(reference, "BACKENDS", ("openvino",))
    (case,) = cases(write(file), params=SEQ)
    assert "OpenVINO" in judged(case, "openvino").ran.reference
    assert judged(case, "openvino", lambda y: y * 1.001).status == "wrong"


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_random_model_is_unchecked(file, backend):
    text = "(float[4] x) => (float[4] y) { r = RandomUniformLike(x) y = Add(x, r) }"
    outcome = judged(*cases(write(file, text)), backend)
    assert (outcome.status, outcome.ran.unchecked, outcome.relative_error) == ("ok", True, None)


def test_a_quantised_model_is_int8_and_a_doubled_scale_is_caught(file):
    text = """(float[2,8] x) => (float[2,64] y) { q, s, z = DynamicQuantizeLinear(x)
        i = MatMulInteger(q, w, z) f = Cast<to=1>(i) y = Mul(f, s) }"""
    (case,) = cases(write(file, text, w=(W * 15).astype(np.int8)))
    assert (case.id, case.work.flops) == ("m.onnx()/int8", 2 * 2 * 8 * 64)
    outcome = judged(case, "onnxruntime")
    assert (outcome.status, outcome.ran.precision) == ("ok", "int8")
    assert judged(case, "onnxruntime", lambda y: 2 * y).status == "wrong"
    assert "no runtime converts" in refusal(file, precisions=("fp16",))


def test_a_precision_needs_a_runtime_that_converts(file):
    (case,) = cases(write(file), params=SEQ, precisions=("fp16",))
    assert judged(case, "openvino").status == "ok"
    with pytest.raises(Unsupported, match="does not convert"):
        judged(case, "onnxruntime")


def test_outputs_near_zero_meet_a_floor():
    zero = ModelReference("", (np.zeros(9, np.float32),))
    tolerance, floor = limits("fp32")
    assert zero.error([np.full(9, 1e-7)], floor) < tolerance < zero.error([np.full(9, 1e-5)], floor)


def test_generated_indices_fit_their_table_and_masks_are_ones(file):
    inputs = inputs_of(model_of(cases(write(file, *KINDS["lookup"]))[0]))
    assert 0 <= inputs["ids"].min() < inputs["ids"].max() < len(W)
    assert (inputs["mask"] == 1).all()


def test_every_way_to_give_a_shape_gives_one_id(file, tmp_path):
    np.savez(data := tmp_path / "d.npz", x=np.ones((2, 3, 8)))
    (suite := tmp_path / "s.toml").write_text(
        '[[case]]\nworkload = "m.onnx"\nparams = { batch_size = 2, seq = 3 }'
    )
    found = [
        *cases(write(file), params={"batch": (2,), **SEQ}),
        *cases(file, shapes={"x": ("2x3x8",)}),
        *cases(suite),
        *cases(file, inputs=str(data)),
    ]
    assert [case.id for case in found] == ["m.onnx(batch=2,seq=3)/fp32"] * 4
    assert [case.fingerprint == found[0].fingerprint for case in found] == [True] * 3 + [False]
    assert (inputs_of(model_of(found[3]))["x"] == 1).all()


@pytest.mark.parametrize(
    ("x", "body", "w", "flops"),
    [
        ("8,2", "y = Gemm<transA=1>(x, w)", (8, 5), 160),
        ("1,4,5,5", "y = Conv<group=2>(x, w)", (6, 2, 3, 3), 2 * 54 * 18),
        ("1,4,5,5", "y = ConvTranspose(x, w)", (4, 2, 3, 3), 2 * 100 * 18),
        ("1,2,3,4", "y = Attention(x, w, w)", (1, 2, 5, 4), 4 * 2 * 3 * 5 * 4),
        ("2,8", "s = Shape(x) t = Abs(s) r = Reshape(x, t) y = MatMul(r, w)", (8, 5), 160),
        ("2,8", 'y = Einsum<equation="ab,bc->ac">(x, w)', (8, 5), None),
    ],
)
def test_flops(file, x, body, w, flops):
    y = ",".join("?" * len(w))
    write(file, f"(float[{x}] x) => (float[{y}] y) {{ {body} }}", 23, np.ones(w, np.float32))
    assert cases(file)[0].work.flops == flops


def test_external_weights(file, tmp_path):
    write(file, save_as_external_data=True, location="w.bin", size_threshold=0)
    (case,) = cases(file, params=SEQ)
    assert [judged(case, backend).status for backend in BACKENDS] == ["ok", "ok"]
    copy = shutil.copytree(tmp_path, tmp_path / "copy") / file.name
    assert cases(copy, params=SEQ)[0].fingerprint == case.fingerprint
    (weights := copy.with_name("w.bin")).write_bytes((2 * W).tobytes())
    assert cases(copy, params=SEQ)[0].fingerprint != case.fingerprint
    weights.write_bytes(b"1234")
    assert "are truncated" in refusal(copy)
    weights.unlink()
    assert "w.bin, are missing" in refusal(copy)


def test_bad_files_name_their_cause(file):
    file.write_bytes(write(file).read_bytes()[:900])
    assert "truncated" in refusal(file)
    file.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n")
    assert "Git LFS pointer" in refusal(file)
    write(file, "(float[2] x) => (float[2] y) { y = acme.Twist(x) }")
    assert "unknown operator: acme.Twist" in refusal(file)


def test_bad_shapes_and_inputs_name_their_cause(file, tmp_path):
    assert "-p seq=N" in refusal(write(file))
    assert "rejects the shape 1x3x9" in refusal(file, shapes={"x": ("1x3x9",)})
    np.savez(data := tmp_path / "d.npz", x=np.array([{}]))
    assert "never unpickled" in refusal(file, inputs=str(data))
    write(file, "(float[2,?] x) => (float[2,64] y) { y = MatMul(x, w) }")
    assert "--shape x=2xN" in refusal(file)
    assert "rejects the inputs x=2x7" in refusal(file, shapes={"x": ("2x7",)})


def test_two_models_pair_by_their_dimensions(tmp_path):
    target, sweep = Target(backend="onnxruntime", device=CPU), {**SEQ, "batch": (1, 2)}
    base, new = (
        [Item(case=case, target=target) for case in cases(write(tmp_path / name), params=sweep)]
        for name in ("old.onnx", "new.onnx")
    )
    assert [m.items for m in match_items(base, new[::-1], ())] == [*zip(base, new, strict=True)]


def test_a_model_with_4_bit_weights_runs(file):
    text = """(float[2,8] x) => (float[2,64] y) {
        s = Constant<value_float=0.1>() d = DequantizeLinear(w, s) y = MatMul(x, d) }"""
    write(file, text, 21, (2 * W).clip(-8, 7).astype(ml_dtypes.int4))
    (case,) = cases(file)
    assert case.precision == "int4"
    assert (
        load_form(case.form).refusal(
            Item(case=case, target=Target(backend="onnxruntime", device=CPU))
        )
        is None
    )
    assert judged(case, "onnxruntime").status == "ok"

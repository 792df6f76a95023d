"""A `.tflite` file by itself, on the real runtime."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.workloads import load_form
from flopwatt.forms.tflite import form as form_module
from flopwatt.models.reference import ModelReference
from flopwatt.schema.errors import UserError
from flopwatt.schema.run import Selection
from support.onnx_models import called, cases, judged, refusal
from support.tflite_files import Writer, convolutions, custom, expected, perceptron

WEIGHTS, BIASES = 16 * 32 + 32 * 8, 32 + 8
X = np.random.default_rng(1).standard_normal((3, 16), np.float32)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "m.tflite"


def notes(file, **more):
    return " ".join(expand(Selection(what=str(file), **more)).notes)


def timed(case):
    return load_form(case.form).timed_inputs(case)


@pytest.mark.parametrize(
    ("kind", "precision", "remark", "fault"),
    [
        ("float", "fp32", "", 1.001),
        ("float16", "fp16", "m.tflite stores fp16 weights, and multiplies in fp32.", 1.001),
        ("dynamic", "int8", "fp32 activations (dynamic-range quantisation)", 2),
        ("int8", "int8", "", 2),
        ("uint8", "int8", "", 2),
        ("int8_inside", "int8", "", 2),
    ],
)
def test_each_kind_has_its_precision_and_a_check_that_can_fail(
    file, kind, precision, remark, fault
):
    (case,) = cases(perceptron(file, kind))
    assert case.id == f"m.tflite()/{precision}"
    assert (case.work.flops, case.work.parameters) == (2 * WEIGHTS, WEIGHTS + BIASES)
    assert remark in notes(file) if remark else not notes(file)
    outcome = judged(case, "litert")
    assert (outcome.status, outcome.ran.reference) == ("ok", "LiteRT's reference kernels")
    assert judged(case, "litert", lambda y: y * fault).status == "wrong"


def test_a_quantised_file_that_rounding_hardly_moves_has_a_tighter_tolerance(file):
    (case,) = cases(perceptron(file, "dynamic", batch=64))
    assert (judged(case, "litert").status, judged(case, "litert").tolerance) == ("ok", 0.15)
    assert judged(case, "litert", lambda y: y * 1.2).status == "wrong"
    # Zeros have no step to be moved by.
    assert judged(*cases(file, values={"x": "0"}), "litert").tolerance == 0.5
    # One step of these outputs is a tenth of their size.
    assert judged(*cases(perceptron(file, "int8"), values={"x": "0.5"}), "litert").tolerance == 0.5


def test_16_bit_activations_are_named(file):
    writer = Writer()
    x, y = (writer.tensor(name, (1, 4), "int16", 1 / 1024) for name in "xy")
    w = writer.constant("w", np.eye(4, dtype=np.int8) * 64, 1 / 128)
    writer.op("FULLY_CONNECTED", [x, w, -1], [y], "FullyConnectedOptions")
    (case,) = cases(writer.save(file, [x], [y]))
    assert (case.precision, notes(file)) == (
        "int8",
        "m.tflite has int8 weights and int16 activations.",
    )
    assert called(case, "litert")[0][0] == pytest.approx(timed(case)["x"] / 2, abs=2e-3)


def test_fp16_activations_run_unchecked_since_only_xnnpack_has_them(file):
    writer = Writer()
    x, y = (writer.tensor(name, (1, 16), "float16") for name in "xy")
    w = writer.constant("w", np.eye(16, dtype=np.float16))
    writer.op("FULLY_CONNECTED", [x, w, -1], [y], "FullyConnectedOptions")
    (case,) = cases(writer.save(file, [x], [y]))
    outcome = judged(case, "litert")
    assert (case.precision, case.work.flops) == ("fp16", 512)
    assert (outcome.status, outcome.ran.unchecked) == ("ok", True)


def test_blockwise_int4_is_checked_against_the_built_in_kernels(file):
    writer = Writer()
    x, y = writer.tensor("x", (1, 64)), writer.tensor("y", (1, 8))
    w = writer.constant("w", np.arange(256).astype(np.uint8))
    scales = writer.constant("scales", np.full((8, 2), 0.1, np.float16))
    packed = writer.graph.tensors[w]
    packed.shape, packed.type = [8, 64], schema.TensorType.INT4
    packed.quantization = schema.QuantizationParametersT(
        detailsType=schema.QuantizationDetails.BlockwiseQuantization,
        details=schema.BlockwiseQuantizationT(scales=scales, zeroPoints=-1, blockSize=32),
    )
    writer.op("FULLY_CONNECTED", [x, w, -1], [y], "FullyConnectedOptions")
    (case,) = cases(writer.save(file, [x], [y]))
    outcome = judged(case, "litert")
    assert (case.precision, outcome.status) == ("int4", "ok")
    assert "built-in kernels" in outcome.ran.reference


def test_given_values_are_real_numbers_under_the_signatures_names(file, tmp_path):
    perceptron(file, "int8", batch=-1, signature=(["pixels"], ["scores"]))
    np.savez(given := tmp_path / "x.npz", pixels=X)
    (case,) = cases(file, inputs=str(given))
    assert (case.id, case.output_names) == ("m.tflite(batch=3)/int8", ("scores",))
    assert called(case, "litert")[0][0] == pytest.approx(expected(X), abs=0.15)
    (filled,) = cases(file, values={"PIXELS": "0.5"})
    assert (timed(filled)["pixels"] == 0.5).all()
    assert filled.fingerprint != cases(file)[0].fingerprint
    assert "clips 50%" in notes(file, values={"pixels": ",".join(["1", "200"] * 8)})
    np.savez(given, pixels=np.full((1, 16), 100, np.int8))
    assert "from -4.09 to 3.88, which clips 100%" in notes(file, inputs=str(given))


def test_dynamic_sizes_set_the_work(file, tmp_path):
    convolutions(file, size=-1, batch=-1)
    assert "--shape image=NxNxNx3" in refusal(file)
    (case,) = cases(file, shapes={"image": ("2x5x6x3",)})
    assert (case.work.flops, case.work.items) == (2 * 2 * 5 * 6 * 4 * 27, 2)
    assert case.work.bytes == 4 * (2 * 5 * 6 * (3 + 4) + 4 * 27 + 4)
    assert judged(case, "litert").status == "ok"
    np.savez(samples := tmp_path / "s.npz", image=np.zeros((9, 5, 6, 3)))
    (sampled,) = cases(file, samples=str(samples), params={"batch": ("2",)})
    assert (sampled.id, sampled.fingerprint) == (case.id, case.fingerprint)
    assert "too large" in refusal(file, shapes={"image": ("999999999x999999999x999999999x3",)})
    assert "no free batch" in refusal(perceptron(file), params={"batch": ("2",)})


@pytest.mark.parametrize(
    ("op", "options", "fields", "shapes", "flops"),
    [
        ("DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions", {"strideW": 2, "strideH": 2},
         [(1, 8, 8, 5), (1, 3, 3, 5), (1, 4, 4, 5)], 2 * 16 * 5 * 9),
        ("TRANSPOSE_CONV", "TransposeConvOptions", {"strideW": 2, "strideH": 2},
         [(1, 4, 4, 5), (7, 2, 2, 5), (1, 8, 8, 7)], 2 * 16 * 5 * 7 * 4),
        ("BATCH_MATMUL", "BatchMatMulOptions", {"adjX": True},
         [(2, 5, 3), (5, 7), (2, 3, 7)], 2 * 2 * 3 * 7 * 5),
    ],
)  # fmt: skip
def test_products_are_counted(file, op, options, fields, shapes, flops):
    writer = Writer()
    x, y = writer.tensor("x", shapes[0]), writer.tensor("y", shapes[2])
    operands = [x, writer.constant("w", np.ones(shapes[1], np.float32))]
    if op == "DEPTHWISE_CONV_2D":
        operands.append(writer.constant("b", np.zeros(5, np.float32)))
    if op == "TRANSPOSE_CONV":
        operands = [writer.constant("size", np.array(shapes[2], np.int32)), *operands[::-1]]
    writer.op(op, operands, [y], options, **fields)
    assert cases(writer.save(file, [x], [y]))[0].work.flops == flops


def test_indices_stay_inside_their_table(file):
    writer = Writer()
    ids, y = writer.tensor("ids", (1, 40), "int32"), writer.tensor("y", (1, 40, 2))
    table = writer.constant("table", np.arange(200, dtype=np.float32).reshape(100, 2))
    writer.op("GATHER", [table, ids], [y], "GatherOptions")
    (case,) = cases(writer.save(file, [ids], [y]))
    assert 50 < timed(case)["ids"].max() < 100
    assert case.work.bytes == 4 * (40 + 80 + 80)
    assert "rejects the inputs ids=1x40" in refusal(file, values={"ids": "100"})


def test_a_choice_among_quantised_scores_is_not_compared_but_the_scores_are(file):
    writer = Writer()
    x, best = (writer.tensor(n, (1, size), "int8", 0.1) for n, size in [("x", 50), ("best", 5)])
    where = writer.tensor("where", (1, 5), "int32")
    writer.op("TOPK_V2", [x, writer.constant("k", np.array(5, np.int32))], [best, where])
    (scores, indices), judge = called(*cases(writer.save(file, [x], [best, where])), "litert")
    assert "not checked: where." in notes(file)
    assert (judge([scores, indices + 1]).status, judge([-scores, indices]).status) == (
        "ok",
        "wrong",
    )


@pytest.mark.parametrize(("size", "status"), [(8, "ok"), (7, "wrong")])
def test_a_single_quantised_score_is_compared_only_if_no_output_is_large(file, size, status):
    writer = Writer()
    x, y, z, score = (
        writer.tensor(f"t{i}", (1, n), "int8", 0.1) for i, n in enumerate([size] * 2 + [1] * 2)
    )
    writer.op("ADD", [x, x], [y], "AddOptions")
    writer.op("ADD", [z, z], [score], "AddOptions")
    (many, one), judge = called(*cases(writer.save(file, [x, z], [y, score])), "litert")
    assert (judge([many, -one]).status, judge([-many, one]).status) == (status, "wrong")


def test_a_file_for_a_delegate_is_planned_with_no_work_and_no_reference(file):
    (case,) = cases(custom(file))
    assert (case.precision, case.work.flops, case.work.parameters) == ("int8", None, None)
    assert ModelReference.from_bytes(load_form(case.form).reference(case, 1)).outputs == ()


def test_a_precision_that_the_file_lacks_is_refused(tmp_path):
    file = perceptron(tmp_path / "M.TFLite", "int8")
    assert cases(file, precisions=("int8",))[0].id == "M.TFLite()/int8"
    assert "is in int8, and LiteRT runs a file only in its own" in refusal(
        file, precisions=("fp32",)
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html>", "web page"),
        (b"PK\3\4 and more", "an archive"),
        (b"\x08\x09\x12\x07pytorch", "not a LiteRT model"),
        (b"\x1c\0\0\0TFL3" + bytes(500), "not a LiteRT model"),
    ],
)
def test_what_is_no_model_is_named(file, content, cause):
    file.write_bytes(content)
    assert cause in refusal(file)


def test_a_file_that_is_cut_anywhere_is_refused(file):
    whole = perceptron(file, "int8").read_bytes()
    # The last bytes may be a name's padding.
    for size in range(1, len(whole) - 4, 7):
        file.write_bytes(whole[:size])
        with pytest.raises(UserError, match="is truncated"):
            form_module.form.recognise(file)


def test_without_litert_the_remedy_is_to_install_it(file, monkeypatch):
    monkeypatch.setattr(form_module, "find_spec", lambda _: None)
    assert "pip install" in refusal(file)

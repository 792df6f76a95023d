"""A `.tflite` file beside its original, on the real runtimes."""

import numpy as np
import pytest

from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.workloads import load_form
from flopwatt.models.outputs import NotComparable, matched_by_value
from flopwatt.schema.run import Selection
from support.onnx_models import cases, refusal, save
from support.tflite_files import Writer, expected, perceptron, two_inputs
from support.verdicts import verdicts

RANDOM = np.random.default_rng(0)
KERNEL = RANDOM.standard_normal((4, 3, 1, 1), np.float32)
PAIR = "(float[1,8] i, float[1,8] j) => (float[1,8] p, float[1,8] d) { p = Mul(i,j) d = Sub(i,j) }"


def images(folder, height, width):
    """A convolution in ONNX with its channels first, and the same with them last."""
    text = (
        f"(float[N,3,{height},{width}] x) => (float[N,4,{height},{width}] y) {{ y = Conv(x, w) }}"
    )
    writer = Writer()
    x, y = writer.tensor("in", (-1, height, width, 3)), writer.tensor("out", (-1, height, width, 4))
    kernel = writer.constant("w", KERNEL.transpose(0, 2, 3, 1))
    bias = writer.constant("b", np.zeros(4, np.float32))
    writer.op("CONV_2D", [x, kernel, bias], [y], "Conv2DOptions", strideW=1, strideH=1)
    return save(folder / "m.onnx", text, w=KERNEL), (
        str(writer.save(folder / "v.tflite", [x], [y])),
    )


def test_a_quantised_variant_is_judged_in_real_numbers(tmp_path):
    x = RANDOM.standard_normal((21, 16), np.float32)
    np.savez(samples := tmp_path / "s.npz", x=x, labels=expected(x).argmax(axis=1))
    original, variant = (perceptron(tmp_path / f"{k}.tflite", k, -1) for k in ("float", "int8"))
    more = {"variants": (str(variant),), "samples": str(samples), "params": {"batch": ("4",)}}
    own, rounded = (verdict.fidelity for verdict in verdicts(original, **more))
    assert (own.relative_l2 < 1e-6, own.accuracy, rounded.samples) == (True, 1, 21)
    assert 0.01 < rounded.relative_l2 < 0.06
    assert "is already in int8" in verdicts(variant)[0].reason


# At 4×4, the output has the same shape in both layouts.
@pytest.mark.parametrize("size", [(5, 6), (4, 4)])
def test_channels_last_is_transposed_both_ways(tmp_path, size):
    original, variants = images(tmp_path, *size)
    x = RANDOM.standard_normal((2, 3, *size), np.float32)
    np.savez(given := tmp_path / "x.npz", x=x)
    for source in ("samples", "inputs"):
        _, verdict = verdicts(original, variants=variants, **{source: str(given)})
        assert verdict.fidelity.relative_l2 < 1e-6
    found = expand(Selection(what=str(original), variants=variants, inputs=str(given)))
    theirs, ours = found.cases
    assert (ours.id, ours.original) == ("v.tflite(batch=2)/fp32", theirs.id)
    assert ours.work.flops == theirs.work.flops
    assert (load_form("tflite").timed_inputs(ours)["in"] == x.transpose(0, 2, 3, 1)).all()
    assert "takes in with its channels last" in found.notes[0]


def test_an_input_that_fits_two_layouts_is_refused(tmp_path):
    original, variants = images(tmp_path, 3, 3)
    assert "its layout cannot be told" in refusal(original, variants=variants)


@pytest.mark.parametrize(
    "names", [["i", "j"], ["serving_default_I:0", "rest"], ["args_0", "args_1"]]
)
def test_renamed_inputs_and_reordered_outputs_are_matched(tmp_path, names):
    variant = two_inputs(tmp_path / "v.tflite", signature=(names, ["output_0", "output_1"]))
    _, verdict = verdicts(save(tmp_path / "m.onnx", PAIR), variants=(str(variant),))
    assert verdict.fidelity.relative_l2 < 1e-6


def test_inputs_are_never_matched_by_position(tmp_path):
    onnx = save(tmp_path / "m.onnx", PAIR)
    file = two_inputs(tmp_path / "v.tflite", signature=(["u", "v"], ["d", "p"]))
    assert "(u, v) cannot be matched" in refusal(onnx, variants=(str(file),))
    assert "(i, j) cannot be matched" in refusal(file, variants=(str(onnx),))
    two_inputs(file, signature=(["args_1", "args_0"], ["d", "p"]))
    assert cases(onnx, variants=(str(file),))[1].variant.inputs == {"args_1": "j", "args_0": "i"}


def test_outputs_whose_values_leave_a_doubt_have_no_fidelity():
    a, b = np.array([[1.0, 0]]), np.array([[0, 1.0]])
    assert matched_by_value([b, a], ["", ""], [a, b], ["p", "q"]) == {
        1: (0, (0, 1)),
        0: (1, (0, 1)),
    }
    assert matched_by_value([b], ["p"], [a, b], ["p", "q"]) == {0: (0, (0, 1))}
    for outputs in ([0.6 * a + 0.4 * b, b], [a, a]):
        with pytest.raises(NotComparable, match="not clearly nearest"):
            matched_by_value(outputs, ["", ""], [a, b], ["p", "q"])
    with pytest.raises(NotComparable, match="in any layout"):
        matched_by_value([a.T], [""], [a], ["p"])

"""Outputs that are chosen by their scores, and outputs that are not tensors of numbers."""

import numpy as np
import pytest

from flopwatt.backends.base import Unsupported
from flopwatt.backends.model_outputs import as_arrays
from support.onnx_models import BACKENDS, called, cases, judged, refusal, save

# Nearly tied: 1 with 2, and 3 with 4. So the best four are 0, 1 and 2, and then 3 or 4.
SCORES = np.float32([9, 7.00001, 7, 5.00001, 5, 3, 2, 1])
TABLE = np.arange(1, 25, dtype=np.float32).reshape(8, 3) ** 2


def model(tmp_path, outputs, body, scores=SCORES):
    text = f"(float[9] x) => ({outputs}) {{ m = ReduceMax(x) z = Sub(m,m) s = Add(z,w) {body} }}"
    (case,) = cases(save(tmp_path / "m.onnx", text, w=scores, table=TABLE, k=[4]))
    outputs, judge = called(case, "onnxruntime")
    assert judge(outputs).status == "ok"
    return lambda *given: judge(list(given)).status


ORDERS = {
    (0, 2, 1, 3): "ok",
    (0, 2, 1, 4): "ok",
    (0, 1, 2, 5): "wrong",
    (0, 1, 1, 3): "wrong",
    (0, 2, 2, 3): "wrong",
    (1, 0, 2, 3): "wrong",
    (0, 1, 3, 4): "wrong",
}


@pytest.mark.parametrize("largest", [1, 0])
def test_indices_are_judged_by_the_scores_that_they_select(tmp_path, largest):
    scores = SCORES if largest else -SCORES
    body = f"v, i = TopK<largest={largest}>(s, k)"
    status = model(tmp_path, "float[4] v, int64[4] i", body, scores)
    assert {order: status(scores[:4], np.array(order)) for order in ORDERS} == ORDERS
    assert status(scores[:4], np.array([0, 1, 2, 99])) == "wrong"
    assert status(scores[:4] * 1.001, np.array([0, 2, 1, 3])) == "wrong"


def test_what_hidden_indices_gather_may_move_with_them(tmp_path):
    body = "v, i = TopK(s, k) g = Gather(table, i) y = Transpose(g)"
    status = model(tmp_path, "float[3,4] y", body)
    assert {order: status(TABLE[list(order)].T) for order in ORDERS} == ORDERS
    assert status(TABLE[[0, 2, 1, 3]].T * 1.001) == "wrong"


def test_indices_must_agree_with_what_they_gather(tmp_path):
    status = model(tmp_path, "int64[4] i, float[4,3] y", "v, i = TopK(s, k) y = Gather(table, i)")
    swapped = np.array([0, 2, 1, 4])
    assert status(swapped, TABLE[swapped]) == "ok"
    assert status(swapped, TABLE[:4]) == status(np.arange(4), TABLE[swapped]) == "wrong"


def test_an_unsorted_selection_may_come_in_any_order(tmp_path):
    status = model(tmp_path, "int64[4] i", "v, i = TopK<sorted=0>(s, k)")
    orders = {(4, 2, 0, 1): "ok", (4, 3, 2, 1): "wrong", (0, 1, 2, 2): "wrong"}
    assert {order: status(np.array(order)) for order in orders} == orders


@pytest.mark.parametrize(("op", "sign"), [("ArgMax", 1), ("ArgMin", -1)])
def test_each_lane_has_its_own_ties(tmp_path, op, sign):
    scores = sign * np.float32([[5.00001, 1, 4], [5, 6, -1e9], [1, 5.9, 4]])
    status = model(tmp_path, "int64[3] i", f"i = {op}<axis=0, keepdims=0>(s)", scores)
    choices = {(1, 1, 2): "ok", (2, 1, 0): "wrong", (0, 2, 0): "wrong", (0, 1, 1): "wrong"}
    assert {choice: status(np.array(choice)) for choice in choices} == choices


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_detector_that_finds_nothing_is_honest(tmp_path, backend):
    text = """(float[1,2000,16] x) => (float[1,300,16] boxes, int64[1,300] labels) {
        a = MatMul(x, w) b = Add(a, bias) c = Sigmoid(b) s = Flatten(c) v, i = TopK(s, k)
        labels = Mod(i, n) j = Div(i, n) r = Reshape(j, k) boxes = Gather<axis=1>(x, r) }"""
    w = np.random.default_rng(0).standard_normal((16, 40), np.float32) / 4000
    (case,) = cases(save(tmp_path / "m.onnx", text, w=w, bias=np.float32(-4), k=[300], n=40))
    outputs, judge = called(case, backend)
    assert judge(outputs).status == "ok"
    assert judge([output[:, ::-1] for output in outputs]).status == "wrong"


def classifier(path, labels, element="float", zipped=True):
    text = labels.startswith('["')
    kind, linear, keys = ("string", "strings", "strings") if text else ("int64", "ints", "int64s")
    last = f"ai.onnx.ml.ZipMap<classlabels_{keys}={labels}>" if zipped else "Identity"
    odds = f"seq(map({kind}, float))" if zipped else "float[?,3]"
    return save(
        path / "m.onnx",
        f"""({element}[?,2] x) => ({kind}[?] label, {odds} odds) {{
            label, p = ai.onnx.ml.LinearClassifier<classlabels_{linear}={labels},
                coefficients=[1.0,0.0,0.0,1.0,-1.0,-1.0], intercepts=[0.0,0.0,0.0],
                post_transform="SOFTMAX">(x)
            odds = {last}(p) }}""",
    )


@pytest.mark.parametrize(
    "kind",
    [("[3,5,7]",), ('["a","b","c"]',), ('["a","b","c"]', "float", False), ("[3,5,7]", "double")],
)
def test_labels_and_maps_run_and_are_checked(tmp_path, kind):
    (case,) = cases(classifier(tmp_path, *kind), params={"batch": (6,)})
    outputs, judge = called(case, "onnxruntime")
    outcome = judge(outputs)
    assert (outcome.status, outcome.ran.unchecked, outcome.ran.copies) == ("ok", False, True)
    assert judge([np.roll(outputs[0], 1), *outputs[1:]]).status == "wrong"
    assert judge([*outputs[:-1], outputs[-1] * 1.001]).status == "wrong"
    with pytest.raises(Unsupported, match="only tensors of numbers"):
        judged(case, "openvino")


def test_a_sequence_of_tensors_runs(tmp_path):
    text = "(float[3,9] x) => (seq(float[1,9]) y) { r = Relu(x) y = SplitToSequence(r) }"
    (case,) = cases(save(tmp_path / "m.onnx", text))
    outputs, judge = called(case, "onnxruntime")
    assert [judge(each).status for each in (outputs, outputs[:2])] == ["ok", "wrong"]


def test_a_map_is_compared_by_its_keys():
    same, other = [{"b": 2.0, "a": 1.0}], [{"a": 1.0, "c": 2.0}]
    found = [np.concatenate(as_arrays([each])) for each in ([{"a": 1.0, "b": 2.0}], same, other)]
    assert [np.array_equal(found[0], each) for each in found[1:]] == [True, False]


def test_text_as_an_input_is_refused(tmp_path):
    file = save(tmp_path / "m.onnx", "(string[1] x) => (string[1] y) { y = Identity(x) }")
    assert "The input 'x' of m.onnx is not a tensor of numbers, but text" in refusal(file)

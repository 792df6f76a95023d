"""Made-up inputs, --value, and dimensions that follow from others."""

import hashlib

import msgspec
import numpy as np
import pytest

import flopwatt
from flopwatt.commands.options import SelectionOptions
from flopwatt.forms.onnx.records import model_of
from flopwatt.models.digests import digest_of
from flopwatt.models.inputs import inputs_of
from flopwatt.output.caveats import caveats
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Result
from support.onnx_models import cases, judged, refusal, save

STEPS = {"steps": (50,)}
RNN = """(float[steps,1,4] x, int32[1] n) => (float[steps,1,1,4] y)
    { y = RNN<hidden_size=4>(x,w,w,,n) }"""
SLICE = """(float[1,steps,20] x, int64[1] n) => (float[1,?,?] y)
    <int64[1] zero = {0}, int64[1] axis = {2}> { y = Slice(x, zero, n, axis) }"""
PADDED = """(float[1,80,steps] audio, int64[1] audio_lens) => (float[1,80,steps] y)
    { f = Cast<to=1>(audio_lens) y = Mul(audio, f) }"""
BOXES = """(float[1,steps,4] b, float[1,1,steps] s, int64[1] most, float[1] a, float[1] c)
    => (int64[?,3] y) { y = NonMaxSuppression(b, s, most, a, c) }"""
SCALED = "(float[steps] x, float t) => (float[steps] y) { y = Div(x, t) }"
RESIZED = "(float[1,1,4,steps] x, float[4] t) => (float[?,?,?,?] y) { y = Resize(x,,t) }"
LOOP = """(float[1,steps] x, int64 n) => (float[1,steps] y) { y = Loop(n,,x) <body = b
    (int64 i, bool c, float[1,steps] v) => (bool d, float[1,steps] u)
    { d = Identity(c) u = Sin(v) }>
}"""
IMAGE = """(float[1,3,8,steps] x, int64[1,2] orig_sizes) => (float[1,3,8,steps] y, int64[1,2] z)
    { y = Relu(x) z = Identity(orig_sizes) }"""


@pytest.fixture
def write(tmp_path):
    weights = np.full((1, 4, 4), 0.1, np.float32)
    return lambda text: save(tmp_path / "m.onnx", text, w=weights)


def released_fingerprint(case):
    """That of a case with no given inputs, before any were given sensible values."""
    model = model_of(case)
    shapes = {port.name: port.shape for port in model.inputs}
    recipe = ["model", digest_of(model.files), shapes, [], case.precision]
    return hashlib.sha256(msgspec.json.encode(recipe)).hexdigest()[:16]


@pytest.mark.parametrize(
    ("text", "made_up", "other_work"),
    [
        (RNN, {"n": "50"}, True),
        (SLICE, {"n": "20"}, True),
        (LOOP, {"n": "50"}, True),
        (RESIZED, {"t": "1"}, True),
        (BOXES, {"b": "random", "s": "random", "most": "100", "a": "0.5", "c": "0.25"}, True),
        (PADDED, {"audio_lens": "50"}, False),
        (SCALED, {"t": "1"}, False),
        (IMAGE, {"orig_sizes": "8,50"}, False),
    ],
    ids=["rnn", "slice", "loop", "resize", "boxes", "padded", "scaled", "image"],
)
def test_settings_get_sensible_values_and_are_named(write, text, made_up, other_work):
    (case,) = cases(write(text), params=STEPS)
    outcome = judged(case, "onnxruntime")
    assert (outcome.status, outcome.ran.made_up) == ("ok", made_up)
    assert (case.fingerprint != released_fingerprint(case)) == other_work


def test_a_full_length_runs_every_step_and_is_shown(write):
    (case,) = cases(write(RNN), params=STEPS)
    steps = []
    ran = judged(case, "onnxruntime", lambda y: steps.append(y.any(axis=-1).sum()) or y).ran
    assert steps == [50]
    where = {"backend": "b", "device": "cpu", "precision": "fp32", "status": "ok"}
    assert caveats(Result(case="c", workload="w", ran=ran, **where)) == ["made-up inputs: n=50"]
    (single,) = cases(write(RNN), params={"steps": (1,)})
    assert single.fingerprint == released_fingerprint(single)


@pytest.mark.parametrize(
    "text",
    [
        "(float[1,3,8,8] x) => (float[1,3,8,8] y) { s = Shape(x) y = Reshape(x, s) }",
        "(float[batch,4] x) => (float[batch,4] y) { y = Relu(x) }",
        "(float[batch,1] age, float[batch,1] pay) => (float[batch,1] y) { y = Add(age, pay) }",
        """(int64[1,4] ids, int64[1,4] mask) => (float[1,1,4,4] y)
            { e = Gather<axis=1>(w, ids) m = Cast<to=1>(mask) y = Mul(e, m) }""",
    ],
)
def test_ordinary_data_is_neither_marked_nor_changed(write, text):
    (case,) = cases(write(text))
    assert model_of(case).made_up == {}
    assert all(port.fill is None for port in model_of(case).inputs)
    assert case.fingerprint == released_fingerprint(case)


def test_a_length_that_the_model_rejects_falls_back_to_one(write):
    text = "(float[1,steps] x, int64[1] lens) => (float[?,?] y) { y, i = TopK<axis=0>(x, lens) }"
    assert model_of(cases(write(text), params=STEPS)[0]).made_up == {"lens": "1"}


def test_the_same_values_give_one_fingerprint_however_they_are_given(write, tmp_path):
    np.savez(data := tmp_path / "d.npz", n=[50])
    file = write(RNN)
    ways = [{}, {"inputs": str(data)}, {"values": {"N": "50"}}, {"values": {"n": "7"}}]
    found = [cases(file, params=STEPS, **way)[0] for way in ways]
    assert [case.fingerprint == found[0].fingerprint for case in found] == [True] * 3 + [False]
    assert [bool(model_of(case).made_up) for case in found] == [True] + [False] * 3
    assert inputs_of(model_of(found[3]))["n"].tolist() == [7]
    assert "both --value and --inputs" in refusal(file, inputs=str(data), values={"n": "7"})


@pytest.mark.filterwarnings("ignore:m.onnx has made-up inputs")
@pytest.mark.brief
def test_a_value_is_saved_with_the_run_and_survives_resuming(write, tmp_path):
    quick = {"backend": "onnxruntime", "threads": 1, "rounds": 1, "energy": False}
    file = tmp_path / "run.json"
    run = flopwatt.run(write(BOXES), params=STEPS, values={"a": 0.7}, output=file, **quick)
    file.write_bytes(msgspec.json.encode(msgspec.structs.replace(run, complete=False, results=())))
    (first,), (again,) = run.results, flopwatt.run(resume=file).results
    assert (again.status, again.fingerprint) == ("ok", first.fingerprint)
    assert list(again.ran.made_up) == ["b", "s", "most", "c"]


def test_a_list_fills_the_last_axes(write):
    selection = SelectionOptions(value=["t=1,1,2,0.5"]).selection("m")
    (case,) = cases(write(RESIZED), params=STEPS, values=selection.values)
    assert inputs_of(model_of(case))["t"].tolist() == [1, 1, 2, 0.5]
    with pytest.raises(UserError, match="twice"):
        SelectionOptions(value=["t=1", "T=2"]).selection("m")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"m": "1"}, "input 'm'"),
        ({"n": "many"}, "Cannot read the value"),
        ({"n": "nan"}, "Cannot read the value"),
        ({"n": "1.5"}, "cannot hold 1.5"),
        ({"n": "9" * 30}, "cannot hold 999"),
        ({"x": "9" * 30}, "cannot hold 999"),
        ({"n": "1,2"}, "is not a sweep"),
        ({"n": "51"}, "rejects the inputs"),
    ],
)
def test_a_bad_value_is_refused(write, values, message):
    assert message in refusal(write(RNN), params=STEPS, values=values)


def derived(write, formula):
    text = f"""(float[batch_size,past,new] x, float[1,"{formula}"] z) => (float[1,?] y)
        {{ y = Relu(z) }}"""
    return write(text), {"past": (16,), "new": (3,), "batch": (2,)}


@pytest.mark.parametrize(
    ("formula", "size"),
    [
        ("past + new", 19),
        ("2 * batch_size", 4),
        ("((past - 1)//new) + 1", 6),
        ("floor(past/new + 1/2)*Max(1, new)**2", 45),
        ("past/new*3", 16),
    ],
)
def test_a_dimension_follows_from_others(write, formula, size):
    file, params = derived(write, formula)
    (case,) = cases(file, params=params)
    assert model_of(case).inputs[1].shape == (1, size)
    (told,) = cases(file, params=params, shapes={"z": (f"1x{size}",)})
    assert (told.id, told.fingerprint) == (case.id, case.fingerprint)
    assert refusal(file, params={"past": (1,)}).count("-p ") == 1


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("past/new", "comes to 5.33"),
        ("new - past", "comes to -13"),
        ("past // (new - 3)", "divides by zero"),
        ("past**past**past", "power is too large"),
        ("print(past)", "not arithmetic"),
        ("past.real + 1", "not arithmetic"),
        ("floor(past, new)", "number of arguments"),
        ("past + other", "-p 'past + other=N'"),
        ("past +", "-p 'past +=N'"),
    ],
)
def test_a_dimension_that_cannot_be_worked_out_can_be_set(write, formula, message):
    file, params = derived(write, formula)
    assert message in refusal(file, params=params)
    assert model_of(cases(file, params={**params, formula: (5,)})[0]).inputs[1].shape == (1, 5)

"""Fidelity on the real runtimes, against NumPy."""

import numpy as np
import pytest

import flopwatt
from flopwatt.core.plan.cases import expand
from flopwatt.core.runner.planning import make_plan
from flopwatt.core.runner.request import Request
from flopwatt.features.run.rounds import execute
from flopwatt.models.outputs import NotComparable, Scores, class_scores, counted, matched
from flopwatt.models.samples import read_samples
from flopwatt.schema.errors import UserError
from flopwatt.schema.run import Selection
from support.onnx_models import BACKENDS, cases, refusal, save
from support.verdicts import verdicts

RANDOM = np.random.default_rng(0)
W1, W2 = (RANDOM.standard_normal(shape, np.float32) for shape in [(6, 8), (8, 3)])
X = RANDOM.standard_normal((23, 6), np.float32)
SCALE = np.float32(0.25)
Q1 = np.round(W1 / SCALE).astype(np.int8)


def logits(x, w1):
    return np.maximum(x @ w1 - 2, -0.5) @ W2 + 1


def network(path, scale=None, x="x", y="logits", batch="N", int8=False):
    """Both runtimes round the activations of an `int8` one too, which NumPy would not match."""
    dequantise = "d = DequantizeLinear(q, s)" if int8 else "f = Cast<to=1>(q) d = Mul(f, s)"
    first = "w1" if scale is None else "d"
    weights = {"w1": W1} if scale is None else {"q": Q1, "s": np.float32(scale)}
    text = f"""(float[{batch},6] {x}) => (float[{batch},3] {y}) {{
        {"" if scale is None else dequantise}
        a = MatMul({x}, {first}) b = Sub(a, two) c = Max(b, low) e = MatMul(c, w2) {y} = Add(e, one)
    }}"""
    constants = {"two": np.float32(2), "low": np.float32(-0.5), "one": np.float32(1)}
    return str(save(path, text, w2=W2, **weights, **constants))


def saved(tmp_path, **arrays):
    np.savez(tmp_path / "s.npz", **arrays)
    return str(tmp_path / "s.npz")


def figures(x, y):
    x, y = x.ravel().astype(float), y.ravel().astype(float)
    norm = np.linalg.norm
    return pytest.approx((norm(y - x) / norm(x), x @ y / norm(x) / norm(y)), rel=1e-4)


@pytest.mark.parametrize("backend", BACKENDS)
def test_each_sample_counts_once_and_the_figures_are_numpys(tmp_path, backend):
    x, y = logits(X, W1), logits(X, Q1 * SCALE)
    labels = np.where(np.arange(23) < 18, x.argmax(1), (x.argmax(1) + 1) % 3)
    own, variant = verdicts(
        network(tmp_path / "m.onnx"),
        backend,
        params={"batch": ("5",)},
        samples=saved(tmp_path, x=X.astype(float), labels=labels),
        variants=(network(tmp_path / "q.onnx", SCALE, x="images", y="out"),),
    )
    assert own.fidelity.relative_l2 < 1e-6
    found = variant.fidelity
    assert (found.relative_l2, found.cosine) == figures(x, y)
    assert found.top1 == (x.argmax(1) == y.argmax(1)).mean()
    assert found.accuracy == (y.argmax(1) == labels).mean()
    assert (found.original_accuracy, found.samples, found.made_up) == (18 / 23, 23, False)


def test_doubled_scales_give_a_low_cosine_on_made_up_inputs_too(tmp_path):
    variants = tuple(network(tmp_path / f"{k}.onnx", k * SCALE, int8=True) for k in (1, 2))
    _, good, bad = verdicts(
        network(tmp_path / "m.onnx"), variants=variants, params={"batch": ("32",)}
    )
    assert bad.fidelity.cosine < 0.95 < 0.99 < good.fidelity.cosine
    assert bad.fidelity.made_up


def test_a_quantised_file_is_not_its_own_original(tmp_path):
    (found,) = verdicts(network(tmp_path / "q.onnx", 2 * SCALE, int8=True))
    assert found.fidelity is None
    assert found.reason.startswith("q.onnx is already in int8; run its full-precision original")


def test_a_top1_of_an_output_that_may_be_an_embedding_says_so(tmp_path):
    (named,), (bare,) = (verdicts(network(tmp_path / f"{y}.onnx", y=y)) for y in ("logits", "out"))
    assert named.reason is None
    assert "ignore it if that is an embedding" in bare.reason


def test_the_users_own_batch_is_not_made_up_and_reaches_a_renamed_input(tmp_path):
    variant = network(tmp_path / "q.onnx", SCALE, x="images")
    file, inputs = network(tmp_path / "m.onnx"), saved(tmp_path, x=X)
    _, found = verdicts(file, inputs=inputs, variants=(variant,))
    expected = figures(logits(X, W1), logits(X, Q1 * SCALE))
    assert (found.fidelity.relative_l2, found.fidelity.cosine) == expected
    assert (found.fidelity.samples, found.fidelity.made_up) == (23, False)


def test_where_one_version_calibrates_all_are_judged_on_the_other_samples(tmp_path):
    samples = saved(tmp_path, x=X)
    _, rest = read_samples(samples, ["x"]).split()
    found = verdicts(
        network(tmp_path / "m.onnx"),
        samples=samples,
        variants=(network(tmp_path / "q.onnx", SCALE),),
        options={"conversion": "static"},
    )
    assert {(v.fidelity.samples, v.fidelity.samples_digest) for v in found} == {(12, rest.digest)}
    x = rest.arrays["x"]
    fidelity = found[1].fidelity
    assert (fidelity.relative_l2, fidelity.cosine) == figures(logits(x, W1), logits(x, Q1 * SCALE))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("timed", [{}, {"length": ("9",)}])
def test_padding_does_not_count_at_any_timed_length(tmp_path, backend, timed):
    text = "(int64[N,length] ids, int64[N,length] mask) => (float[N,length,3] h) "
    text += "{ h = Gather(table, ids) }"
    table = W2 * np.linspace(1, 1.2, 8, dtype=np.float32)[:, None]
    table[0] = 100
    ids = np.array([[1, 2, 0, 0], [3, 4, 5, 0], [7, 0, 0, 0]])
    file = save(tmp_path / "m.onnx", text, table=W2)
    more = {"samples": saved(tmp_path, ids=ids, mask=ids > 0), "params": {"batch": ("2",), **timed}}
    variant = str(save(tmp_path / "v.onnx", text, table=table))
    assert {c.params["length"] for c in cases(file, variants=(variant,), **more)} == {
        9 if timed else 4
    }
    _, found = verdicts(file, backend, variants=(variant,), **more)
    shown = ids[ids > 0]
    assert (found.fidelity.relative_l2, found.fidelity.cosine) == figures(W2[shown], table[shown])
    assert found.fidelity.top1 is None


def test_outputs_that_cannot_be_compared_give_a_reason(tmp_path):
    wide = save(tmp_path / "w.onnx", "(float[N,6] x) => (float[N,6] y) { y = Relu(x) }")
    text = "(float[N,6] x) => (float[N,3] y) { a = MatMul(x, w) y = Sqrt(a) }"
    variants = str(wide), str(save(tmp_path / "n.onnx", text, w=W1[:, :3]))
    samples = saved(tmp_path, x=X, labels=np.full(23, 3))
    own, other, nan = verdicts(network(tmp_path / "m.onnx"), variants=variants, samples=samples)
    assert (own.fidelity.top1, own.fidelity.accuracy) == (1, None)
    assert "a label is 3" in own.reason
    assert other.fidelity is nan.fidelity is None
    assert "y of shape (1, 6) matches none" in other.reason
    assert "NaN" in nan.reason


def test_a_variant_keeps_its_own_id_and_names_its_original(tmp_path):
    file, variant = network(tmp_path / "m.onnx"), network(tmp_path / "q.onnx", SCALE)
    more = {"params": {"batch": ("2", "4")}}
    found = cases(file, variants=(variant,), precisions=("fp16",), **more)[2:]
    alone, originals = cases(variant, **more), cases(file, **more)
    assert [(c.id, c.fingerprint) for c in found] == [(c.id, c.fingerprint) for c in alone]
    named = [(c.original, c.original_fingerprint) for c in found]
    assert named == [(c.id, c.fingerprint) for c in originals]
    chosen = cases(file, variants=(variant,), keyword="q.onnx(batch=4", **more)
    assert [case.original for case in chosen] == ["m.onnx(batch=4)/fp32"]


def test_a_variant_is_left_out_at_shapes_that_it_lacks(tmp_path):
    variants = (network(tmp_path / "q.onnx", SCALE, batch=4, int8=True),)
    file = network(tmp_path / "m.onnx")
    found = expand(Selection(what=file, variants=variants, params={"batch": ("2", "4")}))
    assert [(c.id, c.batch, c.work.items) for c in found.cases[2:]] == [("q.onnx()/int8", 4, 4)]
    assert "q.onnx is left out beside m.onnx(batch=2)/fp32" in found.notes[0]
    assert "rejects the shape 1x6" in refusal(file, variants=variants)


def test_variants_and_samples_that_cannot_apply_are_refused(tmp_path):
    file, variant = network(tmp_path / "m.onnx"), network(tmp_path / "q.onnx", SCALE)
    (tmp_path / "other").mkdir()
    namesake = network(tmp_path / "other" / "m.onnx", SCALE)
    text = "(float[N,6] a, float[N,6] b) => (float[N,6] y) { y = Add(a, b) }"
    two = str(save(tmp_path / "two.onnx", text))
    assert "same name as the original" in refusal(file, variants=(namesake,))
    assert "same name as another variant" in refusal(file, variants=(variant, variant))
    assert "(a, b) cannot be matched" in refusal(file, variants=(two,))
    assert "of one model" in refusal(file, variants=("hf:org/name",))
    assert "of one model" in refusal(file, variants=("gemm",))
    assert "apply only to models" in refusal("gemm", variants=(variant,))
    assert "is 23x5, but m.onnx takes Nx6" in refusal(file, samples=saved(tmp_path, x=X[:, :5]))


def test_outputs_are_matched_by_name_then_position_then_shape():
    a, b = np.ones((1, 2)), np.ones((1, 3))
    assert matched([a, a], ["q", "p"], [a, a], ["p", "q"]) == {0: 1, 1: 0}
    assert matched([a, a], ["", ""], [a, a], ["p", "q"]) == {0: 0, 1: 1}
    assert matched([b], ["z"], [a, b], ["p", "q"]) == {1: 0}
    with pytest.raises(NotComparable, match="several"):
        matched([a], ["z"], [a, a], ["p", "q"])


def test_only_class_scores_get_a_top1():
    rows, tokens = X[:2], X[:8].reshape(2, 4, 6)
    assert class_scores([rows], ["output"], False) == Scores(0, guessed=True)
    assert class_scores([rows[:, :, None, None]], ["output"], True) == Scores(0)
    assert class_scores([tokens, rows], ["hidden", "logits"], False) == Scores(1)
    assert class_scores([rows], ["sentence_embedding"], True) is None
    assert class_scores([rows / np.linalg.norm(rows, axis=1, keepdims=True)], [""], True) is None
    assert class_scores([tokens, rows], ["", ""], False) is None
    assert class_scores([rows[:, :1]], ["logits"], True) is None


def test_masks_hide_tokens_and_never_features():
    shown, kept = np.array([[1, 1, 0]]), np.ones(1, bool)
    tokens = np.arange(3.0).reshape(1, 3, 1)
    for inputs in ({"padding_mask": shown == 0}, {"padding_mask": shown}, {"mask": shown - 1}):
        assert counted([tokens], inputs, kept)[0].tolist() == [[0], [1]]
    assert counted([tokens], {"src_key_padding_mask": shown}, kept)[0].tolist() == [[2]]
    assert counted([tokens[..., 0]], {"mask": shown}, kept)[0].size == 3


def test_a_run_that_is_interrupted_before_its_fidelity_ends_with_it(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    file, path = network(tmp_path / "m.onnx"), tmp_path / "run.json"
    selection = Selection(
        what=file,
        backends=("onnxruntime",),
        keyword="q.onnx",
        samples=saved(tmp_path, x=X),
        variants=(network(tmp_path / "q.onnx", SCALE),),
    )

    def interrupt(progress):
        if progress.judging:
            raise KeyboardInterrupt

    request = Request(selection=selection, rounds=1, threads=1, energy=False, output=path)
    with pytest.raises(KeyboardInterrupt):
        execute(make_plan(request), interrupt)
    assert str(tmp_path) not in path.read_text()
    np.savez(tmp_path / "other.npz", x=X[:5])
    with pytest.raises(UserError, match="changed since the run began"):
        flopwatt.run(resume=path, samples=tmp_path / "other.npz")
    (variant,) = flopwatt.run(resume=path).results
    assert (len(variant.rounds), variant.fidelity.samples) == (1, 23)
    expected = figures(logits(X, W1), logits(X, Q1 * SCALE))
    assert (variant.fidelity.relative_l2, variant.fidelity.cosine) == expected


def test_repeats_are_dropped_wherever_an_output_has_the_batch():
    kept, rows = np.array([True, False]), np.arange(6.0).reshape(3, 2)
    by_step, flat = counted([rows, rows.ravel()], {}, kept)
    assert (by_step.tolist(), flat.tolist()) == ([[0], [2], [4]], [0, 1, 2])
    with pytest.raises(NotComparable, match="no axis for the batch"):
        counted([rows[:, 0]], {}, kept)

"""The check and the fidelity of language models, on a decoder in NumPy that can have faults."""

from types import SimpleNamespace

import numpy as np
import pytest
from msgspec import json
from msgspec.structs import replace

from flopwatt.backends.base import Device
from flopwatt.core.measure.timing import Timer
from flopwatt.core.measure.verified import verify
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.records import Item, Target
from flopwatt.core.runner import setup
from flopwatt.forms.llm import reference
from flopwatt.forms.llm.form import form
from flopwatt.forms.llm.records import ONNX, step_of
from flopwatt.models.judging import judge
from flopwatt.schema.run import Selection, Settings
from support import numpy_llama
from support.language_models import tiny_llama, tiny_llama_folder
from support.numpy_llama import NumpyLlama

TARGET = Target(
    backend="stand-in", device=Device(slot="cpu", forms=("llm",), decoder_format="transformers")
)
PRECISIONS = ("fp32", "bf16", "int4")
load_original = reference.load_original


class Runtime:
    devices = versions = prepare = print

    def __init__(self, fault=None):
        self.fault, self.models = fault, []

    def prepare_decoder(self, job):
        self.models.append(NumpyLlama(job.precision, self.fault, job.batch, job.capacity))
        return self.models[-1].decoder()


@pytest.fixture(autouse=True)
def loads(monkeypatch, tmp_path):
    """The original is in NumPy too, which saves importing transformers."""
    loads = []
    monkeypatch.setenv("FLOPWATT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(
        reference, "load_original", lambda *given: loads.append(given) or numpy_llama.original
    )
    return loads


def items(*precisions, folder=None, samples=None, **params):
    selection = Selection(
        what=str(folder or tiny_llama_folder()),
        precisions=precisions,
        params={name: (str(value),) for name, value in params.items()},
        samples=samples and str(samples),
    )
    return [Item(case=case, target=TARGET) for case in expand(selection).cases]


def verified(item, runtime):
    ready = form.ready(item, runtime, 1, form.convert(item, 1), False)
    return verify(ready.prepare(), ready.proof, Timer())


def verdicts(monkeypatch, found, runtime):
    """Through the run's own pass, with a worker that is this process."""
    monkeypatch.setattr(setup, "backend_of", lambda _: runtime)
    worker = SimpleNamespace(
        alive=True,
        close=tuple,
        ask=lambda task: task.perform(),
        preparation=lambda item: SimpleNamespace(reference=form.convert(item, 1)),
    )
    runner = SimpleNamespace(open=lambda *_, **__: [worker], compute_references=tuple)
    plan = SimpleNamespace(run=SimpleNamespace(settings=Settings()), items=found)
    return [verdict for _, verdict in judge(plan, runner, found)]


@pytest.mark.parametrize(
    ("positions", "sizes"),
    [(512, {}), (40, {"batch": 5}), (512, {"prompt": 1, "depth": 0})],
    ids=str,
)
def test_an_honest_decoder_is_ok_and_stays_so(tmp_path, positions, sizes):
    folder = tiny_llama(tmp_path / "model", max_position_embeddings=positions)
    for item in items(*PRECISIONS, folder=folder, **sizes):
        call = verified(item, Runtime())
        for outcome in (call.outcome, call.check_again()):
            assert outcome.status == "ok", (item.case.id, outcome.reason)
            assert outcome.ran.reference == "transformers in fp32"
            assert (outcome.relative_error < 1e-6) == (item.case.precision == "fp32")


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("late", "a cached step differs"),
        ("early", "a cached step differs"),
        ("no reset", "keeps tokens after a reset"),
        ("no partial reset", "keeps a token after a reset"),
        ("not causal", "a cached step differs"),
        ("sees past the end", "a cached step differs"),
        ("misses itself", "a cached step differs"),
        ("one row for all", "a cached step differs"),
        ("last row", "a cached step differs"),
        ("late, deep in the cache", "tokens, a cached step and a whole run differ in row"),
        ("other weights", "not the model's"),
    ],
)
def test_a_fault_is_wrong_in_each_precision_and_phase(fault, words):
    for item in items(*PRECISIONS, batch=3, prompt=32, depth=32):
        outcome = verified(item, Runtime(fault)).outcome
        assert outcome.status == "wrong", item.case.id
        assert words in outcome.reason
        assert outcome.relative_error > outcome.tolerance


def test_a_fault_that_comes_with_repeated_calls_is_wrong_and_costs_no_second_probe():
    runtime = Runtime()
    call = verified(items("int4", phase="decode", depth=32)[0], runtime)
    (model,) = runtime.models
    assert [count for count in model.steps if count > 20] == [32, 33]
    model.cache[..., :32, :] *= 0.5
    model.steps.clear()
    assert call.check_again().reason.startswith("after repeated calls, after 32 tokens")
    assert model.steps == [1]


def test_nan_is_wrong():
    runtime = Runtime()
    call = verified(items("fp32", phase="decode")[0], runtime)
    runtime.models[0].cache[:] = np.nan
    assert "NaN" in call.check_again().reason


def test_fidelity_is_that_of_the_documented_positions(monkeypatch):
    runtime, found = Runtime(), items("fp32", "int4")
    exact, lossy, *decodes = (each.fidelity for each in verdicts(monkeypatch, found, runtime))
    assert decodes == [exact, lossy]
    assert [model.steps for model in runtime.models] == [([64] + [1] * 63) * 2] * 2
    assert (exact.kl < 2e-8, exact.top1, exact.samples, exact.made_up) == (True, 1, 126, False)
    assert exact.perplexity_ratio == pytest.approx(1, abs=1e-4)

    tokens = np.array(step_of(found[0].case).text.timed).reshape(2, 128)
    p, q = (np.exp(NumpyLlama(each, batch=2).run(tokens)[:, 64:127]) for each in ("fp32", "int4"))
    p, q = (each / each.sum(axis=-1, keepdims=True) for each in (p, q))
    surprise = np.take_along_axis(np.log(p / q), tokens[:, 65:, None], axis=-1)
    assert lossy.kl == pytest.approx((p * np.log(p / q)).sum(axis=-1).mean(), rel=0.03)
    assert lossy.top1 == pytest.approx((p.argmax(-1) == q.argmax(-1)).mean(), abs=0.04)
    assert lossy.perplexity_ratio == pytest.approx(np.exp(surprise.mean()), rel=0.01)


def test_samples_change_the_fidelity_and_not_the_timed_call(monkeypatch, tmp_path):
    (tmp_path / "own.txt").write_text("A few words of my own. " * 20)
    found = [items("int4", phase="decode", samples=s)[0] for s in (None, tmp_path / "own.txt")]
    shipped, own = (verdicts(monkeypatch, [item], Runtime())[0].fidelity for item in found)
    assert (shipped.samples, own.samples) == (2 * 63, 3 * 63)
    assert shipped.samples_digest != own.samples_digest
    assert len({(i.case.fingerprint, step_of(i.case).text.timed) for i in found}) == 1


def test_the_reference_is_computed_once_for_the_same_content(loads, tmp_path):
    for folder in (tiny_llama_folder(), tiny_llama(tmp_path / "copy")):
        for item in items(*PRECISIONS, folder=folder, batch=2):
            form.convert(item, 1)
    assert len(loads) == 1
    form.convert(items(folder=tiny_llama(tmp_path / "other", seed=1))[0], 1)
    assert len(loads) == 2


def test_a_folder_with_no_original_is_checked_against_itself(monkeypatch):
    item = items("int4", phase="decode")[0]
    step = step_of(item.case)
    alone = replace(step, model=replace(step.model, format=ONNX))
    found = reference.reference_of(replace(item.case, details=json.encode(alone)), 1)
    monkeypatch.setattr(reference, "reference_of", lambda *_: found)
    assert verified(item, Runtime("late")).outcome.status == "wrong"
    outcome = verified(item, Runtime()).outcome
    assert (outcome.status, outcome.ran.reference[:14]) == ("ok", "its own logits")
    (verdict,) = verdicts(monkeypatch, [item], Runtime())
    assert verdict.fidelity is None
    assert "no original" in verdict.reason


def test_a_small_host_rounds_the_original_or_goes_without(monkeypatch, loads):
    case = items()[0].case

    def on_host(bytes_a_parameter):
        host = SimpleNamespace(memory_bytes=bytes_a_parameter * step_of(case).model.parameters)
        monkeypatch.setattr(reference, "describe_host", lambda: host)
        return json.decode(reference.reference_of(case, 1), type=reference.Reference)

    assert on_host(8).label == "transformers in fp32"
    assert on_host(4).label == "transformers in fp32, with weights rounded to bf16"
    assert "GiB of memory" in on_host(2).reason
    assert [rounded for *_, rounded in loads] == [False, True]


def test_transformers_computes_in_fp32_from_narrow_weights():
    pytest.importorskip("transformers")
    from ml_dtypes import bfloat16

    model, tokens = step_of(items()[0].case).model, list(range(40, 80))
    found = load_original(model, 1, False)(tokens, 3)
    np.testing.assert_allclose(found, numpy_llama.original(tokens, 3), atol=1e-4)
    narrow = NumpyLlama()
    narrow.weights = {k: w.astype(bfloat16).astype(np.float32) for k, w in narrow.weights.items()}
    found = load_original(model, 1, True)(tokens, 0)
    np.testing.assert_allclose(found, narrow.run(np.array([tokens]))[0], atol=1e-4)

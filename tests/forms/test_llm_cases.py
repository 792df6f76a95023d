"""What the form for language models recognises, plans, skips and times."""

import dataclasses
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec import msgpack
from msgspec.structs import replace

from flopwatt.backends import pretrained
from flopwatt.backends.base import Device, Unsupported
from flopwatt.core.measure.timing import Timer
from flopwatt.core.measure.verified import verify
from flopwatt.core.plan import matrix, memory
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.catalogue import catalogue
from flopwatt.core.plan.records import Item, Target
from flopwatt.core.plan.slow import skip_slow
from flopwatt.core.runner import discovery
from flopwatt.forms.llm import call, cases, source
from flopwatt.forms.llm.form import form
from flopwatt.forms.llm.records import Version, step_of
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Ran
from flopwatt.schema.run import Machine, Selection
from support.decoder_folders import built
from support.hub import Hub, point_at
from support.language_models import save_tensors, tiny_llama, tiny_llama_folder, tiny_weights
from support.loopback import serving
from support.numpy_llama import NumpyLlama

GIB = 2**30
_LLM = {"slot": "cpu", "forms": ("llm",)}
TORCH = Target(backend="torch", device=Device(**_LLM, decoder_format="transformers"))
ORT = Target(backend="onnxruntime", device=Device(**_LLM, decoder_format="onnx"))
JAX = Target(backend="jax", device=Device(slot="cpu"))


def card(gib):
    return replace(TORCH, device=replace(TORCH.device, slot="cuda:0", memory_bytes=gib * GIB))


def planned(what=None, precisions=(), selection=None, **params):
    params = {name: tuple(str(value).split(",")) for name, value in params.items()}
    what = str(what or tiny_llama_folder())
    return expand(Selection(what=what, precisions=precisions, params=params, **selection or {}))


def ids(*arguments, **params):
    return [case.id for case in planned(*arguments, **params).cases]


def items(found, *targets, gib=64):
    machine = Machine(host="h", hardware="h", memory_bytes=gib * GIB)
    memory.check_fits(found.cases, machine.memory_bytes)
    return matrix.combine(found.cases, targets, machine, {}), machine


def test_each_phase_has_only_its_own_sizes():
    assert ids(prompt="8,16", depth=0) == [
        "tiny-llama(phase=prefill,prompt=8,batch=1)/fp32",
        "tiny-llama(phase=prefill,prompt=16,batch=1)/fp32",
        "tiny-llama(phase=decode,depth=0,batch=1)/fp32",
    ]
    found = planned(precisions=("int4",), phase="decode", prompt="8,16", batch=4)
    (case,) = found.cases
    assert case.id == "tiny-llama(phase=decode,depth=128,batch=4)/int4"
    assert (case.batch, case.work.items) == (4, 4)
    assert found.notes == ("prompt is not used: it applies only to phase=prefill.",)
    (original,) = planned(phase="decode", batch=4).cases
    assert (case.original, case.original_fingerprint) == (original.id, original.fingerprint)


def test_the_workload_is_listed_and_its_cases_never_change():
    (listing,) = (each for each in catalogue().workloads if each.name == "causal_lm")
    assert listing.parameters["model"] == "smollm2-135m" and "llama-3-8b" in listing.summary
    found = planned("causal_lm", ("bf16",), model="Llama-3-8B", phase="decode")
    assert [(case.id, case.fingerprint) for case in found.cases] == [
        ("causal_lm(model=llama-3-8b,phase=decode,depth=128,batch=1)/bf16", "169d15c9d5892b8e")
    ]
    assert found.rounds == 3 and "llama-3-8b runs with random weights" in found.notes[0]


def test_planning_imports_no_runtime():
    code = (
        "import sys; from flopwatt.core.plan.cases import expand, Selection;"
        "expand(Selection(what=sys.argv[1]));"
        "assert not {'torch', 'transformers', 'onnx'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tiny_llama_folder()], check=True)


def test_one_file_of_a_model_points_to_its_folder():
    own = [tiny_llama_folder() / name for name in ("config.json", "model.safetensors")]
    for file in (*own, built() / "model.onnx"):
        with pytest.raises(UserError) as caught:
            planned(file)
        assert caught.value.remedy.endswith(f"name its folder: {file.parent}")


def test_sizes_keep_within_the_models_positions(tmp_path):
    short = tiny_llama(tmp_path / "short", max_position_embeddings=32)
    assert [step_of(case).length for case in planned(short).cases] == [32, 32]
    full = planned(short, phase="decode", depth="8,31,32")
    assert [case.params["depth"] for case in full.cases] == [8, 31]
    assert any("depth=32 runs as depth=31" in note for note in full.notes)
    for sizes, words in [
        ({"prompt": 33}, "prompt=33 is too long for short, which has 32 positions"),
        ({"depth": 33}, "depth=33 is too long"),
        ({"depth": -1}, "depth cannot be"),
        ({"prompt": 0}, "prompt cannot be"),
    ]:
        with pytest.raises(UserError, match=words):
            planned(short, **sizes)


@pytest.mark.parametrize(
    ("what", "precision", "words"),
    [
        ("causal_lm", "fp64", "language model cannot run in fp64"),
        ("gemm", "int4", "gemm has no int4"),
        ("quick", "int4", "has no int4"),
    ],
)
def test_a_precision_that_cannot_apply(what, precision, words):
    with pytest.raises(UserError, match=words):
        planned(what, (precision,))


def test_weights_are_random_only_where_there_are_none(tmp_path):
    folder = tiny_llama(tmp_path / "net.v2", weights=False)
    found = planned(folder)
    assert found.suite == "net.v2" and "random weights" in found.notes[0]
    assert step_of(found.cases[0]).model.seed is not None
    for name, content, words in [
        ("pytorch_model.bin", b"", "only a pickle"),
        ("net.gguf", b"", "has no model.safetensors"),
        ("model.safetensors", b"version https://git-lfs", "not a whole safetensors"),
        (
            "model.safetensors",
            (tiny_llama_folder() / "model.safetensors").read_bytes()[:-1],
            "whole",
        ),
    ]:
        (folder / name).write_bytes(content)
        with pytest.raises(UserError, match=words):
            planned(folder)
        (folder / name).unlink()


def test_the_fingerprint_follows_the_weights_and_not_the_folder(tmp_path):
    same, other = tiny_llama(tmp_path / "a"), tiny_llama(tmp_path / "b", seed=1)
    first, second, third = (planned(each).cases[0] for each in (None, same, other))
    assert first.fingerprint == second.fingerprint != third.fingerprint
    source.check_unchanged(step_of(second).model)
    tiny_llama(same, seed=1)
    with pytest.raises(UserError, match="a changed during the run"):
        source.check_unchanged(step_of(second).model)


def test_a_shape_that_the_files_do_not_bear_out_is_not_counted(tmp_path):
    folder, weights = tiny_llama(tmp_path / "net"), tiny_weights()
    count = sum(each.size for each in weights.values())
    copy = {"lm_head.weight": weights["model.embed_tokens.weight"]}
    save_tensors(folder / "model.safetensors", weights | copy)
    assert planned(folder).cases[0].work.parameters == count
    save_tensors(folder / "model.safetensors", weights | {"extra": np.zeros(5, np.float32)})
    found = planned(folder)
    assert (found.cases[0].work.parameters, found.cases[0].work.flops) == (count + 5, None)
    assert "does not know the architecture" in found.notes[0]


def test_a_quantised_model_and_a_missing_extra_get_one_line(tmp_path, monkeypatch):
    with pytest.raises(UserError, match="already quantised"):
        planned(tiny_llama(tmp_path / "net", quantization_config={}))
    monkeypatch.setattr(pretrained, "find_spec", lambda name: name == "torch" or None)
    for what in (None, "causal_lm"):
        with pytest.raises(UserError, match="needs transformers") as raised:
            planned(what)
        assert "flopwatt[llm]" in raised.value.remedy


def test_what_a_target_cannot_take_is_unsupported():
    only_floats = replace(ORT, device=replace(ORT.device, decoder_precisions=("fp32",)))
    found = planned(precisions=("int4",), phase="decode")
    (ours, ort, jax), _ = items(found, TORCH, only_floats, JAX)
    assert (ours.skip, ours.options) == (None, {"conversion": "weights"})
    assert "no int4 kernels" in ort.skip and "workload `transformer`" in jax.skip
    assert ort.skip_status == jax.skip_status == "unsupported"
    (cold,), _ = items(planned(selection={"caches": ("cold",)}, phase="decode"), TORCH)
    assert cold.skip_status == "unsupported" and "cold" in cold.skip


@pytest.mark.parametrize(
    ("precision", "sizes", "target", "gib", "reason"),
    [
        ("bf16", {}, card(24), 32, None),
        ("bf16", {"depth": 8191, "batch": 32}, card(80), 32, None),
        ("bf16", {"depth": 8191, "batch": 32}, card(24), 32, "48.0 GiB of memory, and cuda:0 has"),
        ("fp32", {}, TORCH, 24, "needs about 30.2 GiB of memory, and the host has 24.0 GiB"),
        ("int4", {}, TORCH, 24, None),
        ("int4", {}, ORT, 24, "converting it needs"),
    ],
)
def test_a_model_that_cannot_fit_is_skipped(precision, sizes, target, gib, reason):
    found = planned("causal_lm", (precision,), model="llama-3-8b", phase="decode", **sizes)
    (item,), _ = items(found, target, gib=gib)
    assert (item.skip is None) if reason is None else (reason in item.skip)
    assert item.skip_status == "skipped"


def test_rivals_need_the_sum_of_their_memory():
    rivals, _ = items(planned("causal_lm", model="llama-3.2-1b", phase="decode"), TORCH, ORT)
    assert 3 <= memory.bytes_together(rivals) / rivals[0].case.work.weight_bytes < 3.2


def test_a_cpu_skips_a_round_that_is_far_too_long():
    found = planned("causal_lm", prompt="128,8192", depth="128,8191", batch=4)
    planned_items, machine = items(found, TORCH, card(80))

    def slow(**flags):
        judged = skip_slow(matrix.with_threads(planned_items, [2]), machine, by_hand=True, **flags)
        return [(step_of(i.case).length, i.target.name) for i in judged if i.skip]

    assert slow() == [(8192, "torch:cpu")] * 2
    assert slow(forced=True) == []
    emulated = skip_slow(*items(planned("causal_lm", ("bf16",)), TORCH), by_hand=False)
    assert [(item.widened, item.skip) for item in emulated] == [(True, None)] * 2


def test_weights_are_downloaded_only_if_they_can_fit(tmp_path, monkeypatch):
    hub, host = Hub(), SimpleNamespace(memory_bytes=1000)
    hub.publish("org/net", {file.name: file.read_bytes() for file in tiny_llama_folder().iterdir()})
    monkeypatch.setattr(discovery, "_ask_once", lambda task, *_: task.perform())
    monkeypatch.setattr(cases, "describe_host", lambda: host)
    with serving(hub) as url:
        point_at(url, tmp_path, monkeypatch)
        found = discovery.expand_selection(Selection(what="hf:org/net"))
        assert hub.downloads == ["config.json"] and "not downloaded" in found.notes[0]
        host.memory_bytes = GIB
        point_at(url, tmp_path / "empty", monkeypatch)
        found = discovery.expand_selection(Selection(what="hf:org/net"))
    assert {"model.safetensors", "tokenizer.json"} <= set(hub.downloads)
    assert found.cases[0].id == "hf:org/net(phase=prefill,prompt=128,batch=1)/fp32"
    assert found.cases[0].revision and found.cases[0].fingerprint == planned().cases[0].fingerprint


def test_every_call_starts_from_the_cases_depth(tmp_path):
    folder, done = tiny_llama(tmp_path / "net", weights=False), []
    decoder = SimpleNamespace(warnings=(), reset=done.append, step=done.append, inspect=Ran)
    vars(decoder).update(dict.fromkeys(["wait", "profile", "resume", "device_bytes", "snippet"]))
    for case in planned(folder, prompt=5, depth=7).cases:
        prepared = call.prepared(decoder, step_of(case), "tokens")
        prepared.run(), prepared.run()
    assert done == [0, "tokens"] * 2 + [7, "tokens"] * 2
    assert prepared.inspect().random_weights and prepared.reset is None
    with pytest.raises(Unsupported, match="random"):
        form.files(Item(case=case, target=ORT), b"")


def test_an_onnx_folder_runs_as_it_is_alone_or_as_a_variant(tmp_path):
    pytest.importorskip("onnxruntime_genai")
    (folder := tmp_path / "small").symlink_to(built("int4"))
    (ours, ort), _ = items(planned(folder, phase="decode"), TORCH, ORT)
    assert ort.case.id == "small(phase=decode,depth=128,batch=1)/int4"
    assert (ort.skip, ort.options, ours.skip_status) == (None, {}, "unsupported")
    assert "small is in the format onnx" in ours.skip
    with pytest.raises(UserError, match="small is in int4"):
        planned(folder, ("fp32",))
    found = planned(selection={"variants": (str(folder),)}, prompt=8, depth=0, batch=2).cases
    for original, variant in zip(found[:2], found[2:], strict=True):
        assert (variant.params, variant.original) == (original.params, original.id)
        # One is counted from the graph, and the other from config.json.
        assert variant.work.flops == original.work.flops


def test_a_variant_must_have_the_same_tokens(tmp_path):
    other = tiny_llama(tmp_path / "other", vocab_size=288)
    with pytest.raises(UserError, match="288 tokens"):
        planned(selection={"variants": (str(other),)})


def test_a_result_has_the_bytes_that_its_decoder_reports():
    (item,), _ = items(planned(precisions=("int4",), phase="decode", depth=9), TORCH)
    ran = Ran(device="cpu", precision="int4", bits_per_weight=5.0, cache="bf16")

    class Backend:
        devices = versions = prepare = object()

        def prepare_decoder(self, job):
            assert (job.timed_depth, job.timed_tokens, job.options) == (9, 1, {})
            decoder = NumpyLlama("int4").decoder()
            return dataclasses.replace(decoder, inspect=lambda: ran, weight_bytes=777)

    version = Version(folder="", seed=None, reference=b"{}")
    ready = form.ready(item, Backend(), 1, msgpack.encode(version), serve=False)
    verified = verify(ready.prepare(), ready.proof, Timer())
    for outcome in (verified.outcome, verified.check_again()):
        assert outcome.status == "ok", outcome.reason
        assert (outcome.work.weight_bytes, outcome.work.cache_bytes) == (777, 2 * 2 * 64 * 10)

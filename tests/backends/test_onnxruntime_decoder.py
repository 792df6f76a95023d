import shutil
from dataclasses import replace
from functools import cache

import numpy as np
import onnx
import pytest

from flopwatt.backends.base import CPU, Unsupported
from flopwatt.backends.cards import Card, in_slots
from flopwatt.backends.decoder import DecoderJob
from flopwatt.backends.onnxruntime import backend, decoder
from flopwatt.backends.onnxruntime.adapter import OnnxRuntimeBackend
from flopwatt.backends.onnxruntime.readback import CPU_WIDENS_FP16
from support.decoder_folders import built, logits_of
from support.language_models import tiny_llama_folder
from support.ort_providers import Runtime

TOKENS = np.random.default_rng(0).integers(0, 256, (3, 24))
H100 = Card(ordinal=0, name="H100", uuid="GPU-a", pci="0000:1b:00.0", capability=(9, 0))
CUDA = in_slots("cuda", [H100])[0][1]
with_card = OnnxRuntimeBackend({"cuda": lambda: [H100], "rocm": list})


@cache
def expected():
    return logits_of(tiny_llama_folder(), TOKENS)


def job_for(path, precision="fp32", **more):
    job = DecoderJob(
        path=path, precision=precision, batch=3, capacity=24, timed_tokens=1, device=CPU, threads=1
    )
    return replace(job, **more)


def error(model, start, end, batch=3):
    """Of the step that takes the cache from `start` tokens to `end`."""
    model.reset(start)
    got = model.logits(model.step(TOKENS[:batch, start:end])).astype(np.float64)
    want = expected()[:batch, end - 1]
    assert got.shape == want.shape
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def edited(folder, tmp_path, edit):
    copy = shutil.copytree(folder, tmp_path / "edited")
    proto = onnx.load(copy / "model.onnx", load_external_data=False)
    edit(proto.graph)
    onnx.save(proto, copy / "model.onnx")
    return copy


# The graph for CUDA in fp32 has the attention op that copies its cache.
@pytest.mark.parametrize(("kind", "copies"), [("cpu", False), ("cuda", True)])
@pytest.mark.parametrize("batch", [1, 3])
def test_any_steps_and_resets_give_the_logits_of_transformers(kind, copies, batch, monkeypatch):
    monkeypatch.setattr(decoder, "PIECE_TOKENS", 4)
    model = backend.prepare_decoder(job_for(built("fp32", kind), batch=batch))
    spans = [(0, 11), (11, 12), (11, 12), (11, 12), (12, 15), (15, 24), (5, 6), (0, 1), (0, 3)]
    for start, end in [*spans, (2, 24), (23, 24)]:
        assert error(model, start, end, batch) < 1e-5, (start, end)
    ran = model.inspect()
    assert (ran.precision, ran.activations, ran.cache) == ("fp32", "fp32", "fp32")
    assert (ran.device, ran.bits_per_weight, ran.group_size) == ("cpu", 32, None)
    assert (ran.copies, ran.emulated) == (copies, False)


def test_a_timed_step_is_one_call_on_one_binding_of_one_session(monkeypatch):
    runtime = Runtime(monkeypatch, "CUDA")
    monkeypatch.setattr(decoder, "PIECE_TOKENS", 4)
    model = with_card.prepare_decoder(job_for(built(), device=CUDA, timed_tokens=24))
    [session] = runtime.sessions
    session.used.clear()
    assert all(error(model, 0, 24) < 1e-5 for _ in range(3))
    assert len(session.used) == 3 and len(set(session.used)) == 1


def test_the_same_step_again_takes_the_new_tokens():
    model = backend.prepare_decoder(job_for(built()))
    model.step(TOKENS[:, :8])
    model.step(TOKENS[:, 9:10])
    assert error(model, 8, 9) < 1e-5


def test_steps_beyond_the_cache_are_refused():
    model = backend.prepare_decoder(job_for(built(), capacity=8))
    with pytest.raises(ValueError, match="9 tokens do not fit a cache of 8"):
        model.step(TOKENS[:, :9])
    with pytest.raises(ValueError, match="cannot keep 1 tokens of 0"):
        model.reset(1)


@pytest.mark.parametrize(
    ("precision", "bits", "least", "most"), [("int8", 9, 1e-3, 0.08), ("int4", 5, 0.08, 0.6)]
)
def test_low_bit_weights_are_read_back(precision, bits, least, most):
    model = backend.prepare_decoder(job_for(built(precision), precision))
    assert least < error(model, 0, 23) < most and least < error(model, 23, 24) < most
    ran = model.inspect()
    assert (ran.precision, ran.activations, ran.cache) == (precision, "int8", "fp32")
    assert (ran.bits_per_weight, ran.group_size, ran.emulated) == (bits, 32, False)
    assert {"MatMulNBits", "GroupQueryAttention"} <= set(ran.kernels)
    assert "MatMul" not in ran.kernels


@pytest.mark.parametrize(("precision", "emulated"), [("int4", False), ("int8", True)])
def test_a_file_that_keeps_its_activations_in_floats(precision, emulated, tmp_path):
    def edit(graph):
        for attribute in (a for node in graph.node for a in node.attribute):
            if attribute.name == "accuracy_level":
                attribute.i = 0

    job = job_for(edited(built(precision), tmp_path, edit), precision)
    ran = backend.prepare_decoder(job).inspect()
    assert (ran.precision, ran.activations, ran.emulated) == (precision, "fp32", emulated)


def test_a_file_with_logits_for_every_position_gives_the_last(tmp_path):
    def edit(graph):
        gather, unsqueeze = (node for node in graph.node if "/prune/" in node.name)
        head = next(node for node in graph.node if unsqueeze.output[0] in node.input)
        head.input[0] = gather.input[0]
        graph.node.remove(gather)
        graph.node.remove(unsqueeze)
        graph.output[0].type.tensor_type.shape.dim[1].dim_param = "sequence_length"

    model = backend.prepare_decoder(job_for(edited(built(), tmp_path, edit)))
    assert error(model, 0, 20) < 1e-5 and error(model, 20, 21) < 1e-5


def test_what_it_cannot_run_is_unsupported(tmp_path):
    with pytest.raises(Unsupported, match="weights are fp32, not int4"):
        backend.prepare_decoder(job_for(built(), "int4"))
    with pytest.raises(Unsupported, match="activations are bf16"):
        backend.prepare_decoder(job_for(built("bf16"), "bf16"))

    def edit(graph):
        next(node for node in graph.node if node.op_type == "Sigmoid").op_type = "Novel"

    with pytest.raises(Unsupported, match=r"cannot load the model.*Novel"):
        backend.prepare_decoder(job_for(edited(built(), tmp_path, edit)))


def test_only_the_cpu_and_cuda_take_language_models(monkeypatch):
    Runtime(monkeypatch, "Tensorrt", "CUDA", "QNN")
    found = {d.slot: d.decoder_precisions for d in with_card.devices() if "llm" in d.forms}
    assert found == {
        "cpu": ("fp32", *["fp16"][CPU_WIDENS_FP16:], "int8", "int4"),
        "cuda:0": ("fp32", "fp16", "bf16", "int8", "int4"),
    }


@pytest.mark.parametrize(("precision", "most"), [("fp32", 1e-5), ("fp16", 0.02), ("int4", 0.6)])
def test_on_a_stand_in_for_cuda(precision, most, monkeypatch):
    runtime = Runtime(monkeypatch, "CUDA")
    runtime.kernel_us = 500
    model = with_card.prepare_decoder(job_for(built(precision, "cuda"), precision, device=CUDA))
    assert all(error(model, *span) < most for span in [(0, 9), (9, 10), (9, 10), (4, 8)])
    ran, floats = model.inspect(), "fp32" if precision == "fp32" else "fp16"
    assert (ran.device, ran.precision, ran.copies) == ("cuda:0", precision, precision == "fp32")
    assert ran.activations == ran.cache == floats
    assert model.profile(lambda: error(model, 8, 9), 2).seconds > 0
    assert error(model, 8, 9) < most


def test_without_the_provider_it_is_seen_to_run_on_the_cpu():
    ran = with_card.prepare_decoder(job_for(built(), device=CUDA)).inspect()
    assert ran.device.startswith("cpu (")


def test_only_a_repeated_step_is_captured_and_each_as_a_graph_of_its_own(monkeypatch):
    runtime = Runtime(monkeypatch, "CUDA")
    job = job_for(built(), device=CUDA, options={"enable_cuda_graph": "1"})
    model = with_card.prepare_decoder(job)
    for span in [(0, 8), *[(8, 9)] * 3, (9, 10), *[(8, 9)] * 2]:
        assert error(model, *span) < 1e-5
    graphs = [each.get_run_config_entry("gpu_graph_id") for each in runtime.sessions[0].run_options]
    assert graphs == ["-1", "-1", "-1", "1", "1", "-1", "-1", "2"]

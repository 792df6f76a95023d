"""Language models on the real CPU plugin, against transformers and ONNX Runtime."""

import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest

from flopwatt.backends.base import CPU, Device, Unsupported
from flopwatt.backends.decoder import DecoderJob
from flopwatt.backends.onnx_decoder import read_folder
from flopwatt.backends.openvino import backend, decoder
from flopwatt.backends.openvino.devices import discover, native_precisions
from support import openvino_devices
from support.decoder_folders import built, convert, logits_of
from support.language_models import tiny_llama, tiny_llama_folder

# More than one block of the cache, and no whole number of them.
TOKENS = np.random.default_rng(0).integers(0, 256, (2, 45))
JOB = {"batch": 2, "capacity": 45, "timed_tokens": 1, "device": CPU, "threads": 1}


def job(precision="fp32", path=None, **changes):
    return DecoderJob(path=path or built(precision), precision=precision, **JOB | changes)


def after(model, keep, tokens):
    model.reset(keep)
    return model.logits(model.step(tokens)).astype(np.float32)


def decoded(model):
    after(model, 0, TOKENS[:, :44])
    return after(model, 44, TOKENS[:, 44:])


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def on_onnxruntime(path):
    import onnxruntime

    folder = read_folder(path)
    empty = np.zeros((2, folder.kv_heads, 0, folder.head_size), np.float32)
    inputs = {past: empty for past, _ in folder.caches}
    inputs |= {folder.ids: TOKENS, folder.mask: np.ones_like(TOKENS)}
    return onnxruntime.InferenceSession(folder.file).run([folder.logits], inputs)[0][:, -1]


def edited(source, tmp_path, edit=None, **attributes):
    """A copy of the folder, with other attributes on its attention nodes."""
    folder = shutil.copytree(source, tmp_path / "edited", copy_function=shutil.copyfile)
    model = onnx.load(folder / "model.onnx")
    for node in model.graph.node:
        for each in node.attribute if node.op_type == "GroupQueryAttention" else ():
            if each.name in attributes:
                each.CopyFrom(onnx.helper.make_attribute(each.name, attributes[each.name]))
    if edit:
        edit(model.graph)
    onnx.save(model, folder / "model.onnx")
    return folder


@pytest.fixture(scope="module")
def expected():
    return logits_of(tiny_llama_folder(), TOKENS)


@pytest.fixture(scope="module")
def wide_heads(tmp_path_factory):
    """ONNX Runtime rotates no fewer than 16 values of a head."""
    folder = tmp_path_factory.mktemp("wide") / "llama"
    return convert(tiny_llama(folder, num_attention_heads=2, num_key_value_heads=1))


def test_fp32_agrees_with_transformers_at_each_depth_and_after_each_reset(expected):
    model = backend.prepare_decoder(job())
    assert error(after(model, 0, TOKENS[:, :30]), expected[:, 29]) < 1e-5
    for at in range(30, 45):
        logits = model.logits(model.step(TOKENS[:, at : at + 1]))
        assert error(logits, expected[:, at]) < 1e-5
    for keep in (44, 44, 32, 31, 5):
        after(model, keep, TOKENS[::-1, keep : keep + 1])
        assert error(after(model, keep, TOKENS[:, keep : keep + 1]), expected[:, keep]) < 1e-5
    assert error(after(model, 0, TOKENS[::-1]), expected[::-1, -1]) < 1e-5

    ran = model.inspect()
    assert (ran.precision, ran.activations, ran.cache) == ("fp32", "fp32", "fp32")
    assert (ran.bits_per_weight, ran.group_size, ran.threads, ran.device) == (32, None, 1, "cpu")
    assert not ran.copies and not ran.emulated
    assert any(kernel.startswith("PagedAttention") for kernel in ran.kernels)


def test_a_long_untimed_step_runs_in_pieces_and_a_timed_one_whole(expected, monkeypatch):
    monkeypatch.setattr(decoder, "_TOKENS_AT_ONCE", 40)
    place, widths = decoder._Sequences._place, []
    monkeypatch.setattr(
        decoder._Sequences, "_place", lambda *given: widths.append(given[2]) or place(*given)
    )
    for timed in (1, 45):
        model = backend.prepare_decoder(job(timed_tokens=timed))
        assert error(after(model, 0, TOKENS), expected[:, -1]) < 1e-5
    assert widths == [20, 20, 5, 45]
    with pytest.raises(ValueError, match="46 tokens do not fit in a cache of 45"):
        model.step(TOKENS[:, :1])


@pytest.mark.parametrize(("precision", "stored", "bits"), [("int4", "u4", 5), ("int8", "u8", 9)])
def test_integer_weights_stay_packed_and_the_defaults_are_read_back(precision, stored, bits):
    model = backend.prepare_decoder(job(precision))
    first = decoded(model)
    assert error(first, on_onnxruntime(built(precision))) < 0.1
    # An 8-bit cache rounds a block again when a token joins it, which must not add up.
    for _ in range(100):
        last = after(model, 44, TOKENS[:, 44:])
    assert error(last, first) < 0.02
    ran = model.inspect()
    assert (ran.precision, ran.cache, ran.emulated) == (precision, "int8", False)
    # An fp32 scale and offset go with a value's 16 channels, and with a key channel's 32 tokens.
    assert model.cache_bits == 8 + (64 / 16 + 64 / 32) / 2
    assert (ran.bits_per_weight, ran.group_size) == (bits, 32)
    assert ran.kernels[0].startswith("FullyConnected") and ran.kernels[0].endswith(stored)
    assert ran.activations in ("fp32", "bf16", "int8")
    assert model.weight_bytes == read_folder(built(precision)).stored_bytes


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_16_bits_are_emulated_on_a_cpu_without_them(precision, expected):
    model = backend.prepare_decoder(job(precision))
    assert error(decoded(model), expected[:, -1]) < 0.1
    ran, native = model.inspect(), precision in native_precisions(backend.core, "CPU")
    assert (ran.activations, ran.emulated) == ((precision, False) if native else ("fp32", True))
    folder = read_folder(built(precision))
    added = (ran.bits_per_weight - 16) / 8 * (folder.layer_weights + folder.head_weights)
    assert model.weight_bytes == folder.stored_bytes + added


def half_rotary(graph):
    for table in graph.initializer:
        if table.name.endswith(("cos_cache", "sin_cache")):
            array = onnx.numpy_helper.to_array(table)[:, :8]
            table.CopyFrom(onnx.numpy_helper.from_array(array, table.name))
    del graph.value_info[:]


def every_position(graph):
    gather, unsqueeze = (node for node in graph.node if "/prune/" in node.name)
    for node in graph.node:
        node.input[:] = [gather.input[0] if n == unsqueeze.output[0] else n for n in node.input]
    graph.node.remove(gather)
    graph.node.remove(unsqueeze)
    graph.output[0].type.tensor_type.shape.dim[1].dim_param = "sequence_length"
    del graph.value_info[:]


@pytest.mark.parametrize(
    "change",
    [
        {"local_window_size": 7},
        {"rotary_interleaved": 1},
        {"do_rotary": 0},
        {"scale": 0.1},
        {"edit": half_rotary},
        {"edit": half_rotary, "rotary_interleaved": 1},
        {"edit": every_position},
    ],
)
def test_other_kinds_of_attention_agree_with_onnxruntime(change, wide_heads, tmp_path):
    folder = edited(wide_heads, tmp_path, **change)
    model, expected = backend.prepare_decoder(job(path=folder)), on_onnxruntime(folder)
    assert error(decoded(model), expected) < 1e-5
    assert error(after(model, 0, TOKENS), expected) < 1e-5


def test_what_it_cannot_run_is_refused_with_the_reason(tmp_path):
    with pytest.raises(Unsupported, match="capped"):
        backend.prepare_decoder(job(path=edited(built(), tmp_path, softcap=30.0)))
    with pytest.raises(Unsupported, match="NPU compiles only fixed shapes"):
        backend.prepare_decoder(job(device=Device(slot="npu")))
    with pytest.raises(Unsupported, match="rejects NUM_STREAMS=MANY"):
        backend.prepare_decoder(job(options={"NUM_STREAMS": "many"}))


def test_a_gpu_keeps_the_cache_in_its_own_memory(expected, monkeypatch):
    monkeypatch.setattr(decoder.ov, "InferRequest", openvino_devices.InferRequest)
    core = openvino_devices.Core({"GPU.0": openvino_devices.gpu("a", 3)})
    model = decoder.prepare(core, replace(job(), device=discover(core)[1]))
    assert error(decoded(model), expected[:, -1]) < 0.05
    assert model.device_bytes() >= 2 * 2 * 45 * 2 * 2 * 16
    assert model.inspect().device == "gpu:0"

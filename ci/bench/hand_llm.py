"""A language model's prefill and decode by hand: the bar for flopwatt's decoders.

Each function gives a blocking call that steps `tokens` on a cache that holds `held`, and returns
the last position's logits. Both are arrays of ids, of the shape (1, n). `held` may be empty.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Loop = Callable[[], Any]
INT4_GROUP = 32


def torch(folder: Path, precision: str, held: np.ndarray, tokens: np.ndarray, threads: int) -> Loop:
    import torch
    from transformers import AutoModelForCausalLM, DynamicCache

    torch.set_num_threads(threads)
    # The int4 kernel is fast only with bf16 activations.
    dtype = torch.float32 if precision == "fp32" else torch.bfloat16
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, use_safetensors=True).eval()
    if precision == "int4":
        for layer in model.modules():
            if isinstance(layer, torch.nn.Linear):
                _to_int4(layer)
    cache, ids = DynamicCache(config=model.config), torch.tensor(tokens)

    @torch.inference_mode()
    def step(ids: Any) -> Any:
        return model(ids, cache=cache, use_cache=True, logits_to_keep=1).logits

    def call() -> Any:
        logits = step(ids)
        cache.crop(-ids.shape[1])
        return logits

    if held.size:
        step(torch.tensor(held))
    return call


def _to_int4(layer: Any) -> None:
    """A linear layer without a bias, with one scale for each group of its weights."""
    import torch

    outputs, inputs = layer.weight.shape
    groups = layer.weight.detach().reshape(outputs, -1, INT4_GROUP)
    scales = (groups.abs().amax(-1, keepdim=True) / 7).clamp_min(1e-8)
    values = (groups / scales).round_().add_(8).clamp_(0, 15).to(torch.int32).view(outputs, inputs)
    packed = torch._convert_weight_to_int4pack_for_cpu(values, 1)
    pairs = torch.cat([scales, torch.zeros_like(scales)], -1).transpose(0, 1).contiguous()
    multiply = torch._weight_int4pack_mm_for_cpu
    del layer.weight
    layer.forward = lambda x: multiply(x[0], packed, INT4_GROUP, pairs)[None]


def onnxruntime(folder: Path, _: str, held: np.ndarray, tokens: np.ndarray, threads: int) -> Loop:
    """One buffer is both the past and the present of each cache, so nothing is copied."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    caches, vocabulary = _empty_caches(folder, held.size + tokens.size)
    logits = np.empty((1, 1, vocabulary), np.float32)
    binding = session.io_binding()
    values = {name: ort.OrtValue.ortvalue_from_numpy(cache) for name, cache in caches.items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
        binding.bind_ortvalue_output(_present(name), value)
    binding.bind_ortvalue_output("logits", ort.OrtValue.ortvalue_from_numpy(logits))

    def bind(ids: np.ndarray, total: int) -> None:
        for name, array in (("input_ids", ids), ("attention_mask", np.ones((1, total), np.int64))):
            values[name] = ort.OrtValue.ortvalue_from_numpy(array)
            binding.bind_ortvalue_input(name, values[name])

    def call(_alive: object = values) -> np.ndarray:
        session.run_with_iobinding(binding)
        return logits

    if held.size:
        bind(held, held.size)
        call()
    bind(tokens, held.size + tokens.size)
    return call


def openvino(
    folder: Path, precision: str, held: np.ndarray, tokens: np.ndarray, threads: int
) -> Loop:
    """The same past is given to every call, so the loop is spared feeding the present back."""
    import openvino as ov

    properties = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
    }
    if precision == "fp32":
        properties |= {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
    compiled = ov.Core().compile_model(folder / "model.onnx", "CPU", properties)
    request, (caches, _) = compiled.create_infer_request(), _empty_caches(folder, 0)

    def bind(ids: np.ndarray, total: int) -> None:
        inputs = {"input_ids": ids, "attention_mask": np.ones((1, total), np.int64), **caches}
        for name, array in inputs.items():
            request.set_tensor(name, ov.Tensor(array))

    def call() -> np.ndarray:
        request.start_async()
        request.wait()
        return request.get_tensor("logits").data

    if held.size:
        bind(held, held.size)
        call()
        caches = {name: request.get_tensor(_present(name)).data.copy() for name in caches}
    bind(tokens, held.size + tokens.size)
    return call


def genai(folder: Path, _: str, held: np.ndarray, tokens: np.ndarray, threads: int) -> Loop:
    """The generator of onnxruntime-genai, with no sampling."""
    import onnxruntime_genai as og

    og.disable_telemetry_events()
    config = og.Config(str(folder))
    session = {"session_options": {"intra_op_num_threads": threads}}
    config.overlay(json.dumps({"model": {"decoder": session}}))
    model = og.Model(config)
    params = og.GeneratorParams(model)
    params.set_search_options(max_length=held.size + tokens.size + 1, do_sample=False)
    generator, ids = og.Generator(model, params), tokens[0].astype(np.int32)

    def call() -> np.ndarray:
        generator.rewind_to(held.size)
        generator.append_tokens(ids)
        return generator.get_logits()

    if held.size:
        generator.append_tokens(held[0].astype(np.int32))
    return call


def _empty_caches(folder: Path, length: int) -> tuple[dict[str, np.ndarray], int]:
    """By input name, and the size of the vocabulary."""
    model = json.loads((folder / "genai_config.json").read_text())["model"]
    decoder = model["decoder"]
    shape = (1, decoder["num_key_value_heads"], length, decoder["head_size"])
    layers = range(decoder["num_hidden_layers"])
    names = [f"past_key_values.{layer}.{part}" for layer in layers for part in ("key", "value")]
    return {name: np.zeros(shape, np.float32) for name in names}, model["vocab_size"]


def _present(past: str) -> str:
    return past.replace("past_key_values", "present")

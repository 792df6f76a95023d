"""Writes a model of transformers as an ONNX decoder, with the builder of onnxruntime-genai.

The builder's own entry point would load the model itself, pickles included, and needs a tokenizer.
So its classes are given a model that is loaded already.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.tensor_adapters import to_torch_dtype
from onnxruntime.quantization import matmul_nbits_quantizer as nbits

from flopwatt.backends.torch.decoder.loading import load_model, stored_type

_TYPES = {
    "fp32": ir.DataType.FLOAT,
    "fp16": ir.DataType.FLOAT16,
    "bf16": ir.DataType.BFLOAT16,
    "int8": ir.DataType.INT8,
    "int4": ir.DataType.INT4,
}
_OPTIONS = {
    "hf_token": False,
    "hf_remote": False,
    "prune_lm_head": True,
    # OpenVINO reads neither a quantised embedding nor norms inside the attention op.
    "shared_embeddings": False,
    "fuse_qk_norm_gqa": False,
    # A cache that evicts could not be cut back to an earlier length.
    "windowed_kv_cache": False,
}


def write(
    source: Path,
    seed: int | None,
    builder: str,
    *,
    weights: str,
    floats: str,
    provider: str,
    folder: Path,
    progress: Callable[[str], None],
) -> None:
    """`source` and `seed` are as for `load_model`. `builder` names the architecture's class."""
    # Random weights for quantising are drawn in 16 bits, as most models are saved.
    drawn = torch.bfloat16 if weights != floats else to_torch_dtype(_TYPES[floats])
    dtype = (stored_type(source) or torch.float32) if seed is None else drawn
    module = load_model(source, seed=seed, dtype=dtype)
    config = module.config
    if builder == "Phi3MiniModel" and config.rope_parameters["rope_type"] == "longrope":
        builder = "Phi3MiniLongRoPEModel"
    config.architectures = [type(module).__name__]
    # The builder reads the settings for generation from here.
    config.name_or_path = str(folder)
    _restate(config)
    for parameter in module.parameters():
        # Gemma's norms have 1 added to them, which 16 bits would round.
        if parameter.ndim == 1:
            parameter.data = parameter.data.float()
    kind = type("Writer", (_Overrides, getattr(_builders(), builder)), {})
    with torch.no_grad():
        # It removes its scratch folder if that is empty, so it gets one that does not exist.
        scratch = str(folder / "scratch")
        writer = kind(config, _TYPES[floats], _TYPES[weights], provider, scratch, dict(_OPTIONS))
        writer.source, writer.progress = module, progress
        writer.make_model("")
        writer.save_model(str(folder))
        writer.make_genai_config(config, {}, str(folder))


def _restate(config: Any) -> None:
    """Puts settings where the builder looks for them."""
    if config.model_type in ("mistral", "phi3") and config.sliding_window:
        # Otherwise it would leave the window out.
        config.layer_types = ["sliding_attention"] * config.num_hidden_layers
    if config.model_type == "gemma3_text":
        config.rope_local_base_freq = config.rope_parameters["sliding_attention"]["rope_theta"]
        config.rope_parameters = config.rope_parameters["full_attention"]


def _builders() -> Any:
    """They import one another by bare names. Their package's native library is never loaded."""
    spec = find_spec("onnxruntime_genai")
    assert spec is not None and spec.origin is not None
    sys.path.insert(0, home := str(Path(spec.origin).parent / "models"))
    try:
        builders = import_module("builders")
    finally:
        sys.path.remove(home)
    # It would load that library, and run git in whatever folder holds this Python.
    builders.Model.stamp_build_metadata = lambda _model: None
    return builders


class _Overrides:
    """Comes before a class of the builder."""

    source: Any
    progress: Callable[[str], None]
    io_dtype: Any
    model: Any
    values: dict[str, Any]
    num_layers: int
    quant_attrs: dict[str, Any]

    def load_weights(self, _path: str) -> Any:
        return self.source

    def resolve_special_token_ids(self, config: Any, _options: object) -> tuple[object, ...]:
        """From the settings alone, since there may be no tokenizer."""
        return tuple(getattr(config, f"{n}_token_id", None) or 0 for n in ("bos", "eos", "pad"))

    def is_packed_attn_supported(self) -> bool:
        """The packed op has no cache. Without it, fp32 on CUDA gets MultiHeadAttention."""
        return False

    def has_lm_head(self, module: Any) -> bool:
        """The builder would take any layer that is as wide as the vocabulary."""
        return module is self.source.get_output_embeddings()

    def make_layer(self, index: int, layer: Any) -> None:
        self.progress(f"layer {index + 1} of {self.num_layers}")
        super().make_layer(index, layer)  # type: ignore[misc]

    def make_matmul_nbits(self, matmul: Any, *args: object, **kwargs: object) -> Any:
        """Quantises one matrix at a time. The builder would hold them all in floats, twice."""
        bits, group_size = self.quant_attrs["bits"], self.quant_attrs["matmul_block_size"]
        rows, columns = matmul.weight.shape
        settings = nbits.DefaultWeightOnlyQuantConfig(group_size, is_symmetric=True, bits=bits)
        floats = matmul.weight.to(to_torch_dtype(self.io_dtype)).T.contiguous().numpy()
        packed, scales, _ = nbits.DefaultWeightOnlyQuantizer(settings).qbits_block_quant(floats)
        quantised = SimpleNamespace(
            qweight=packed,
            scales=scales,
            bits=bits,
            group_size=group_size,
            in_features=columns,
            out_features=rows,
        )
        return super().make_matmul_nbits(quantised, *args, **kwargs)  # type: ignore[misc]

    def make_initializer(self, tensor: Any, /, name: str, **options: Any) -> None:
        super().make_initializer(tensor, name, **options)  # type: ignore[misc]
        # Most of a model in floats is cast only as it is written.
        if isinstance(lazy := (value := self.values[name]).const_value, ir.LazyTensor):

            def load() -> Any:
                self.progress(f"writing {name}")
                return lazy

            value.const_value = ir.LazyTensor(load, lazy.dtype, lazy.shape, name=name)

    def to_nbits(self) -> Any:
        return self.model

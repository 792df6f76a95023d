"""How a context is set up: llama-bench's defaults, and the options that change them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import llama_cpp

from flopwatt import DecoderJob, Option, Unsupported
from flopwatt.backends.llamacpp import ggml

_FLOAT_CACHES = ("f16", "bf16", "f32")
CACHE_TYPES = (*_FLOAT_CACHES, "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl")
# As `llama_flash_attn_type` numbers them.
_FLASH_ATTENTION = {"auto": -1, "off": 0, "on": 1}
OPTIONS = {
    "flash_attention": Option(choices=tuple(_FLASH_ATTENTION), tuned=("off",)),
    "kv_cache": Option(choices=CACHE_TYPES),
    "ubatch": Option(choices=tuple(str(2**power) for power in range(4, 14))),
}
# The most tokens in one call of `llama_decode`, and in one pass through the model.
_BATCH, _UBATCH = 2048, 512


@dataclass(frozen=True, kw_only=True)
class Settings:
    sequences: int
    # For each sequence.
    capacity: int
    threads: int
    ubatch: int
    cache: str
    flash_attention: str
    # Keep the tokens that have left a sliding window.
    full_window: bool


def settings_of(job: DecoderJob) -> Settings:
    exact = job.precision == "fp32"
    cache = job.options.get("kv_cache", "f32" if exact else "f16")
    # Flash attention would round an f32 cache to 16 bits as it reads it.
    flash = job.options.get("flash_attention", "off" if cache == "f32" else "auto")
    if exact and (cache, flash) != ("f32", "off"):
        raise Unsupported("fp32 needs kv_cache=f32 and flash_attention=off; use an F16 file")
    if job.precision == "fp16" and cache not in (*_FLOAT_CACHES, "q8_0"):
        raise Unsupported(
            f"a {cache} cache rounds more than the check of fp16 allows; use kv_cache=q8_0, or a "
            "quantised file"
        )
    return Settings(
        sequences=job.batch,
        capacity=job.capacity,
        threads=job.threads,
        ubatch=int(job.options.get("ubatch", _UBATCH)),
        cache=cache,
        # A quantised cache works only with flash attention.
        flash_attention="on" if flash == "auto" and cache not in _FLOAT_CACHES else flash,
        # A prompt pushes tokens out of the window that the next call, after its reset, must see.
        full_window=job.timed_depth > 0 and job.timed_tokens > 1,
    )


def context_parameters(settings: Settings, on_gpu: bool) -> Any:
    parameters = llama_cpp.llama_context_default_params()
    for name, value in _fields(settings, on_gpu).items():
        setattr(parameters, name, value)
    return parameters


def snippet(settings: Settings, layers_on_gpu: int) -> Iterator[str]:
    """The same model and context, as lines that a user can paste."""
    yield "import llama_cpp"
    yield "llama_cpp.llama_backend_init()"
    yield "weights = llama_cpp.llama_model_default_params()"
    yield f"weights.n_gpu_layers = {layers_on_gpu}"
    yield "model = llama_cpp.llama_model_load_from_file(path.encode(), weights)"
    yield "params = llama_cpp.llama_context_default_params()"
    usual = llama_cpp.llama_context_default_params()
    for name, value in _fields(settings, layers_on_gpu > 0).items():
        if getattr(usual, name) != value or name.startswith("n_threads"):
            yield f"params.{name} = {value}"
    yield "context = llama_cpp.llama_init_from_model(model, params)"


def _fields(settings: Settings, on_gpu: bool) -> dict[str, int]:
    """Those of `llama_context_params` that flopwatt sets."""
    fields = {
        "n_ctx": settings.sequences * settings.capacity,
        "n_seq_max": settings.sequences,
        "n_batch": max(_BATCH, settings.ubatch),
        "n_ubatch": settings.ubatch,
        **dict.fromkeys(("n_threads", "n_threads_batch"), settings.threads),
        **dict.fromkeys(("type_k", "type_v"), ggml.type_named(settings.cache)),
        "swa_full": settings.full_window,
        **dict.fromkeys(("offload_kqv", "op_offload"), on_gpu),
    }
    if hasattr(llama_cpp.llama_context_default_params(), "flash_attn_type"):
        return fields | {"flash_attn_type": _FLASH_ATTENTION[settings.flash_attention]}
    # A release that has only on and off, and whose llama-bench leaves it off.
    return fields | {"flash_attn": settings.flash_attention == "on"}

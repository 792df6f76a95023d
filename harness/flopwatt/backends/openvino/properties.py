"""The properties that a model is compiled with: flopwatt's, then the user's."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

import openvino as ov

from flopwatt.backends.base import Unsupported
from flopwatt.backends.openvino import keys
from flopwatt.backends.openvino.devices import OpenVinoDevice, native_precisions
from flopwatt.schema.precision import multiplies_integers

TYPES = {"fp32": ov.Type.f32, "fp16": ov.Type.f16, "bf16": ov.Type.bf16}
# How many activations share a scale where a product may round them to int8. 0 forbids it.
DYNAMIC_GROUP = "DYNAMIC_QUANTIZATION_GROUP_SIZE"

_SWITCHES = {"TRUE": "YES", "FALSE": "NO"}
# These take free text. Other words are the runtime's constants, which it wants in capitals.
_FREE_TEXT = ("_DIR", "_PATH", "_FILE", "_PARAMS")


def chosen(site: OpenVinoDevice, options: Mapping[str, str]) -> dict[str, str]:
    """The user's options in the runtime's spelling. Raises `Unsupported`."""
    properties: dict[str, str] = {}
    for given, value in options.items():
        key = given.upper()
        if reason := keys.reserved(key):
            raise Unsupported(f"the OpenVINO property {key} cannot be set: {reason}")
        settable = keys.offered(site.core, site.name)
        if key not in settable:
            close = get_close_matches(key, settable, n=1)
            hint = f"did you mean {close[0]}?" if close else f"it has {', '.join(settable)}"
            raise Unsupported(f"OpenVINO has no property {given} to set on {site.name}; {hint}")
        if key in properties:
            raise Unsupported(f"the OpenVINO property {key} is given twice")
        constant = _SWITCHES.get(value.upper(), value.upper())
        properties[key] = value if key.endswith(_FREE_TEXT) else constant
    return properties


def for_latency(
    site: OpenVinoDevice, precision: str, threads: int, user: Mapping[str, str]
) -> dict[str, Any]:
    properties = _common(site, precision, threads) | {"PERFORMANCE_HINT": "LATENCY", **user}
    # A stream count overrides a hint, so ours must not stand beside the user's hint.
    if site.kind == "cpu" and properties["PERFORMANCE_HINT"] == "LATENCY":
        properties.setdefault("NUM_STREAMS", "1")
    return properties


def for_decoder(
    site: OpenVinoDevice, precision: str, threads: int, user: Mapping[str, str]
) -> dict[str, Any]:
    """Below fp32, what a language model's precision does not name is left to the runtime."""
    if precision == "fp32":
        return for_latency(site, precision, threads, user)
    left = {DYNAMIC_GROUP, "KV_CACHE_PRECISION"}
    if precision not in TYPES:
        precision, left = "fp32", left | {"INFERENCE_PRECISION_HINT"}
    properties = for_latency(site, precision, threads, user)
    return {key: value for key, value in properties.items() if key not in left}


def for_throughput(
    site: OpenVinoDevice, precision: str, threads: int, user: Mapping[str, str]
) -> dict[str, Any]:
    return _common(site, precision, threads) | {"PERFORMANCE_HINT": "THROUGHPUT", **user}


def has_one_stream(threads: int, user: Mapping[str, str]) -> bool:
    """Whether `for_throughput` is sure to give a CPU one stream, without compiling to see."""
    if threads == 1:
        return True
    if "NUM_STREAMS" in user:
        return user["NUM_STREAMS"] in ("0", "1")
    one_request = user.get("PERFORMANCE_HINT_NUM_REQUESTS") == "1"
    return one_request or user.get("PERFORMANCE_HINT") == "LATENCY"


def _common(site: OpenVinoDevice, precision: str, threads: int) -> dict[str, Any]:
    if multiplies_integers(precision):
        # The model says what is integer. This is for whatever lies between its integer kernels.
        precision = "fp16" if site.kind == "npu" else "fp32"
    native = precision in native_precisions(site.core, site.name)
    exact = {
        # Left alone, fp32 runs as f16 on a GPU, and as bf16 on a CPU that has it.
        "INFERENCE_PRECISION_HINT": TYPES[precision if native else "fp32"],
        # The defaults quantise activations and cached keys to 8 bits.
        DYNAMIC_GROUP: 0,
        "KV_CACHE_PRECISION": TYPES[precision],
    }
    if site.kind == "cpu":
        return exact | {
            "INFERENCE_NUM_THREADS": threads,
            # Otherwise the thread count stops at the number of physical cores.
            "ENABLE_HYPER_THREADING": True,
            # Pinning is redone on every call, for about 7 µs, and no other backend pins.
            "ENABLE_CPU_PINNING": False,
        }
    settable = keys.settable(site.core, site.name)
    # The throughput hint would otherwise merge requests into batches, which are another case.
    return {key: exact[key] for key in exact if key in settable} | {"ALLOW_AUTO_BATCHING": False}

"""Reads where and in what precision each node ran from the compiled model."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from flopwatt.backends.integer_kernels import ran_in_integers
from flopwatt.backends.openvino.devices import OpenVinoDevice, native_precisions, optional
from flopwatt.backends.spans import MAX_KERNELS
from flopwatt.schema.precision import is_coarser, multiplies_integers
from flopwatt.schema.result import Ran

# Coarsest first.
_PRECISIONS = {"i8": "int8", "u8": "int8", "bf16": "bf16", "f16": "fp16", "f32": "fp32"}
_KEYS = ("layerType", "runtimePrecision", "primitiveType")
# Kinds of layer, in lower case and without underscores, since the plugins spell them differently.
_TERMINALS = frozenset({"input", "output", "result", "const"})
# These move or convert values and do no arithmetic.
_MOVES = frozenset(
    {"concat", "concatenation", "convert", "crop", "permute", "reorder", "reshape", "split"}
    | {"stridedslice", "tile", "transpose"}
)
# Only in these do bytes mean quantised arithmetic; elsewhere they are a mask.
_PRODUCTS = frozenset(
    {"convolution", "fullyconnected", "gemm", "matmul", "scaleddotproductattention"}
)


class Layer(NamedTuple):
    """A node of the compiled model, in the runtime's words."""

    kind: str
    precision: str
    primitive: str
    # The type of its second input, and how many values that has, where its shape is fixed.
    weights: str = ""
    weight_count: int = 0

    @property
    def family(self) -> str:
        return self.kind.lower().replace("_", "")


def read_back(
    site: OpenVinoDevice,
    compiled: Any,
    asked: str,
    *,
    copies: bool,
    all_streams: bool = False,
    mixed: bool = False,
) -> Ran:
    native = native_precisions(site.core, site.name)
    layers = layers_of(site, compiled)
    precision = _declared(compiled, native) if layers is None else coarsest(layers, native) or asked
    if multiplies_integers(asked):
        precision = asked if layers is None else _of_products(layers, native, mixed)
    kernels = dict.fromkeys(f"{layer.kind}:{layer.primitive}" for layer in layers or ())
    threads = None
    if site.kind == "cpu":
        # One call runs in one stream, which has its share of the threads.
        streams = 1 if all_streams else max(1, compiled.get_property("NUM_STREAMS"))
        threads = max(1, compiled.get_property("INFERENCE_NUM_THREADS") // streams)
    return Ran(
        precision=precision,
        device=_where(site, compiled),
        threads=threads,
        kernels=tuple(kernels)[:MAX_KERNELS],
        emulated=precision is not None and is_coarser(asked, precision),
        copies=copies,
        integers_unproved=multiplies_integers(asked) and layers is None,
    )


def _where(site: OpenVinoDevice, compiled: Any) -> str | None:
    names = optional(compiled, "EXECUTION_DEVICES") or []
    # Some versions of the NPU plugin give one name and no list.
    where = names if isinstance(names, str) else "+".join(names)
    if where == site.kind.upper():
        if site.alone:
            return site.device.slot
        where = f"{where}.{optional(compiled, 'DEVICE_ID') or '?'}"
    if where == site.name:
        return site.device.slot
    # In OpenVINO's spelling, which is no accelerator's slot.
    return "cpu" if where == "CPU" else where or None


def layers_of(site: OpenVinoDevice, compiled: Any) -> list[Layer] | None:
    """None for an NPU's blob: the plugin refuses, or makes up a model of its ports alone."""
    try:
        model = compiled.get_runtime_model()
    except RuntimeError:
        return None
    layers = []
    for op in model.get_ordered_ops():
        info = op.get_rt_info()
        if all(key in info for key in _KEYS):
            kind, precision, primitive = (info[key].astype(str) for key in _KEYS)
            layers.append(Layer(kind, precision, primitive, *_second_input(op)))
    if site.kind == "cpu":
        layers = [_by_kernel(layer) for layer in layers]
    return [layer for layer in layers if layer.family not in _TERMINALS] if layers else None


def _second_input(op: Any) -> tuple[str, int]:
    if op.get_input_size() < 2:
        return "", 0
    port = op.input_value(1)
    count = math.prod(port.shape) if port.partial_shape.is_static else 0
    return port.element_type.get_type_name(), count


def _by_kernel(layer: Layer) -> Layer:
    """The CPU plugin reports the type of integer weights for a kernel that multiplies floats."""
    kernel = layer.primitive.rpartition("_")[2].lower()
    unpacks = layer.precision in ("i8", "u8", "i4", "u4") and kernel in ("f32", "f16", "bf16")
    return layer._replace(precision=kernel) if unpacks else layer


def _declared(compiled: Any, native: frozenset[str]) -> str | None:
    """Without layers: the precision of the whole model, or else the device's only one."""
    hint = optional(compiled, "INFERENCE_PRECISION_HINT")
    hinted = None if hint is None else _PRECISIONS.get(hint.get_type_name())
    if hinted in native:
        return hinted
    floats = native & {"fp32", "fp16", "bf16"}
    return next(iter(floats)) if len(floats) == 1 else None


def _of_products(layers: list[Layer], native: frozenset[str], mixed: bool) -> str | None:
    products = [layer for layer in layers if layer.family in _PRODUCTS]
    floats = [layer for layer in products if _PRECISIONS.get(layer.precision) != "int8"]
    if ran_in_integers(len(products) - len(floats), len(products), mixed):
        return "int8"
    return coarsest(floats or layers, native) or "fp32"


def coarsest(layers: Iterable[Layer], native: frozenset[str]) -> str | None:
    """The coarsest precision that a layer computed in, or None if all only move values."""
    used = set()
    for layer in layers:
        precision = _PRECISIONS.get(layer.precision)
        if layer.family in _MOVES or (precision == "int8" and layer.family not in _PRODUCTS):
            continue
        # A layer reports the type of its input, which it widens if the device cannot compute in it.
        used.add("fp32" if precision in {"fp16", "bf16"} - native else precision)
    return next((name for name in _PRECISIONS.values() if name in used), None)

"""What the products of a compiled model do with their weights."""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from flopwatt.backends.openvino.readback import Layer
from flopwatt.backends.spans import MAX_KERNELS
from flopwatt.schema.result import Ran

_NAMES = {"f32": "fp32", "f16": "fp16", "u8": "int8", "i8": "int8", "u4": "int4", "i4": "int4"}
FLOAT_BITS = {"fp32": 32.0, "fp16": 16.0, "bf16": 16.0}


def with_weights(layers: Iterable[Layer]) -> list[Layer]:
    return [layer for layer in layers if layer.family == "fullyconnected"]


def precision_of(element: str) -> str:
    """flopwatt's name for one of the runtime's types."""
    return _NAMES.get(element, element)


def stored(products: Iterable[Layer]) -> str:
    """The precision that most of their weights are held in."""
    return Counter(precision_of(layer.weights) for layer in products).most_common(1)[0][0]


def named(ran: Ran, products: Iterable[Layer]) -> Ran:
    """With each product's kernel first, and the type of its weights in the name."""
    kernels = (f"{layer.kind}:{layer.primitive}:{layer.weights}" for layer in products)
    return replace(ran, kernels=tuple(dict.fromkeys([*kernels, *ran.kernels]))[:MAX_KERNELS])

"""Whether products with low-bit weights round their other operand to int8: asking, and proving."""

from collections.abc import Callable

import numpy as np

from flopwatt.backends.base import Option
from flopwatt.graph.data import Array

ACTIVATIONS = "activations"
# The first choice is the default.
OPTION = Option(choices=("float", "int8"), ops=("linear",), precisions=("int4",))

# Beside it, a 1 is under half a step of int8. Every float type holds both.
_LARGE = 1024
# The smallest group.
_SPAN = 16


def rounds_to_int8(
    product: Callable[[Array, Array], Array], m: int, n: int, k: int, bits: int = 4
) -> bool:
    """Tried on one product, since a runtime's setting only allows it, and no profile shows it.

    `product` is given a float32 input (m, k) and packed codes (n, k * bits / 8), to multiply with
    scales of 1. The input has ones between large numbers, and only the ones have weights.
    """
    x = np.zeros((m, k), np.float32)
    x[:, ::4], x[:, 2::4], x[:, 1:_SPAN:2] = _LARGE, -_LARGE, 1
    zero = 2 ** (bits - 1)
    row = np.tile([zero, zero + 1], k // 2).reshape(-1, 8 // bits) << np.arange(0, 8, bits)
    y = product(x, np.tile(row.sum(-1).astype(np.uint8), (n, 1)))
    return bool(np.abs(y.astype(np.float32) - _SPAN // 2).max() > _SPAN // 4)

"""Converts between the floats that a user means and the integers that a tensor stores."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# A tensor as the interpreter describes it.
Details = Mapping[str, Any]


def stored(values: Array, tensor: Details) -> Array:
    """Rounds and saturates as LiteRT's QUANTIZE does. Values of the tensor's own type are kept."""
    dtype = np.dtype(tensor["dtype"])
    if values.dtype != dtype and (scaling := _scaling(tensor, values.ndim)):
        scale, zero = scaling
        steps = (values.astype(np.float32) / scale).astype(np.float64)
        rounded = np.nan_to_num(np.trunc(steps + np.copysign(0.5, steps)))
        limits = np.iinfo(tensor["dtype"])
        values = np.clip(rounded + zero, limits.min, limits.max)
    return np.array(values, dtype, order="C")


def meant(values: Array, tensor: Details) -> Array:
    if scaling := _scaling(tensor, values.ndim):
        scale, zero = scaling
        return np.asarray((values.astype(np.int64) - zero) * scale, np.float32)
    return values


def _scaling(tensor: Details, rank: int) -> tuple[Array, Array] | None:
    """The scales and zero points, shaped to broadcast."""
    found = tensor["quantization_parameters"]
    scales, zeros = found["scales"], found["zero_points"]
    if np.dtype(tensor["dtype"]).kind not in "iu" or not scales.any():
        return None
    shape = [-1 if axis == found["quantized_dimension"] else 1 for axis in range(rank)]
    return scales.reshape(shape), zeros.reshape(shape)

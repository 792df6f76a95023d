"""Finds the arrays in whatever a call returns."""

import dataclasses
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from flopwatt.graph.data import Array


def is_torch(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_jax(value: object) -> bool:
    return "jax" in sys.modules and isinstance(value, sys.modules["jax"].Array)


def leaves(value: Any, within: tuple[int, ...] = ()) -> Iterator[Any]:
    """The arrays and numbers in nested containers, with a mapping's in the order of its keys.

    `within` has the ids of the containers around `value`, which may be one of them.
    """
    if isinstance(value, np.ndarray | np.generic):
        if np.can_cast(value.dtype, np.complex128, "same_kind"):
            yield value
    elif is_torch(value) or is_jax(value) or isinstance(value, int | float | complex):
        yield value
    elif id(value) not in within:
        for part in _parts(value):
            yield from leaves(part, (*within, id(value)))


def jax_leaves(value: object) -> list[Any]:
    """What JAX finds. A container met twice is not entered again, as it may hold itself."""
    seen: dict[int, object] = {}

    def again(part: object) -> bool:
        known = id(part) in seen
        seen[id(part)] = part  # kept, so that its id is not reused
        return known

    return list(sys.modules["jax"].tree.leaves(value, again))


def _parts(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return [value[key] for key in sorted(value, key=str)]
    if isinstance(value, list | tuple):
        return list(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    if "jax" in sys.modules:
        return [part for part in jax_leaves(value) if part is not value]
    return []


def arrays_in(value: object) -> list[Array]:
    """Copies on the host, since the next call may write to the same memory."""
    return [_on_host(leaf) for leaf in leaves(value)]


def _on_host(leaf: Any) -> Array:
    if is_torch(leaf):
        from flopwatt.backends.torch.transfer import download

        if leaf.is_quantized:
            leaf = leaf.dequantize()
        # NumPy has neither sparse arrays nor PyTorch's 8-bit floats.
        narrow = leaf.is_floating_point() and leaf.element_size() == 1
        return download((leaf.float() if narrow else leaf).to_dense())
    if is_jax(leaf):
        jax = sys.modules["jax"]
        if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            leaf = jax.random.key_data(leaf)
    array = np.array(leaf)
    # Python's integers may be wider than any of NumPy's. Their hash is a remainder.
    return np.array(hash(leaf)) if array.dtype == object else array

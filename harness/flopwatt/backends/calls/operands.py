"""Finds the arrays and containers that a call holds, and reads a sample of each."""

import sys
import sysconfig
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from flopwatt.backends.calls.outputs import arrays_in, is_jax, is_torch
from flopwatt.graph.data import Array

# These bound the time and memory that a large model or a long list takes.
_SAMPLE, _MOST_OBJECTS, _MOST_PARTS = 2**14, 50_000, 1_000
_SCALARS = (int, float, complex, str, bytes, np.generic, type(None))
_CONTAINERS = (list, deque, set, dict)
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})

# The steps that lead from the call to a value.
Route = tuple[object, ...]


@dataclass(frozen=True)
class Operand:
    value: Any
    # Some of its elements. Of a container, their hashes.
    sample: Array


def operands_of(call: object) -> dict[Route, Operand]:
    """Nearest first. A library's own containers are left out, since they are mostly caches."""
    found: dict[Route, Operand] = {}
    seen: dict[int, object] = {}
    queue: deque[tuple[Route, Any, bool]] = deque([((), call, True)])
    while queue and len(seen) < _MOST_OBJECTS:
        route, value, own = queue.popleft()
        if id(value) in seen:
            continue
        seen[id(value)] = value  # kept, so that its id is not reused
        # What cannot be read, such as a sparse tensor, must not fail the benchmark.
        with suppress(Exception):
            if _is_array(value) or (own and isinstance(value, _CONTAINERS)):
                found[route] = Operand(value, sample_of(value))
            if not _is_array(value):
                for step, part, mine in islice(_parts(value, own), _MOST_PARTS):
                    if not isinstance(part, (*_SCALARS, type, ModuleType)):
                        queue.append(((*route, step), part, mine))
    return found


def sample_of(value: Any) -> Array:
    if isinstance(value, _CONTAINERS):
        entries = value.items() if isinstance(value, dict) else value
        some = islice(entries, 0, None, _stride(len(value), _SAMPLE))
        # A change of length must show, even if it falls between the samples.
        return np.array([_mark(entry) ^ len(value) for entry in some], np.int64)
    if isinstance(value, bytearray):
        value = np.frombuffer(value, np.uint8)
    part = (value.detach() if is_torch(value) else value)[sampled(value.shape)]
    return np.array(part) if isinstance(part, np.ndarray) else arrays_in(part)[0]


def sampled(shape: tuple[int, ...]) -> tuple[Any, ...]:
    """The index of an array's sample. It gives a view."""
    room, steps = _SAMPLE, [1] * len(shape)
    for done, axis in enumerate(sorted(range(len(shape)), key=shape.__getitem__)):
        steps[axis] = _stride(shape[axis], max(1, round(room ** (1 / (len(shape) - done)))))
        room //= max(1, shape[axis] // steps[axis])
    return (*(slice(None, None, step) for step in steps), ...)


def _stride(size: int, most: int) -> int:
    # Odd, so that it does not fall in step with the data's own layout.
    return -(-size // most) | 1


def _mark(entry: object) -> int:
    """Equal for equal plain values. Other objects are followed, and compared on their own."""
    if isinstance(entry, tuple):
        return hash(tuple(map(_mark, entry)))
    return hash(repr(entry) if entry != entry else entry) if isinstance(entry, _SCALARS) else 0


def _is_array(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return not value.dtype.hasobject
    reference = getattr(sys.modules.get("jax"), "Ref", ())
    return isinstance(value, (bytearray, reference)) or is_torch(value) or is_jax(value)


def _parts(value: Any, own: bool) -> Iterator[tuple[object, object, bool]]:
    """What `value` holds: the step to each part, the part, and whether it is the user's own."""
    if isinstance(value, dict):
        yield from ((key, part, own) for key, part in value.items())
    elif isinstance(value, list | tuple | deque):
        yield from ((index, part, own) for index, part in enumerate(value))
    elif isinstance(value, partial):
        yield from (("func", value.func, own), ("args", value.args, own))
        yield from ((key, part, own) for key, part in value.keywords.items())
    elif isinstance(value, FunctionType):
        yield from _variables(value)
    elif callable(value) and hasattr(type(value), "__self__"):
        yield from ((name, getattr(value, name, None), own) for name in ("__self__", "__func__"))
    else:
        kind = type(value)
        file = getattr(sys.modules.get(kind.__module__), "__file__", "")
        own = kind.__name__ == "SimpleNamespace" or not _in_library(file or "")
        slots = {name: getattr(value, name, None) for name in getattr(kind, "__slots__", ())}
        for name, part in {**getattr(value, "__dict__", {}), **slots}.items():
            # PyTorch keeps a module's hooks and tensors in containers of its own.
            yield name, part, own and not (name.startswith("_") and hasattr(kind, "state_dict"))
        if own and callable(value):
            yield "__call__", kind.__call__, own


def _variables(function: FunctionType) -> Iterator[tuple[object, object, bool]]:
    code = function.__code__
    own = not _in_library(code.co_filename)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not yet assigned
            yield name, cell.cell_contents, own
    if own:
        yield "__defaults__", (function.__defaults__, function.__kwdefaults__), own
        yield from ((name, function.__globals__.get(name), own) for name in _names(code))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _in_library(file: str) -> bool:
    return file.startswith(_LIBRARIES) or "-packages/" in file

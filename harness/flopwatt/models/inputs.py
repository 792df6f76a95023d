"""A case's inputs: the user's own, and seeded ones for the rest."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Protocol

import numpy as np

from flopwatt.graph.data import Array, aligned_empty
from flopwatt.graph.ir import Shape
from flopwatt.models.arrays import SAVE, UNNAMED, converted, open_arrays, repeated
from flopwatt.models.dimensions import spelled
from flopwatt.models.ports import Numbers, Port
from flopwatt.schema.errors import UserError


def read_arrays(file: Path) -> dict[str, Array]:
    with open_arrays(file) as saved:
        arrays = dict(saved)
    if not arrays or not all(
        isinstance(array, np.ndarray) and array.dtype.kind in "biuf" for array in arrays.values()
    ):
        raise UserError(f"{file} holds nothing, or something other than numbers.", SAVE)
    return arrays


def by_input(arrays: Mapping[str, Array], names: list[str]) -> Mapping[str, Array]:
    """An array that was saved with no name is a model's only input."""
    unnamed = list(arrays) == [UNNAMED] and len(names) == 1
    return {names[0]: arrays[UNNAMED]} if unnamed else arrays


def rejected(model: str, inputs: Iterable[Port], error: Exception) -> UserError:
    """For a model whose runtime refused these inputs with `error`."""
    shapes = ", ".join(f"{port.name}={spelled(port.shape)}" for port in inputs)
    return UserError(
        f"{model} rejects the inputs {shapes}: {str(error).rstrip('. ')}.",
        "Choose shapes that the model takes, with -p or --shape. "
        "If the values are at fault, give real ones with --value or --inputs.",
    )


def parse_value(name: str, text: str, dtype: str) -> Numbers:
    """The numbers of one `--value`, which the input's type must be able to hold."""
    parts = [part.strip() for part in text.lower().strip("[]() ").split(",")]
    try:
        numbers = tuple(map(_number, parts))
    except ValueError:
        raise UserError(
            f"Cannot read the value {text[:80]!r} of {name}.",
            f"Write finite numbers, as in `--value {name}=100` or `--value {name}=0.5,1`.",
        ) from None
    try:
        converted(name, np.array(numbers), dtype)
    except (UserError, OverflowError, TypeError):
        raise UserError(
            f"The input {name!r} takes {dtype}, which cannot hold {text[:80]}.",
            "Give --value a number of that type.",
        ) from None
    return numbers


def check_fits(name: str, fill: Numbers, shape: Shape) -> None:
    counts = sorted({math.prod(shape[axis:]) for axis in range(len(shape) + 1)})
    if len(fill) not in counts:
        raise UserError(
            f"--value gives {len(fill)} numbers for {name}, "
            f"whose shape is {'x'.join(map(str, shape)) or 'scalar'}.",
            f"Give {' or '.join(map(str, counts))}. A list fills the input, and is not a sweep.",
        )


def _number(text: str) -> int | float:
    if text in ("false", "true"):
        return int(text == "true")
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return int(text) if text.lstrip("+-").isdecimal() else number


class Filled(Protocol):
    @property
    def inputs(self) -> tuple[Port, ...]: ...

    @property
    def given(self) -> str | None:
        """The `.npz` file with the values of some inputs."""


def inputs_of(case: Filled) -> dict[str, Array]:
    names = [port.source or port.name for port in case.inputs]
    given = by_input(read_arrays(Path(case.given)), names) if case.given else {}
    arrays = {port.name: empty(port) for port in case.inputs}
    for position, port in enumerate(case.inputs):
        random = np.random.default_rng(position)
        if names[position] in given:
            array = converted(port.name, given[names[position]], port.dtype)
            array = array.transpose(port.axes) if port.axes else array
            # They differ only where the case is at another batch than the file.
            arrays[port.name][...] = repeated(array, port.shape)
        elif port.fill is not None:
            arrays[port.name].reshape(-1, len(port.fill))[...] = port.fill
        elif port.interval is not None:
            arrays[port.name][...] = random.uniform(*port.interval, port.shape)
        elif port.span is None:
            arrays[port.name][...] = random.standard_normal(port.shape, np.float32)
        else:
            arrays[port.name][...] = random.integers(*port.span, port.shape)
    return arrays


def empty(port: Port) -> Array:
    return aligned_empty(port.shape, np.dtype(port.dtype))

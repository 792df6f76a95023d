"""The shapes and values that the user gives to the declared inputs of a model's file."""

import hashlib
import math
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from flopwatt.core.plan.form import ParameterSweep
from flopwatt.graph.data import Array
from flopwatt.graph.ir import Shape
from flopwatt.graph.model_files import Input
from flopwatt.graph.workload import Parameter
from flopwatt.models import dimensions
from flopwatt.models.arrays import converted
from flopwatt.models.inputs import by_input, parse_value, read_arrays
from flopwatt.models.ports import Numbers, Port
from flopwatt.models.samples import Samples, read_samples
from flopwatt.schema.errors import UserError, unknown
from flopwatt.schema.result import Param

# A filled input repeats itself, so this many of its values stand for a larger one.
_HASHED = 2**20


class GivenInputs:
    def __init__(self, name: str, inputs: Sequence[Input]) -> None:
        self.name, self.inputs = name, inputs
        self.input_names = [port.name for port in inputs]
        self._given: Path | None = None
        self.arrays: Mapping[str, Array] = {}
        self._sources: Mapping[str, str] = {}
        # Of each input that --samples gives: one sample's shape.
        self._sampled: dict[str, Shape] = {}
        self._keys = dimensions.spellings(inputs)
        # A whole input's shape is a parameter too.
        self.parameters = (
            *(Parameter(name, int, 0 if "past" in name else None) for name in self._keys),
            *(Parameter(name, str) for name in self.input_names if name.lower() not in self._keys),
        )
        self._values: dict[str, Numbers] = {}
        self._rebatched = False

    def use(self, sweep: ParameterSweep) -> None:
        """Take up the sweep's --inputs, --value and --samples."""
        self._rebatched = sweep.rebatched
        if sweep.inputs is not None:
            self.use_inputs(Path(sweep.inputs).expanduser().absolute(), sweep.input_sources)
        self.use_values(sweep.input_values)
        if sweep.samples is not None:
            valued = {name for name in self.input_names if name.lower() in sweep.input_values}
            needed = [name for name in self.input_names if name not in {*valued, *self.arrays}]
            sweep.notes += self.use_samples(sweep.samples).notes(needed)

    def use_inputs(self, file: Path, sources: Mapping[str, str] | None = None) -> None:
        """Take the values of some inputs from an `.npz` file. `sources` is a variant's."""
        self._sources = sources or {}
        arrays = by_input(read_arrays(file), list(self._sources.values()) or self.input_names)
        if sources:
            arrays = {name: arrays[key] for name, key in sources.items() if key in arrays}
        types = {port.name: port.dtype for port in self.inputs}
        for name in arrays:
            if name not in types:
                error = unknown(f"input of {self.name}:", name, types)
                raise UserError(f"{file}: {error.cause}", error.remedy)
        self._given = file
        self.arrays = {name: converted(name, array, types[name]) for name, array in arrays.items()}

    def use_samples(self, file: str) -> Samples:
        """Check the samples against the model. They set the sizes that nothing else does."""
        ports = {port.name: port for port in self.inputs}
        ranks = {name: len(port.dims) for name, port in ports.items() if port.dims is not None}
        samples = read_samples(file, self.input_names).fitted(ranks)
        for name, array in samples.arrays.items():
            dims = ports[name].dims or ()
            sizes = zip(dims[1:], array.shape[1:], strict=False)
            if any(isinstance(dim, int) and dim != size for dim, size in sizes):
                raise UserError(
                    f"{name} in {samples.name} is {dimensions.spelled(array.shape)}, "
                    f"but {self.name} takes {dimensions.spelled(dims)}.",
                    "Save the samples as the model takes them, along the first axis.",
                )
            converted(name, array, ports[name].dtype)
            self._sampled[name] = array.shape[1:]
        return samples

    def use_values(self, values: Mapping[str, str]) -> None:
        """Fill some inputs with the user's numbers. The names are in lower case."""
        for port in self.inputs:
            if (text := values.get(port.name.lower())) is None:
                continue
            if port.name in self.arrays:
                raise UserError(
                    f"{port.name} of {self.name} is set by both --value and --inputs.",
                    "Set it in one way.",
                )
            self._values[port.name] = parse_value(port.name, text, port.dtype)

    def resolve(self, values: Mapping[str, Param]) -> tuple[dict[str, Shape], dict[str, Param]]:
        """Every input's shape, and what the id shows."""
        sizes: dict[str, int] = {}
        whole = {name: array.shape for name, array in self.arrays.items()}
        batch = values.get(dimensions.BATCH) if self._rebatched else None
        if batch is not None:
            values = {n: v for n, v in values.items() if self._keys.get(n) != dimensions.BATCH}
        elif self._rebatched:
            # A variant is given its original's shapes, which already have the batch.
            whole = {name: shape for name, shape in whole.items() if name not in values}
        for name, value in values.items():
            if name in self._keys:
                earlier: object = sizes.setdefault(self._keys[name], int(value))
                agrees = earlier == value
            else:
                shape = dimensions.parse_shape(name, str(value))
                agrees = whole.setdefault(name, shape) == shape
            if not agrees:
                raise UserError(
                    f"{name} of {self.name} is set twice, to different sizes.",
                    "Set it in one way: with -p, --shape or --inputs.",
                )
        if batch is not None:
            sizes[dimensions.BATCH] = int(batch)
            whole = dimensions.at_batch(self.name, self.inputs, sizes, whole)
        dimensions.fill_unset(self.inputs, self._sampled, sizes, whole)
        return dimensions.resolve(self.name, self.inputs, sizes, whole)

    def digests(self, ports: Iterable[Port], chosen: Container[str]) -> list[tuple[str, str]]:
        """Of the user's values, and of the `chosen` inputs' fills, which may change the work.

        The same values give the same digest, whether they come from a file, a flag or a guess.
        """
        found = dict(self._array_digests)
        for port in ports:
            if port.fill and (port.name in chosen or port.name in self._values):
                count = min(math.prod(port.shape), max(_HASHED, len(port.fill)))
                found[port.name] = _digest(np.resize(np.array(port.fill, port.dtype), count))
        return sorted(found.items())

    def made_up_notes(self, cases: Sequence[Mapping[str, str]]) -> list[str]:
        """`cases` has each one's `Ran.made_up`."""
        held = {name: {c[name] for c in cases if name in c} for case in cases for name in case}
        listing = ", ".join(
            f"{name}={min(values)}" if len(values) == 1 else f"{name} (by case)"
            for name, values in held.items()
        )
        note = (
            f"{self.name} has made-up inputs that may decide the work: {listing}. "
            "Give real ones with `--value INPUT=NUMBER` or --inputs."
        )
        return [note] if held else []

    @cached_property
    def _array_digests(self) -> dict[str, str]:
        # Not of the `.npz` file, which holds the time at which it was saved.
        return {name: _digest(array) for name, array in self.arrays.items()}


def _digest(array: Array) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()

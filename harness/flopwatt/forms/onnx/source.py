"""A model as the planner sees it: parameters, and a description for each choice of them."""

import dataclasses
import hashlib
import math
import sys
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from flopwatt.forms.onnx import dimensions, trial, work
from flopwatt.forms.onnx.candidates import SELECTIONS
from flopwatt.forms.onnx.flow import deciding_values
from flopwatt.forms.onnx.indices import ONES, span_of
from flopwatt.forms.onnx.inputs import by_input, check_fits, converted, parse_value, read_arrays
from flopwatt.forms.onnx.precision import precision_of
from flopwatt.forms.onnx.records import ModelCase, Numbers, Port
from flopwatt.forms.onnx.settings import Settings
from flopwatt.forms.onnx.shapes import RANDOM, Shapes
from flopwatt.graph.data import Array
from flopwatt.graph.ir import Shape
from flopwatt.graph.onnx_reading import nodes_of, other_kind, read_model
from flopwatt.graph.workload import Parameter
from flopwatt.models.samples import Samples, read_samples
from flopwatt.schema.errors import UserError, unknown
from flopwatt.schema.result import Param, Work

# A filled input repeats itself, so this many of its values stand for a larger one.
_HASHED = 2**20


class ModelFacts(NamedTuple):
    case: ModelCase
    work: Work
    memory_bytes: int
    source_bytes: int
    # A digest of each input's values that the fingerprint must cover, by name.
    digests: list[tuple[str, str]]


class UserModel:
    def __init__(self, path: Path) -> None:
        self.name = path.name
        file = read_model(path)
        self._file = dataclasses.replace(file, inputs=dimensions.with_formulas(file.inputs))
        self.input_names = [port.name for port in self._file.inputs]
        self.output_names = tuple(port.name for port in file.proto.graph.output)
        self.precision = precision_of(self._file.proto.graph)
        self._given: Path | None = None
        self.arrays: Mapping[str, Array] = {}
        self._sources: Mapping[str, str] = {}
        # Of each input that --samples gives: one sample's shape.
        self._sampled: dict[str, Shape] = {}
        self._keys = dimensions.spellings(self._file.inputs)
        # A whole input's shape is a parameter too.
        self.parameters = (
            *(Parameter(name, int, 0 if "past" in name else None) for name in self._keys),
            *(Parameter(name, str) for name in self.input_names if name.lower() not in self._keys),
        )
        self._values: dict[str, Numbers] = {}
        self._deciding = deciding_values(file.proto.graph, vendors=False)
        self._maybe_deciding = deciding_values(file.proto.graph, vendors=True)

    def use_inputs(self, file: Path, sources: Mapping[str, str] | None = None) -> None:
        """Take the values of some inputs from an `.npz` file. `sources` is a variant's."""
        self._sources = sources or {}
        arrays = by_input(read_arrays(file), list(self._sources.values()) or self.input_names)
        if sources:
            arrays = {name: arrays[key] for name, key in sources.items() if key in arrays}
        types = {port.name: port.dtype for port in self._file.inputs}
        for name in arrays:
            if name not in types:
                error = unknown(f"input of {self.name}:", name, types)
                raise UserError(f"{file}: {error.cause}", error.remedy)
        self._given = file
        self.arrays = {name: converted(name, array, types[name]) for name, array in arrays.items()}

    def use_samples(self, file: str) -> Samples:
        """Check the samples against the model. They set the sizes that nothing else does."""
        ports = {port.name: port for port in self._file.inputs}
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
        for port in self._file.inputs:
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
        dimensions.fill_unset(self._file.inputs, self._sampled, sizes, whole)
        return dimensions.resolve(self.name, self._file.inputs, sizes, whole)

    def describe(self, inputs: Mapping[str, Shape], items: int) -> ModelFacts:
        """Raises `UserError` if the model cannot run on such inputs."""
        file, graph = self._file, self._file.proto.graph
        shapes = Shapes(file, inputs)
        outputs = [
            Port(name=port.name, dtype=shapes.dtype(port.name).name, shape=shape)
            for port in graph.output
            if (shape := shapes.of(port.name)) is not None
        ]
        numeric = not any(map(other_kind, graph.output))
        ports, made_up = self._ports(inputs, shapes, guess_integers=True)
        case = ModelCase(
            files=tuple(map(str, (file.path, *file.external))),
            opset=file.opsets.get("", 0),
            inputs=ports,
            made_up=made_up,
            numeric=numeric,
            selects=any(node.op_type in SELECTIONS for node in nodes_of(graph)),
            outputs=tuple(outputs) if numeric and len(outputs) == len(graph.output) else None,
            given=None if self._given is None else str(self._given),
            arithmetic=self.precision.arithmetic,
            own=self.precision.label,
            quantised=self.precision.quantised,
            random=any(node.op_type.startswith(RANDOM) for node in nodes_of(graph)),
        )
        memory, weights = work.memory_needed(file, shapes), work.weight_bytes(file)
        flops = sum(filter(None, work.flops_by_node(file, shapes)))
        tried = self._trial
        if memory - weights <= trial.MAX_BYTES and (flops <= trial.MAX_FLOPS or shapes.doubtful):
            try:
                tried.run(case, doubtful=shapes.doubtful)
            except UserError:
                # An input that looks like a length may be something else.
                ports, made_up = self._ports(inputs, shapes, guess_integers=False)
                if ports == case.inputs:
                    raise
                case = replace(case, inputs=ports, made_up=made_up)
                tried.run(case, doubtful=True)
        counted = work.count(file, shapes, items)
        if max(memory, flops, counted.bytes or 0) > sys.maxsize:
            raise UserError(f"{self.name} is too large at these sizes.", "Choose smaller ones.")
        source_bytes = weights + sum(map(shapes.bytes_of, inputs))
        return ModelFacts(case, counted, memory, source_bytes, self._digests(case))

    def _ports(
        self, inputs: Mapping[str, Shape], shapes: Shapes, *, guess_integers: bool
    ) -> tuple[tuple[Port, ...], dict[str, str]]:
        """How each input is filled, and those whose made-up values the user should know of."""
        settings, ports, made_up = Settings(self._file, inputs, shapes), [], {}
        for port in self._file.inputs:
            name, shape = port.name, inputs[port.name]
            span, fill = span_of(self._file, port, shapes), self._values.get(name)
            if fill is not None:
                check_fits(name, fill, shape)
            elif name not in self.arrays:
                guessed = span is None and np.dtype(port.dtype).kind in "iu"
                if guessed:
                    span, fill = ONES, settings.for_integers(port) if guess_integers else None
                elif span is None:
                    fill = settings.for_floats(port, decides=name in self._deciding)
                # A mask of ones asks for all the work, as its shape does.
                if guessed or fill or (name in self._deciding and "mask" not in name.lower()):
                    made_up[name] = _spelled(fill) if fill else "1" if span == ONES else "random"
            ports.append(
                Port(
                    name=name,
                    dtype=port.dtype,
                    shape=shape,
                    span=span,
                    fill=fill,
                    source=self._sources.get(name),
                )
            )
        return tuple(ports), made_up

    def _digests(self, case: ModelCase) -> list[tuple[str, str]]:
        """Of the user's values, and of chosen ones that may change the work.

        The same values give the same digest, whether they come from a file, a flag or a guess.
        """
        found = dict(self._array_digests)
        for port in case.inputs:
            # Fingerprints that name no values stand for ones in such an input.
            plain = port.span == ONES and port.fill == (1,)
            chosen = port.name in self._maybe_deciding and not plain
            if port.fill and (chosen or port.name in self._values):
                count = min(math.prod(port.shape), max(_HASHED, len(port.fill)))
                found[port.name] = _digest(np.resize(np.array(port.fill, port.dtype), count))
        return sorted(found.items())

    @cached_property
    def _array_digests(self) -> dict[str, str]:
        # Not of the `.npz` file, which holds the time at which it was saved.
        return {name: _digest(array) for name, array in self.arrays.items()}

    @cached_property
    def _trial(self) -> trial.Trial:
        return trial.Trial(self._file)


def _digest(array: Array) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()


def _spelled(numbers: Numbers) -> str:
    return ",".join(map(str, numbers))

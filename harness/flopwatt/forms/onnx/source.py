"""A model as the planner sees it: parameters, and a description for each choice of them."""

import sys
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from flopwatt.forms.onnx import dimensions, trial, work
from flopwatt.forms.onnx.indices import ONES, span_of
from flopwatt.forms.onnx.inputs import by_input, converted, read_arrays
from flopwatt.forms.onnx.precision import precision_of
from flopwatt.forms.onnx.reading import nodes_of, read_model
from flopwatt.forms.onnx.records import ModelCase, Port
from flopwatt.forms.onnx.shapes import RANDOM, Shapes
from flopwatt.graph.data import Array
from flopwatt.graph.ir import Shape
from flopwatt.graph.workload import Parameter
from flopwatt.schema.errors import UserError, unknown
from flopwatt.schema.result import Param, Work


class ModelFacts(NamedTuple):
    case: ModelCase
    work: Work
    memory_bytes: int
    source_bytes: int


class UserModel:
    def __init__(self, path: Path) -> None:
        self.name = path.name
        self._file = read_model(path)
        self.input_names = [port.name for port in self._file.inputs]
        self.precision = precision_of(self._file.proto.graph)
        self._given: Path | None = None
        self.arrays: Mapping[str, Array] = {}
        self._keys = dimensions.spellings(self._file.inputs)
        # A whole input's shape is a parameter too.
        self.parameters = (
            *(Parameter(name, int, 0 if "past" in name else None) for name in self._keys),
            *(Parameter(name, str) for name in self.input_names if name.lower() not in self._keys),
        )
        # The integer inputs that were filled with ones for want of anything better.
        self.guessed: dict[str, None] = {}

    def use_inputs(self, file: Path) -> None:
        """Take the values of some inputs from an `.npz` file."""
        arrays = by_input(read_arrays(file), self.input_names)
        types = {port.name: port.dtype for port in self._file.inputs}
        for name in arrays:
            if name not in types:
                error = unknown(f"input of {self.name}:", name, types)
                raise UserError(f"{file}: {error.cause}", error.remedy)
        self._given = file
        self.arrays = {name: converted(name, array, types[name]) for name, array in arrays.items()}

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
        case = ModelCase(
            files=tuple(map(str, (file.path, *file.external))),
            opset=file.opsets.get("", 0),
            inputs=self._ports(inputs, shapes),
            outputs=tuple(outputs) if len(outputs) == len(graph.output) else None,
            given=None if self._given is None else str(self._given),
            arithmetic=self.precision.arithmetic,
            quantised=self.precision.quantised,
            random=any(node.op_type.startswith(RANDOM) for node in nodes_of(graph)),
        )
        memory, weights = work.memory_needed(file, shapes), work.weight_bytes(file)
        flops = sum(filter(None, work.flops_by_node(file, shapes)))
        tried = self._trial
        if memory - weights <= trial.MAX_BYTES and (flops <= trial.MAX_FLOPS or shapes.doubtful):
            tried.run(case, doubtful=shapes.doubtful)
        counted = work.count(file, shapes, items)
        if max(memory, flops, counted.bytes or 0) > sys.maxsize:
            raise UserError(f"{self.name} is too large at these sizes.", "Choose smaller ones.")
        return ModelFacts(case, counted, memory, weights + sum(map(shapes.bytes_of, inputs)))

    def _ports(self, inputs: Mapping[str, Shape], shapes: Shapes) -> tuple[Port, ...]:
        ports = []
        for port in self._file.inputs:
            span = span_of(self._file, port, shapes)
            if span is None and np.dtype(port.dtype).kind in "iu" and port.name not in self.arrays:
                span, self.guessed[port.name] = ONES, None
            ports.append(Port(name=port.name, dtype=port.dtype, shape=inputs[port.name], span=span))
        return tuple(ports)

    @cached_property
    def _trial(self) -> trial.Trial:
        return trial.Trial(self._file)

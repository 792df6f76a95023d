"""A model as the planner sees it: parameters, and a description for each choice of them."""

import dataclasses
import sys
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from flopwatt.forms.onnx import trial, work
from flopwatt.forms.onnx.candidates import SELECTIONS
from flopwatt.forms.onnx.flow import deciding_values
from flopwatt.forms.onnx.indices import span_of
from flopwatt.forms.onnx.precision import precision_of
from flopwatt.forms.onnx.records import ModelCase
from flopwatt.forms.onnx.settings import Settings
from flopwatt.forms.onnx.shapes import RANDOM, Shapes
from flopwatt.graph.ir import Shape
from flopwatt.graph.onnx_reading import nodes_of, other_kind, read_model
from flopwatt.models import dimensions
from flopwatt.models.given import GivenInputs
from flopwatt.models.inputs import check_fits
from flopwatt.models.ports import ONES, Numbers, Port
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Work


class ModelFacts(NamedTuple):
    case: ModelCase
    work: Work
    memory_bytes: int
    source_bytes: int
    # A digest of each input's values that the fingerprint must cover, by name.
    digests: list[tuple[str, str]]


class UserModel(GivenInputs):
    def __init__(self, path: Path) -> None:
        file = read_model(path)
        self._file = dataclasses.replace(file, inputs=dimensions.with_formulas(file.inputs))
        super().__init__(path.name, self._file.inputs)
        self.output_names = tuple(port.name for port in file.proto.graph.output)
        self.precision = precision_of(self._file.proto.graph)
        self._deciding = deciding_values(file.proto.graph, vendors=False)
        self._maybe_deciding = deciding_values(file.proto.graph, vendors=True)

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
        # Fingerprints that name no values stand for ones in such an input.
        plain = {port.name for port in case.inputs if port.span == ONES and port.fill == (1,)}
        return self.digests(case.inputs, chosen=self._maybe_deciding - plain)

    @cached_property
    def _trial(self) -> trial.Trial:
        return trial.Trial(self._file)


def _spelled(numbers: Numbers) -> str:
    return ",".join(map(str, numbers))

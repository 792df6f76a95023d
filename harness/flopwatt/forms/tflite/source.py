"""A `.tflite` file as the planner sees it: parameters, and a case for each choice of them."""

import hashlib
import math
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from msgspec import json
from msgspec.structs import replace

from flopwatt.core.plan.form import ParameterSweep
from flopwatt.core.plan.records import Case
from flopwatt.forms.tflite import flow, pairing, work
from flopwatt.forms.tflite.precision import precision_of
from flopwatt.forms.tflite.reading import Tensor, read_tflite
from flopwatt.forms.tflite.records import TfliteCase
from flopwatt.forms.tflite.shapes import shapes_at
from flopwatt.graph.ir import Shape
from flopwatt.graph.model_files import Input
from flopwatt.models.digests import digest_of
from flopwatt.models.dimensions import BATCH, parse_shape, spelled
from flopwatt.models.given import GivenInputs
from flopwatt.models.inputs import check_fits
from flopwatt.models.outputs import Axes
from flopwatt.models.ports import ONES, Port
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Param, batch_among

_RANDOM = ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL")


class TfliteModel(GivenInputs):
    def __init__(self, path: Path) -> None:
        self.file = file = read_tflite(path)
        self._tensors = {name: file.main.tensors[index] for name, index in file.inputs.items()}
        inputs = [
            Input(n, "float32" if t.scaled else t.dtype, t.dims) for n, t in self._tensors.items()
        ]
        super().__init__(path.name, inputs)
        self._precision = precision_of(file)
        self._axes: dict[str, Axes] = {}
        self._varies = None
        if file.has(_RANDOM):
            self._varies = "it draws random numbers"
        elif file.has(["ASSIGN_VARIABLE"]):
            self._varies = "it keeps a state from one call to the next"
        rounds = any(t.scaled and not t.buffer for g in file.subgraphs for t in g.tensors)
        self._quantised = rounds or self._precision.arithmetic == "int8"
        self._uncompared = flow.unsteady_outputs(file) if self._quantised else []

    def cases(self, sweep: ParameterSweep) -> Iterator[Case]:
        own = self._precision.label
        if other := next((each for each in sweep.precisions if each != own), None):
            raise UserError(
                f"{self.name} is in {own}, and LiteRT runs a file only in its own precision.",
                f"Leave the precision out. To compare with {other}, convert the model to that, "
                "and give the file with --variant.",
            )
        self.use(sweep)
        made_up = []
        for values in sweep.combinations():
            if sweep.original is not None:
                values = self._in_own_layout(values, same_format=sweep.original.reordered)
            shapes, shown = self.resolve(values)
            if case := sweep.case(shown, own, batch_among(shown)):
                model = self._described(shapes)
                made_up.append(model.made_up)
                yield self._filled(case, model, max(1, int(shown.get(BATCH, 1))))
        if made_up:
            sweep.notes += [f"{self.name} {remark}." for remark in self._remarks()]
            sweep.notes += self.made_up_notes(made_up)

    def _in_own_layout(self, values: Mapping[str, Param], *, same_format: bool) -> dict[str, Param]:
        """A variant's shapes, from its original's. The arrays of --inputs are transposed too."""
        found = dict(values)
        self._axes = {}
        for name, text in values.items():
            shape, dims = parse_shape(name, str(text)), self._tensors[name].dims
            if axes := pairing.axes_of(name, dims, shape, same_format=same_format):
                self._axes[name], found[name] = axes, spelled([shape[axis] for axis in axes])
                if name in self.arrays:
                    self.arrays = {**self.arrays, name: self.arrays[name].transpose(axes)}
        return found

    def _described(self, shapes: Mapping[str, Shape]) -> TfliteCase:
        ports = tuple(self._port(each, shapes[each.name]) for each in self.inputs)
        return TfliteCase(
            file=str(self.file.path),
            inputs=ports,
            input_scales=tuple(tensor.scale for tensor in self._tensors.values()),
            given=None if self._given is None else str(self._given),
            arithmetic=self._precision.arithmetic,
            quantised=self._quantised,
            compared=tuple(i for i, n in enumerate(self.file.outputs) if n not in self._uncompared),
            varies=self._varies,
            # A mask of ones asks for all the work, as its shape does.
            made_up={p.name: "1" for p in ports if p.span == ONES and "mask" not in p.name.lower()},
        )

    def _port(self, declared: Input, shape: Shape) -> Port:
        name, dtype = declared.name, np.dtype(declared.dtype)
        port = Port(
            name=name,
            dtype=dtype.name,
            shape=shape,
            fill=self._values.get(name),
            source=self._sources.get(name),
            axes=self._axes.get(name),
        )
        if port.fill is not None:
            check_fits(name, port.fill, shape)
        if port.fill is not None or name in self.arrays:
            return port
        if dtype.kind == "b" or "mask" in name.lower():
            return replace(port, span=ONES)
        if self._tensors[name].scaled:
            return replace(port, interval=_held(self._tensors[name]))
        rows = flow.table_rows(self.file, self.file.inputs[name])
        if dtype.kind == "f":
            return replace(port, span=(0, max(1, rows))) if rows is not None else port
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max + 1
        if rows is not None:
            return replace(port, span=(0, max(1, min(rows, high))))
        return replace(port, span=(low, high) if dtype.itemsize == 1 else ONES)

    def _filled(self, case: Case, model: TfliteCase, items: int) -> Case:
        file, inputs = self.file, {port.name: port.shape for port in model.inputs}
        shapes, live = shapes_at(file, model)
        counted = work.count(file, shapes, items)
        if max(live, counted.flops or 0, counted.bytes or 0) > sys.maxsize // 2:
            raise UserError(f"{self.name} is too large at these sizes.", "Choose smaller ones.")
        given = self.digests(model.inputs, chosen=())
        recipe = json.encode(["tflite", digest_of([model.file]), inputs, given, case.precision])
        fingerprint = hashlib.sha256(recipe).hexdigest()[:16]
        held = sum(self._tensors[name].bytes_at(shape) for name, shape in inputs.items())
        return replace(
            case,
            fingerprint=fingerprint,
            original=case.id,
            original_fingerprint=fingerprint,
            work=counted,
            memory_bytes=file.size + live,
            source_bytes=file.size + held,
            file=model.file,
            file_digest=digest_of((model.file, model.given)),
            output_names=tuple(file.outputs),
            is_model=True,
            saved_model=True,
            declared_only=True,
            reordered=True,
            details=json.encode(model),
        )

    def _remarks(self) -> Iterator[str]:
        yield from filter(None, [self._precision.remark()])
        if others := ", ".join(self.file.other_signatures):
            yield f"has several signatures, and only the first is timed, not {others}"
        if self._varies:
            yield f"is not checked, since {self._varies}"
        elif names := ", ".join(self._uncompared):
            yield f"has outputs that rounding can change altogether, which are not checked: {names}"
        for name, axes in self._axes.items():
            place = "last" if axes[-1] == 1 else "first"
            yield f"takes {name} with its channels {place}. The transposition is not timed"
        filled = {name: np.array(values) for name, values in self._values.items()}
        for name, array in {**self.arrays, **filled}.items():
            if self._tensors[name].scaled and array.size:
                low, high = _held(self._tensors[name])
                step = self._tensors[name].scale or 0
                if clipped := np.mean((array < low - step) | (array > high + step)):
                    yield (
                        f"holds {name} from {low:.3g} to {high:.3g}, which clips "
                        f"{math.ceil(100 * clipped)}% of the given values. "
                        "Give real numbers, not the integers that stand for them"
                    )


def _held(tensor: Tensor) -> tuple[float, float]:
    """The real numbers that a quantised tensor can stand for."""
    limits, scale = np.iinfo(tensor.dtype), tensor.scale or 1.0
    return scale * (limits.min - tensor.zero), scale * (limits.max - tensor.zero)

"""Values for the inputs that are settings rather than data: lengths, sizes and thresholds."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from flopwatt.forms.onnx.indices import uses_of
from flopwatt.forms.onnx.shapes import Shapes
from flopwatt.graph.ir import Shape
from flopwatt.graph.model_files import Input
from flopwatt.graph.onnx_reading import ModelFile
from flopwatt.models.dimensions import BATCH, free_axes, key_of
from flopwatt.models.ports import Numbers

# A setting has at most this many numbers for each item of the batch.
_MAX_NUMBERS = 8
_LENGTH = re.compile(r"\b((seq)?(len|length)s?|(n|num) (frames|samples|steps|tokens))\b")
# These count what came before, or set a lower bound.
_NOT_FULL = re.compile(r"\b(past|cached?|processed|min)\b")
_IMAGE_SIZE = re.compile(r"\b(im|img|image|orig|original|target)\b.*\b(shape|sizes?|hw)\b")
_SAMPLE_RATE = re.compile(r"\b(sr|sampl(e|ing) rate)\b")
_FRACTION = re.compile(r"\b(thr|thresh|thresholds?|iou|conf|confidence|top p|dropout)\b")
_FACTOR = re.compile(r"\b(scales?|factors?|speed|temperature)\b")
# The most boxes, the overlap and the lowest score, by operand.
_SUPPRESSION = {2: 100, 3: 0.5, 4: 0.25}
# Operands that count steps along an axis that the node does not name.
_COUNTS = {("Loop", 0), ("Range", 1), ("Slice", 2)}


class Settings:
    def __init__(self, model: ModelFile, inputs: Mapping[str, Shape], shapes: Shapes) -> None:
        self._model, self._inputs, self._shapes = model, inputs, shapes
        self._data = [port for port in model.inputs if not _is_small(port)]

    def for_floats(self, port: Input, *, decides: bool) -> Numbers | None:
        """None where the input is data."""
        if not _is_small(port):
            return None
        words, flat = _words(port), len(port.dims or ()) <= 1
        named = any(each.search(words) for each in (_FRACTION, _FACTOR, _IMAGE_SIZE, _LENGTH))
        single = all(dim == 1 for dim in port.dims or ())
        beside_data = self._data and (flat or single or decides)
        if not (named or beside_data or (decides and flat)):
            return None
        # A length in floats is often a share of the whole, so only its use can tell.
        found = self._by_use(port) or self._image_size(port)
        return found or ((0.5,) if _FRACTION.search(words) else (1,))

    def for_integers(self, port: Input) -> Numbers | None:
        """None where nothing shows what the input means."""
        words = _words(port)
        found = self._by_use(port) or self._image_size(port)
        if not found and _SAMPLE_RATE.search(words):
            found = (16_000,)
        if not found and not _NOT_FULL.search(words):
            uses = {(n.op_type, position) for n, position in uses_of(self._model, port.name)}
            counts = uses & _COUNTS and _is_small(port)
            if counts or (_LENGTH.search(words) and len(port.dims or ()) <= 2):
                found = self._sequence_length(port)
        return found if found and max(found) <= np.iinfo(port.dtype).max else None

    def _by_use(self, port: Input) -> Numbers | None:
        lengths: list[int | float] = []
        for node, position in uses_of(self._model, port.name):
            if node.op_type == "NonMaxSuppression" and position in _SUPPRESSION:
                return (_SUPPRESSION[position],)
            if (axis := self._time_axis(node, position)) is not None:
                shape = self._shapes.of(node.input[0]) or ()
                known = -len(shape) <= axis < len(shape)
                lengths += [shape[axis]] if known else self._sequence_length(port) or ()
        return (int(min(lengths)),) if lengths else None

    def _time_axis(self, node: Any, position: int) -> int | None:
        """The axis of the node's first operand whose length that operand gives."""
        attributes = {a.name: int(a.i) for a in node.attribute}
        if node.op_type in ("LSTM", "GRU", "RNN") and position == 4:
            return attributes.get("layout", 0)
        if (node.op_type, position) == ("ReverseSequence", 1):
            return attributes.get("time_axis", 0)
        if (node.op_type, position) == ("Slice", 2) and self._shapes.of(node.input[2]) == (1,):
            axes = self._shapes.value(node.input[3]) if any(node.input[3:4]) else np.zeros(1)
            return None if axes is None else int(axes.flat[0])
        return None

    def _sequence_length(self, port: Input) -> Numbers | None:
        """That of the input with the most similar name, or else of the largest."""
        if not self._data:
            return None
        data = max(
            self._data,
            key=lambda each: (
                len(set(_words(each).split()) & set(_words(port).split())),
                math.prod(self._inputs[each.name]),
            ),
        )
        shape = self._inputs[data.name]
        free = [shape[axis] for axis in free_axes(data) if key_of(data, axis) != BATCH]
        return (max(free or shape[1:] or shape or (1,)),)

    def _image_size(self, port: Input) -> Numbers | None:
        images = [shape for shape in self._inputs.values() if len(shape) == 4]
        if not (images and self._inputs[port.name][-1:] == (2,)):
            return None
        image = max(images, key=math.prod)
        sides = image[1:3] if image[3] < image[1] else image[2:]
        return sides if _IMAGE_SIZE.search(_words(port)) else None


def _is_small(port: Input) -> bool:
    """By its declared shape, so that a sweep never turns data into a setting."""
    if port.dims is None or any(key_of(port, axis) != BATCH for axis in free_axes(port)):
        return False
    return math.prod(dim for dim in port.dims if isinstance(dim, int)) <= _MAX_NUMBERS


def _words(port: Input) -> str:
    return re.sub(r"[^a-z]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", port.name).lower())

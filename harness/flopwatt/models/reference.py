"""What a model's outputs should be, and how far a call's are from that."""

import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from msgspec import json

from flopwatt.backends.base import PlainRun
from flopwatt.graph.data import Array
from flopwatt.models.ties import Ties

# Each is a tolerance, and the root mean square below which an output counts as near zero.
_LIMITS = {
    # Honest: 1.3e-6 (MiniLM) to 4.6e-6 (YuNet). Computed in TF32 or fp16: at least 2e-4.
    "fp32": (1e-4, 1e-2),
    "fp64": (1e-4, 1e-2),
    # The reference of an fp16 model rounds as well, so twice the limit of a deep workload.
    "tf32": (2e-2, 1e-3),
    "fp16": (2e-2, 1e-3),
    "bf16": (0.1, 1e-3),
}
# Honest: 0.11 for a dynamically quantised MiniLM, where one value that rounds the other way
# changes every later scale. A doubled output scale gives 1.
_QUANTISED = (0.3, 1e-3)


def limits(precision: str) -> tuple[float, float]:
    return _LIMITS.get(precision, _QUANTISED)


@dataclass(frozen=True, eq=False)
class ModelReference:
    label: str
    # Empty where there is nothing to compare with.
    outputs: tuple[Array, ...]
    ties: tuple[Ties, ...] = ()
    # Where one was measured for this model, in place of its precision's.
    tolerance: float | None = None

    @classmethod
    def of(cls, plain: PlainRun, inputs: Mapping[str, Array]) -> Self:
        """It is empty if two runs differ, or give no finite value."""
        first = cls(plain.label, tuple(map(_portable, plain.run(inputs))))
        second = plain.run(inputs)
        rounding, floor = limits("fp32")
        try:
            repeats = first.error(second, floor) <= rounding
        except ValueError:
            repeats = False
        telling = any(np.isfinite(output).any() for output in first.outputs)
        return first if repeats and telling else cls("", ())

    def error(self, outputs: Sequence[Array], floor: float, tolerance: float = 0.0) -> float:
        """The worst output's error. Raises `ValueError` if they differ in number or shape."""
        if len(outputs) != len(self.outputs):
            raise ValueError(f"expected {len(self.outputs)} output(s), but got {len(outputs)}")
        pairs = list(zip(self.outputs, outputs, strict=True))
        for index, (expected, output) in enumerate(pairs):
            if output.shape != expected.shape:
                raise ValueError(
                    f"output {index} has the shape {output.shape}, not {expected.shape}"
                )
        outputs = [_portable(output) for output in outputs]
        errors = {i: _error(self.outputs[i], output, floor) for i, output in enumerate(outputs)}
        for ties in self.ties:
            if worst := max(errors[position] for position in ties.rows):
                chosen = ties.expected(outputs, tolerance)
                allowing = {i: _error(array, outputs[i], floor) for i, array in chosen.items()}
                # All together, so that indices and what they gather must agree.
                if max(allowing.values()) < worst:
                    errors |= allowing
        return max(errors.values())

    def to_bytes(self) -> bytes:
        stream = io.BytesIO()
        layouts = [(t.shape, t.axis, t.ordered, list(t.rows)) for t in self.ties]
        header = np.array(json.encode((self.label, len(self.outputs), layouts, self.tolerance)))
        tables = (array for t in self.ties for array in (t.scores, t.slack, *t.rows.values()))
        np.savez(stream, header, *self.outputs, *tables)
        return stream.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        with np.load(io.BytesIO(data), allow_pickle=False) as archive:
            arrays = iter([archive[name] for name in archive.files])
        label, count, layouts, tolerance = json.decode(next(arrays).item())
        outputs = tuple(next(arrays) for _ in range(count))
        ties = []
        for shape, axis, ordered, positions in layouts:
            scores, slack = next(arrays), next(arrays)
            rows = {position: next(arrays) for position in positions}
            ties.append(Ties(tuple(shape), axis, ordered, scores, slack, rows))
        return cls(label, outputs, tuple(ties), tolerance)


def _portable(array: Array) -> Array:
    """In a type of NumPy's own, which bfloat16 is not."""
    return array if array.dtype.kind in "biuf" else array.astype(np.float32)


def _error(expected: Array, output: Array, floor: float) -> float:
    kind = expected.dtype.kind
    # Indices and flags have no distance. Bytes are pixels or quantised values, which do.
    if kind == "b" or (kind in "iu" and expected.itemsize > 1):
        return float(np.count_nonzero(expected != output) / max(expected.size, 1))
    finite = np.isfinite(expected)
    if not np.array_equal(expected[~finite], output[~finite], equal_nan=True):
        return math.inf
    values = expected[finite].astype(np.float64)
    distance = float(np.linalg.norm(output[finite] - values))
    if not math.isfinite(distance):
        return math.inf
    return distance / max(float(np.linalg.norm(values)), floor * math.sqrt(values.size or 1))

"""What a model's outputs should be: those of an unoptimised run on the CPU."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from flopwatt import plugins
from flopwatt.backends.base import PlainRun, Unsupported
from flopwatt.forms.onnx.inputs import inputs_of
from flopwatt.forms.onnx.records import ModelCase, no_runtime
from flopwatt.graph.data import Array

# The backends that can give the reference, in the order in which they are tried.
BACKENDS = ("onnxruntime", "openvino")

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


def load_plainly(file: Path, opset: int, threads: int) -> PlainRun:
    """Load it on the first runtime that can. If none can, raise the first one's refusal."""
    refusals = []
    for name in BACKENDS:
        try:
            backend = plugins.registered(plugins.BACKENDS)[name].load()
            plain: PlainRun = backend.load_plainly(file, opset, threads)
            return plain
        except ImportError:
            continue
        except Unsupported as refusal:
            refusals.append(refusal)
    raise refusals[0] if refusals else no_runtime()


@dataclass(frozen=True, eq=False)
class ModelReference:
    label: str
    # Empty where there is nothing to compare with.
    outputs: tuple[Array, ...]

    @classmethod
    def of(cls, case: ModelCase, threads: int) -> Self:
        if case.random:
            return cls("", ())
        plain, inputs = load_plainly(Path(case.files[0]), case.opset, threads), inputs_of(case)
        first = cls(plain.label, tuple(map(_portable, plain.run(inputs))))
        second = plain.run(inputs)
        tolerance, floor = limits("fp32")
        try:
            repeats = first.error(second, floor) <= tolerance
        except ValueError:
            repeats = False
        telling = any(np.isfinite(output).any() for output in first.outputs)
        return first if repeats and telling else cls("", ())

    def error(self, outputs: Sequence[Array], floor: float) -> float:
        """The worst output's error. Raises `ValueError` if they differ in number or shape."""
        if len(outputs) != len(self.outputs):
            raise ValueError(f"expected {len(self.outputs)} output(s), but got {len(outputs)}")
        pairs = list(zip(self.outputs, outputs, strict=True))
        for index, (expected, output) in enumerate(pairs):
            if output.shape != expected.shape:
                raise ValueError(
                    f"output {index} has the shape {output.shape}, not {expected.shape}"
                )
        return max(_error(expected, _portable(output), floor) for expected, output in pairs)

    def to_bytes(self) -> bytes:
        stream = io.BytesIO()
        np.savez(stream, np.array(self.label), *self.outputs)
        return stream.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        with np.load(io.BytesIO(data), allow_pickle=False) as archive:
            label, *outputs = (archive[name] for name in archive.files)
        return cls(str(label), tuple(outputs))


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

"""Compares two processes' outputs by their sketches: 1,024 sums that summarise each array."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from flopwatt.core.runner.held import held_call

if TYPE_CHECKING:
    from flopwatt.graph.data import Array

# This many sums with random signs preserve the distance between two arrays to a few percent.
_SUMS = 1024
_CHUNK = 256 * _SUMS
# Larger than the change that summing in another order can cause.
_ROUNDING, _HALF_ROUNDING = 1e-4, 2e-2
_HALF_TYPES = ("float16", "bfloat16")
# Each number in a list is an output. With more than this, the small ones are sketched as one array.
_MOST_OUTPUTS = 64


class Sketch(Struct, frozen=True, kw_only=True):
    shape: tuple[int, ...]
    sums: tuple[float, ...]
    not_finite: int
    half: bool


class SketchOutputs(Struct, frozen=True):
    """Sketch and free the verified call's outputs. Work in place changes later ones."""

    def perform(self) -> tuple[Sketch, ...]:
        with held_call() as held:
            outputs = held.verified.first_outputs
        sketches = sketch_all(outputs)
        outputs.clear()
        return sketches


@dataclass
class OutputCheck:
    """What the pairs so far say of one case's outputs."""

    _first_base: Sequence[Sketch] | None = None
    _mismatch: str | None = None
    # False once BASE has disagreed with itself, as code that draws unseeded data does.
    repeatable: bool = True

    def add(self, base: Sequence[Sketch], new: Sequence[Sketch], precision: str) -> None:
        if self._first_base is None:
            self._first_base = base
        elif mismatch(self._first_base, base, precision):
            self.repeatable = False
        self._mismatch = self._mismatch or mismatch(base, new, precision)

    @property
    def difference(self) -> str | None:
        """How the sides' outputs differ."""
        return self._mismatch if self.repeatable else None


def sketch_all(outputs: "Sequence[Array]") -> tuple[Sketch, ...]:
    import numpy as np

    if len(outputs) > _MOST_OUTPUTS:
        small = [np.ravel(output) for output in outputs if np.size(output) < _SUMS]
        outputs = [output for output in outputs if np.size(output) >= _SUMS]
        if small:
            half = any(each.dtype.name in _HALF_TYPES for each in small)
            joined = np.concatenate([each.astype(np.complex128) for each in small])
            return (*map(sketch, outputs), replace(sketch(joined), half=half))
    return tuple(map(sketch, outputs))


def sketch(output: "Array") -> Sketch:
    """Every element counts, so that one wrong row is not missed."""
    import numpy as np

    array = np.asarray(output)
    flat = array.reshape(-1)
    if np.iscomplexobj(flat):
        flat = np.concatenate([flat.real, flat.imag])
    signs, sums, not_finite = np.random.default_rng(0), np.zeros(_SUMS), 0
    for start in range(0, flat.size, _CHUNK):
        values = flat[start : start + _CHUNK].astype(np.float64)
        finite = np.isfinite(values)
        not_finite += int(values.size - finite.sum())
        values = np.pad(np.where(finite, values, 0).clip(-1e150, 1e150), (0, -values.size % _SUMS))
        sums += (values * signs.choice((-1, 1), values.size)).reshape(-1, _SUMS).sum(axis=0)
    half = array.dtype.name in _HALF_TYPES
    return Sketch(shape=array.shape, sums=tuple(sums.tolist()), not_finite=not_finite, half=half)


def mismatch(base: Sequence[Sketch], new: Sequence[Sketch], precision: str) -> str | None:
    """How the outputs differ, if by more than rounding."""
    shapes = [", ".join(str(each.shape) for each in side) or "none" for side in (base, new)]
    if shapes[0] != shapes[1]:
        return f"the outputs differ in shape: {shapes[0][:100]} in BASE, {shapes[1][:100]} in NEW"
    for before, after in zip(base, new, strict=True):
        if before.not_finite != after.not_finite:
            counts = f"{before.not_finite} in BASE, {after.not_finite} in NEW"
            return f"the outputs differ in their NaNs and infinities: {counts}"
        size = max(math.hypot(*before.sums), math.hypot(*after.sums))
        distance = math.dist(before.sums, after.sums)
        half = before.half or after.half or precision in ("tf32", "fp16", "bf16")
        if distance > size * (_HALF_ROUNDING if half else _ROUNDING):
            return f"the outputs differ, by a relative {distance / size:.1e}"
    return None

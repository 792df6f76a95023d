"""Compares two processes' outputs by their sketches: 1,024 sums that summarise each array."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from flopwatt.core.runner.held import held_call

if TYPE_CHECKING:
    from flopwatt.graph.data import Array

# This many sums with random signs preserve the distance between two arrays to a few percent.
_SUMS = 1024
_CHUNK = 256 * _SUMS
# Larger than the change that summing in another order can cause.
_ROUNDING, _HALF_ROUNDING = 1e-4, 2e-2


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
        sketches = tuple(map(sketch, outputs))
        outputs.clear()
        return sketches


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
    half = array.dtype.name in ("float16", "bfloat16")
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

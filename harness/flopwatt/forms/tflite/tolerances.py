"""How far from the reference a correct kernel may be."""

from collections.abc import Mapping, Sequence

import numpy as np

from flopwatt.backends.base import Inference
from flopwatt.graph.data import Array
from flopwatt.models.reference import ModelReference, limits

# As `limits` gives them, where LiteRT's kernels are farther from their reference than others are.
_LIMITS = {
    # Honest: up to 1.5e-4 (MediaPipe's pose landmarks). Weights in bf16: at least 2e-3.
    "fp32": (5e-4, 1e-2),
    # Honest: up to 0.39 (its hand landmarks, on a grey image). A doubled output scale gives 1.
    "int8": (0.5, 1e-3),
}
_LOOSEST, _FLOOR = _LIMITS["int8"]
# Of nine files, none whose tolerance came out below the loosest used a third of it.
_TIGHTEST, _MARGIN = 0.15, 5


def limits_of(precision: str) -> tuple[float, float]:
    return _LIMITS.get(precision) or limits(precision)


def measured(
    expected: ModelReference,
    run: Inference,
    inputs: Mapping[str, Array],
    scales: Sequence[float | None],
) -> float:
    """A quantised file's own. Kernels differ in rounding, so it is from what one step changes."""
    steps = [_input_step(a, scale) for a, scale in zip(inputs.values(), scales, strict=True)]
    if not steps or not all(steps):
        return _LOOSEST
    random = np.random.default_rng(len(steps))
    moved = {
        name: (array + step * random.choice((-1, 1), array.shape)).astype(array.dtype)
        for (name, array), step in zip(inputs.items(), steps, strict=True)
    }
    try:
        carried = expected.error(run(moved), _FLOOR)
    except ValueError:
        # The floats were indices or sizes.
        return _LOOSEST
    rounded = expected.error([output + _output_step(output) for output in expected.outputs], _FLOOR)
    return round(min(max(_MARGIN * (carried + rounded), _TIGHTEST), _LOOSEST), 2)


def _input_step(values: Array, scale: float | None) -> float:
    """That of 8 bits, or its own if that is larger. 0 where it cannot be moved, as tokens."""
    if values.dtype.kind != "f":
        return 0.0
    return max(scale or 0.0, float(np.abs(values[np.isfinite(values)]).max(initial=0)) / 127)


def _output_step(values: Array) -> float:
    """The least gap between its values, which is at least its scale. Infinite if all are equal."""
    return float(np.diff(np.unique(values[np.isfinite(values)]).astype(float)).min(initial=np.inf))

"""The timed inputs: the examples, as the user's flags change them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from flopwatt.graph.data import Array
from flopwatt.graph.ir import Shape
from flopwatt.models.arrays import converted, repeated
from flopwatt.models.dimensions import spelled
from flopwatt.models.inputs import by_input, check_fits, parse_value, read_arrays
from flopwatt.schema.errors import UserError, unknown

# The planner and each worker hold them all, and the cache keeps a copy.
MAX_BYTES = 2 * 2**30
ONE_WAY = "Set it in one way: with -p, --shape or --inputs."


@dataclass(frozen=True, kw_only=True)
class Wishes:
    # None for the examples' own.
    batch: int | None = None
    # The batch that `shapes` and `arrays` are to take in place of their own.
    rows: int | None = None
    # From --shape and --inputs, by the input's name, and from --value, by that in lower case.
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    arrays: Mapping[str, Array] = field(default_factory=dict)
    numbers: Mapping[str, str] = field(default_factory=dict)


def read_given(file: str | None) -> Mapping[str, Array]:
    return {} if file is None else read_arrays(Path(file).expanduser())


def batched(examples: Mapping[str, Array]) -> list[str]:
    """The inputs whose first axis is as long as that of the first input that has one."""
    sizes = {name: len(array) for name, array in examples.items() if array.ndim}
    return [name for name, size in sizes.items() if size == next(iter(sizes.values()))]


def timed(model: str, examples: Mapping[str, Array], wishes: Wishes) -> dict[str, Array]:
    """An input that the user does not give repeats its example to fill its shape."""
    given = by_input(wishes.arrays, list(examples))
    for name in given.keys() - examples.keys():
        raise unknown(f"input of {model} in --inputs:", name, examples)
    whole = {name: array.shape for name, array in given.items()}
    if wishes.rows is not None:
        whole = _with_rows(whole, examples, wishes)
        wishes = replace(wishes, shapes=_with_rows(wishes.shapes, examples, wishes))
    shapes = _shapes(model, examples, whole, wishes)
    size = sum(np.prod(shapes[name], dtype=float) * x.itemsize for name, x in examples.items())
    if size > MAX_BYTES:
        raise UserError(
            f"The inputs of {model} would take {size / 2**30:,.1f} GiB, "
            f"and the limit is {MAX_BYTES // 2**30}.",
            "Choose smaller sizes.",
        )
    arrays = {}
    for name, example in examples.items():
        text = wishes.numbers.get(name.lower())
        if name in given and text is not None:
            raise UserError(
                f"{name} of {model} is set by both --value and --inputs.", "Set it in one way."
            )
        if name in given:
            arrays[name] = repeated(converted(name, given[name], example.dtype), shapes[name])
        elif text is not None:
            numbers = parse_value(name, text, example.dtype.name)
            check_fits(name, numbers, shapes[name])
            arrays[name] = np.resize(np.array(numbers, example.dtype), shapes[name])
        else:
            arrays[name] = repeated(example, shapes[name])
    return arrays


def _with_rows(
    shapes: Mapping[str, Shape], examples: Mapping[str, Array], wishes: Wishes
) -> dict[str, Shape]:
    assert wishes.rows is not None
    # A model with a `batch` parameter of its own has made its examples at that batch.
    names = [n for n in batched(examples) if wishes.batch or len(examples[n]) == wishes.rows]
    return {n: (wishes.rows, *s[1:]) if s and n in names else s for n, s in shapes.items()}


def _shapes(
    model: str, examples: Mapping[str, Array], given: Mapping[str, Shape], wishes: Wishes
) -> dict[str, Shape]:
    whole, names, batch = dict(wishes.shapes), batched(examples), wishes.batch
    for name, shape in given.items():
        if whole.setdefault(name, shape) != shape:
            raise UserError(f"{name} of {model} is set twice, to different sizes.", ONE_WAY)
    for name, shape in whole.items():
        if len(shape) != examples[name].ndim:
            raise UserError(
                f"{model} rejects the shape {spelled(shape)}: "
                f"the example of {name} is {spelled(examples[name].shape)}.",
                "Keep the number of dimensions, the batch among them.",
            )
        if name in names and batch not in (None, shape[0]) and wishes.batch:
            raise UserError(
                f"batch is set to {batch}, but {name} is given as {spelled(shape)}.", ONE_WAY
            )
        batch = shape[0] if name in names and batch is None else batch
    own = {name: array.shape for name, array in examples.items()}
    return own | {name: (batch, *own[name][1:]) for name in names if batch} | whole

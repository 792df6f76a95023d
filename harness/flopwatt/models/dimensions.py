"""From the sizes and shapes that the user gives to the shape of every input."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

from flopwatt.graph.ir import Shape
from flopwatt.graph.model_files import Input
from flopwatt.models.formulas import names_in, size_of
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Param

BATCH = "batch"
_BATCH_NAME = re.compile(r"(.*[_ ])?batch(_?(size|dim))?")
# On the first axis of several, these mean the batch too.
_FIRST_AXIS = re.compile(r"n|b|bs|unk__\d+|")


def key_of(port: Input, axis: int) -> str | None:
    """The parameter that sets a free dimension, if any does."""
    dims = port.dims or ()
    name = _name(port, axis)
    if name in port.formulas:
        return name
    if _BATCH_NAME.fullmatch(name) or (axis == 0 < len(dims) - 1 and _FIRST_AXIS.fullmatch(name)):
        return BATCH
    return name or None


def _name(port: Input, axis: int) -> str:
    return str((port.dims or ())[axis] or "").strip().lower()


def with_formulas(inputs: Sequence[Input]) -> tuple[Input, ...]:
    """The inputs, each knowing which dimensions follow from others."""
    names = {_name(port, axis) for port in inputs for axis in free_axes(port)}
    formulas = frozenset(n for n in names if (used := names_in(n)) and used <= {*names, BATCH})
    return tuple(replace(port, formulas=formulas) for port in inputs)


def free_axes(port: Input) -> list[int]:
    return [axis for axis, dim in enumerate(port.dims or ()) if not isinstance(dim, int)]


def spellings(inputs: Sequence[Input]) -> dict[str, str]:
    """Each name that `-p` takes for a dimension, with the one that the id shows."""
    found = {BATCH: BATCH}
    for port in inputs:
        for axis in free_axes(port):
            if key := key_of(port, axis):
                found[str((port.dims or ())[axis] or key).strip().lower()] = key
    return found


def parse_shape(name: str, text: str) -> Shape:
    parts = [part.strip() for part in re.split("[x×,]", text.lower().strip("[](), "))]
    if not all(re.fullmatch(r"[0-9]{1,12}", part) for part in parts):
        raise UserError(
            f"Cannot read the shape {text!r} of {name}.",
            f"Write whole numbers, as in `--shape {name}=1x3x640x640`.",
        )
    return tuple(map(int, parts))


def spelled(dims: Sequence[int | str | None]) -> str:
    return "x".join("?" if dim is None else str(dim) for dim in dims) or "scalar"


def resolve(
    model: str, inputs: Sequence[Input], sizes: Mapping[str, int], whole: Mapping[str, Shape]
) -> tuple[dict[str, Shape], dict[str, Param]]:
    """Every input's shape, and the values that tell this case from the model's others."""
    known = dict(sizes)
    for port in inputs:
        if port.name in whole:
            _learn(model, port, whole[port.name], sizes, known)
    known.setdefault(BATCH, 1)
    _derive(model, inputs, known)
    _check_set(model, [port for port in inputs if port.name not in whole], known)
    shapes: dict[str, Shape] = {}
    shown: dict[str, Param] = {}
    for port in inputs:
        keys = {axis: key_of(port, axis) for axis in free_axes(port)}
        named = tuple(
            dim if isinstance(dim, int) else known.get(keys[axis] or "", -1)
            for axis, dim in enumerate(port.dims or ())
        )
        shapes[port.name] = whole.get(port.name, named)
        shown |= {key: known[key] for key in keys.values() if key}
        if shapes[port.name] != named:
            shown[port.name] = spelled(shapes[port.name])
    firsts = {shape[0] for shape in shapes.values() if shape}
    if BATCH in sizes and BATCH not in shown and firsts != {sizes[BATCH]}:
        listing = ", ".join(f"{port.name} is {spelled(port.dims or ())}" for port in inputs)
        raise UserError(
            f"{model} has no free batch dimension to set to {sizes[BATCH]}: {listing}.",
            "Leave batch out, or export the model with a dynamic batch.",
        )
    return shapes, shown


def at_batch(
    model: str, inputs: Sequence[Input], sizes: Mapping[str, int], whole: Mapping[str, Shape]
) -> dict[str, Shape]:
    """`whole` with the batch of `sizes`, on its own axes and on those that follow from it."""
    given = [port for port in inputs if port.name in whole]
    known: dict[str, int] = {}
    for port in given:
        _learn(model, port, whole[port.name], {}, known)
    names = {name for name, key in spellings(inputs).items() if key == BATCH}
    formulas = {f for port in inputs for f in port.formulas if names & (names_in(f) or set())}
    known = {key: size for key, size in known.items() if key not in formulas} | dict(sizes)
    _derive(model, inputs, known)
    resized = dict(whole)
    for port in given:
        shape = list(whole[port.name])
        for axis in free_axes(port):
            if (key := key_of(port, axis)) and key in {BATCH, *formulas}:
                shape[axis] = known.get(key, shape[axis])
        resized[port.name] = tuple(shape)
    return resized


def fill_unset(
    inputs: Sequence[Input],
    sampled: Mapping[str, Shape],
    sizes: dict[str, int],
    whole: dict[str, Shape],
) -> None:
    """Add to `sizes` and `whole` what they leave open. `sampled` has one sample's shapes."""
    known = {
        key_of(port, axis): size
        for port in inputs
        for axis, size in enumerate(whole.get(port.name, ()))
        if axis in free_axes(port)
    }
    for port in inputs:
        if port.name not in sampled or port.name in whole:
            continue
        shape = [sizes.get(BATCH, known.get(BATCH, 1)), *sampled[port.name]]
        keys = {axis: key_of(port, axis) for axis in free_axes(port)}
        for axis, key in keys.items():
            if key and key != BATCH and key not in port.formulas:
                shape[axis] = sizes.setdefault(key, known.get(key, shape[axis]))
        if port.dims is None or None in keys.values():
            first = port.dims[0] if port.dims else None
            whole[port.name] = (first if isinstance(first, int) else shape[0], *shape[1:])


def _learn(
    model: str, port: Input, shape: Shape, sizes: Mapping[str, int], known: dict[str, int]
) -> None:
    dims = port.dims
    if dims is None:
        return
    if len(dims) != len(shape) or any(
        isinstance(dim, int) and dim != size for dim, size in zip(dims, shape, strict=True)
    ):
        raise UserError(
            f"{model} rejects the shape {spelled(shape)}: input {port.name} is {spelled(dims)}.",
            "Keep the number of dimensions and the fixed sizes, or export the model again.",
        )
    for axis in free_axes(port):
        if key := key_of(port, axis):
            if sizes.get(key, shape[axis]) != shape[axis]:
                raise UserError(
                    f"{key} is set to {sizes[key]}, but {port.name} is given as {spelled(shape)}.",
                    "Set it in one way: with -p, --shape or --inputs.",
                )
            known.setdefault(key, shape[axis])


def _derive(model: str, inputs: Sequence[Input], known: dict[str, int]) -> None:
    """Work out each formula that the user has not set, once its own dimensions are."""
    sizes = {name: known[key] for name, key in spellings(inputs).items() if key in known}
    for formula in sorted({name for port in inputs for name in port.formulas} - set(known)):
        used = sorted(names_in(formula) or ())
        if all(name in sizes for name in used):
            try:
                known[formula] = size_of(formula, sizes)
            except ValueError as error:
                given = ", ".join(f"{name}={sizes[name]}" for name in used)
                raise UserError(
                    f"Cannot work out the dimension `{formula}` of {model} from {given}: {error}.",
                    f"Choose other sizes, or set it with `-p {shlex.quote(f'{formula}=N')}`.",
                ) from None


def _check_set(model: str, inputs: Sequence[Input], known: Mapping[str, int]) -> None:
    flags: dict[str, str] = {}
    for port in inputs:
        keys = [key_of(port, axis) for axis in free_axes(port)]
        # A formula is unset only because one of its own dimensions is.
        keys = [key for key in keys if key not in port.formulas]
        if port.dims is None or None in keys:
            form = "x".join(str(d) if isinstance(d, int) else "N" for d in port.dims or "??")
            axes = [f"axis {a}" for a in free_axes(port) if key_of(port, a) not in known]
            what = f"{', '.join(axes) or 'the shape'} of {port.name}"
            flags[what] = f"--shape {shlex.quote(f'{port.name}={form}')}"
        else:
            flags |= {k: f"-p {shlex.quote(f'{k}=N')}" for k in keys if k and k not in known}
    if flags:
        raise UserError(
            f"{model} has dynamic dimensions that are not set: {'; '.join(flags)}.",
            f"Add `{' '.join(flags.values())}` with a size for each N, or give --inputs.",
        )

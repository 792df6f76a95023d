"""How the inputs of a `.tflite` variant stand to its original's.

Converters rename and reorder inputs, and move an image's channels to the last axis.
"""

import re
from collections.abc import Mapping

from flopwatt.forms.tflite.reading import TfliteFile
from flopwatt.graph.ir import Shape
from flopwatt.models.dimensions import spelled
from flopwatt.models.outputs import Axes, layouts
from flopwatt.schema.errors import UserError

Dims = tuple[int | None, ...]


def sources_of(file: TfliteFile, theirs: Mapping[str, Shape]) -> dict[str, str]:
    """The original's input for each of the file's: by name, else by number, else by shape."""
    tensors = {name: file.main.tensors[index] for name, index in file.inputs.items()}
    # litert-torch numbers a model's positional arguments.
    numbered = {f"args_{position}": name for position, name in enumerate(theirs)}
    found: dict[str, str] = {}
    for name, tensor in tensors.items():
        spellings = {_plain(name), _plain(tensor.name)}
        alike = [name] if name in theirs else [t for t in theirs if _plain(t) in spellings]
        if len(alike) == 1:
            found[name] = alike[0]
        elif _plain(name) in numbered:
            found[name] = numbered[_plain(name)]
    left = [name for name in theirs if name not in found.values()]
    unnamed = [name for name in tensors if name not in found]
    for name in unnamed if len(tensors) == len(theirs) else ():
        fitting = [t for t in left if len(left) == 1 or _fitting(tensors[name].dims, theirs[t])]
        if len(fitting) == 1:
            found[name] = fitting[0]
    if len(set(found.values())) < len(tensors):
        raise UserError(
            f"Its inputs ({', '.join(tensors)}) cannot be matched with the original's "
            f"({', '.join(theirs)}) by name or by shape, and converters do not keep their order.",
            "Convert it with a signature that has the original's names.",
        )
    return {name: found[name] for name in tensors}


def axes_of(name: str, dims: Dims, shape: Shape, *, same_format: bool) -> Axes | None:
    """How to transpose the original's input, of that shape. None to take it as it is."""
    fitting = _fitting(dims, shape)
    as_it_is = tuple(range(len(shape)))
    if not fitting or fitting == [as_it_is] or (same_format and as_it_is in fitting):
        return None
    if len(fitting) > 1:
        raise UserError(
            f"Its input {name} is {spelled(dims)}, which takes the original's {spelled(shape)} "
            "with the channels in more than one place, so its layout cannot be told.",
            "Choose sizes that differ from the number of channels, or run the file by itself.",
        )
    return fitting[0]


def _fitting(dims: Dims, shape: Shape) -> list[Axes]:
    return [
        axes
        for axes in (layouts(len(shape)) if len(dims) == len(shape) else ())
        if all(dim in (None, shape[axis]) for dim, axis in zip(dims, axes, strict=True))
    ]


def _plain(name: str) -> str:
    """Without what TensorFlow adds to a name, or changes in it."""
    return re.sub(r"\W", "_", name.lower().removeprefix("serving_default_").removesuffix(":0"))

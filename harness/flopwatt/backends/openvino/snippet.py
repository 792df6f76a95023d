"""How a model is compiled, as lines that a user can paste."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import openvino as ov


def lines(
    device: str, config: Mapping[str, Any], shapes: Sequence[Sequence[int]] = ()
) -> Iterator[str]:
    """`shapes` are those of the inputs, where they had to be fixed."""
    yield "import openvino as ov"
    yield "core = ov.Core()"
    yield "model = core.read_model(path)"
    if shapes:
        yield f"model.reshape({dict(enumerate(map(list, shapes)))})"
    yield f"compiled = core.compile_model(model, {device!r}, {{"
    for key, value in config.items():
        plain = value.get_type_name() if isinstance(value, ov.Type) else value
        yield f"    {key!r}: {plain!r},"
    yield "})"

"""What a worker needs of a `.tflite` file's case, without parsing the file."""

from functools import cache
from importlib.metadata import entry_points
from typing import Any

from msgspec import Struct, json

from flopwatt import plugins
from flopwatt.core.plan.records import Case
from flopwatt.models.ports import Port


class TfliteCase(Struct, frozen=True, kw_only=True):
    file: str
    # In the file's order. One that has a scale is in floats.
    inputs: tuple[Port, ...]
    # Of each input, in the same order.
    input_scales: tuple[float | None, ...]
    # The `.npz` file with the values of some inputs.
    given: str | None
    # As in `Precision`.
    arithmetic: str
    # Whether it rounds any computed value to an integer.
    quantised: bool
    # The positions of the outputs that the reference is compared with.
    compared: tuple[int, ...]
    # Why two calls on the same inputs may differ, if they may.
    varies: str | None
    # As in `Ran.made_up`.
    made_up: dict[str, str]


def model_of(case: Case) -> TfliteCase:
    return json.decode(case.details, type=TfliteCase)


@cache
def reference_backend() -> Any:
    """Ours gives a file's shapes and its reference, even where a plugin has taken its name."""
    points = entry_points(group=plugins.BACKENDS, name="litert")
    return next(filter(plugins.is_built_in, points)).load()

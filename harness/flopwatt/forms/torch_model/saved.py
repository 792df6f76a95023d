"""For --keep: a `.pt2` file of the module that torch ran. Only workers import this."""

from functools import cache
from pathlib import Path
from typing import Any

from flopwatt.backends.base import Unsupported
from flopwatt.backends.torch.modules.exporting import (
    export_as_called,
    program_digest,
    write_program,
)
from flopwatt.backends.torch.modules.model import CPU, FLOATS
from flopwatt.core.plan.records import Item
from flopwatt.forms.torch_model import archive
from flopwatt.forms.torch_model.building import model_for
from flopwatt.forms.torch_model.records import module_of, recipe_of
from flopwatt.models.cache import cached

_FILE = "model.pt2"


def program_file(item: Item) -> Path:
    """The user's own file if that is what ran. Otherwise an export, for the case's shapes."""
    model = module_of(item.case)
    source, facts = model.source, model.facts
    if item.case.precision == "int8":
        raise Unsupported("torch packs int8 weights for this CPU, and has no file for them")
    # tf32 is a switch, and its tensors are fp32.
    precision = item.case.precision if item.case.precision in FLOATS else facts.own
    is_program = source.location.lower().endswith(archive.SUFFIXES) and not facts.freed
    if is_program and precision == facts.own:
        return Path(source.location)

    @cache
    def program() -> Any:
        return export_as_called(model_for(model).placed(CPU, precision), model.timed_inputs())

    # The file holds the timed inputs as its examples, and their entry stands for the parameters.
    identity = Path(model.inputs).parent.name, None if source.digest else program_digest(program())
    entry = cached(
        ["program", recipe_of(source), identity, precision],
        f"{source.name} to a .pt2 file in {precision}",
        lambda folder: write_program(program(), folder / _FILE),
    )
    return entry / _FILE

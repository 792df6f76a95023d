"""What a worker needs of a PyTorch model's case, without loading torch.

The main process imports this too, so NumPy is imported late.
"""

from __future__ import annotations

import hashlib
import zipfile
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct, json

from flopwatt import __version__
from flopwatt.core.plan.records import Case
from flopwatt.forms.torch_model.source import Source
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Param, Work

if TYPE_CHECKING:
    from flopwatt.graph.data import Array

FORM = "torch_model"
INPUTS = "inputs.npz"


class Facts(Struct, frozen=True, kw_only=True):
    """What building the model showed, for one choice of parameters and inputs."""

    # The precision of its weights.
    own: str
    inputs: dict[str, tuple[int, ...]]
    # The shapes that differ from the examples' in more than the batch.
    reshaped: dict[str, tuple[int, ...]]
    outputs: tuple[str, ...]
    # None where the inputs and outputs have no first axis in common.
    batch: int | None
    # By input and axis, the name of each size that an export should leave free.
    axes: dict[str, dict[int, str]]
    # The input whose batch a program's fixed shapes are rewritten to follow, if they are.
    freed: str | None
    work: Work
    source_bytes: int
    memory_bytes: int
    may_vary: bool
    # Digests of the timed inputs that the user gave, and for a user's code of its weights.
    given_digest: str
    weights_digest: str | None


class ModuleCase(Struct, frozen=True, kw_only=True):
    source: Source
    values: dict[str, Param]
    facts: Facts
    # The `.npz` file of the timed inputs, in the cache.
    inputs: str
    # The file of --samples where it calibrates this case, and the digest of those that do.
    calibration: tuple[str, str] | None
    # Why it cannot be exported in this environment, if it cannot.
    no_export: str | None

    def timed_inputs(self) -> dict[str, Array]:
        import numpy as np

        try:
            with np.load(self.inputs, allow_pickle=False) as saved:
                return dict(zip(self.facts.inputs, saved.values(), strict=True))
        except FileNotFoundError:
            raise UserError("The cache was cleared during the run.", "Start a new run.") from None


def module_of(case: Case) -> ModuleCase:
    return json.decode(case.details, type=ModuleCase)


def recipe_of(source: Source, *packages: str) -> list[object]:
    """The part of a cache entry's recipe that stands for the model and the code that runs it."""
    return [source.digest, __version__, *map(version, ("torch", *source.packages, *packages))]


def short_digest(recipe: object) -> str:
    return hashlib.sha256(json.encode(recipe)).hexdigest()[:16]


def save_inputs(folder: Path, arrays: dict[str, Array]) -> None:
    import numpy as np

    # Not `numpy.savez`, which takes an input named `file` for its own argument.
    with zipfile.ZipFile(folder / INPUTS, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)

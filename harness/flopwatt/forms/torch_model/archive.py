"""`.pt2` files as sources, and what to tell a user who names another of PyTorch's files."""

import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import json

from flopwatt.backends.pretrained import require_extra
from flopwatt.core.plan.form import WorkloadSpec
from flopwatt.core.plan.workloads import Declined
from flopwatt.forms.torch_model.records import recipe_of
from flopwatt.forms.torch_model.source import Source, spec_of
from flopwatt.models.cache import cached
from flopwatt.models.digests import digest_of
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Param

SUFFIXES = (".pt2", ".pt", ".pth", ".ckpt", ".safetensors", ".ts", ".torchscript", ".jit", ".ptl")

_SAVE = "`torch.export.save(torch.export.export(model.eval(), inputs), 'model.pt2')`"
_REMEDY = f"Save the model with {_SAVE}, or return it from a `@flopwatt.model` function."
_PROGRAM = re.compile(r"(.*/models/[^/]+|serialized_exported_program)\.json")
_NAMES = "inputs.json"


def recognise(what: Path) -> WorkloadSpec:
    # Links are kept, since the id has the name that the user knows.
    file = what.expanduser().absolute()
    _check_kind(file)
    require_extra(file.name, "torch")
    source = Source(
        name=file.name,
        builder=f"{__name__}:build",
        location=str(file),
        digest=digest_of([str(file)]),
    )

    def make(folder: Path) -> None:
        from flopwatt.forms.torch_model.building import build_model

        _check_sums(file)
        (folder / _NAMES).write_bytes(json.encode(list(build_model(source, {}).examples)))

    entry = cached(
        ["input names", recipe_of(source)], f"{file.name}: its inputs' names", make, quiet=True
    )
    return spec_of(source, inputs=json.decode((entry / _NAMES).read_bytes()))


def build(source: Source, values: Mapping[str, Param]) -> Any:
    from flopwatt.backends.torch.modules import programs

    file = Path(source.location)
    if not file.is_file() or digest_of([source.location]) != source.digest:
        raise UserError(f"{source.name} changed during the run.", "Start a new run.")
    model = programs.as_model(programs.read(file))
    programs.check_eval_mode(model, source.name)
    return model


def _check_sums(file: Path) -> None:
    try:
        with zipfile.ZipFile(file) as archive:
            # torch can be told to save without checksums, and then writes zeros.
            whole = not any(part.CRC for part in archive.infolist()) or archive.testzip() is None
    except (zipfile.BadZipFile, EOFError):
        whole = False
    if not whole:
        raise _damaged(file)


def _damaged(file: Path) -> Declined:
    return Declined(
        f"{file.name} is damaged, or is no exported program.",
        f"Copy it again, or save the model with {_SAVE}.",
    )


def _check_kind(file: Path) -> None:
    """By the names in it alone, so that nothing is unpickled."""
    try:
        with file.open("rb") as stream:
            start = stream.read(64)
            names = zipfile.ZipFile(stream).namelist() if zipfile.is_zipfile(stream) else []
    except OSError as error:
        raise Declined(f"Cannot read {file}: {error.strerror}.", "Check the path.") from None
    except zipfile.BadZipFile:
        names = []
    if any(map(_PROGRAM.fullmatch, names)):
        return
    if start.startswith(b"version https://git-lfs"):
        raise Declined(
            f"{file.name} is only a pointer to a file in Git LFS.", "Run `git lfs pull`."
        )
    if any("/aotinductor/" in name for name in names):
        kind = "holds code that AOTInductor compiled, and no program to convert"
    elif any(name.endswith("/constants.pkl") for name in names):
        kind = "is TorchScript, which flopwatt does not read"
    elif start[8:9] == b"{":
        kind = "holds weights, and not the code that computes with them"
    elif start.startswith(b"\x80") or any(name.endswith("/data.pkl") for name in names):
        kind = "was written by `torch.save`, and so lacks the model's code and example inputs"
    else:
        raise _damaged(file)
    raise Declined(f"{file.name} {kind}.", _REMEDY)

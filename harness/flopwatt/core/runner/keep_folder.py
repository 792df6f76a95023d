"""The folder of `--keep`. Each version of a model gets a folder in it, and nothing is replaced."""

import filecmp
import re
import secrets
import shutil
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path

from flopwatt.core.plan.records import Case, Item
from flopwatt.schema.errors import UserError
from flopwatt.schema.files import probe_folder

_LONGEST_MODEL_NAME = 100


def check_folder(folder: Path) -> None:
    try:
        probe_folder(folder)
    except OSError as error:
        raise UserError(
            f"Cannot keep models in {folder}: {error.strerror}.",
            "Give --keep a folder that you can write to.",
        ) from None


def check_models(cases: Iterable[Case]) -> None:
    if not any(case.original for case in cases):
        raise UserError(
            "--keep saves the files of your own models, and this run has none.",
            "Leave --keep out, or run a model such as model.onnx.",
        )


def name_of(item: Item) -> str:
    """Such as `model-onnxruntime-int8-static`."""
    case, kind = item.case, item.target.device.kind
    model = re.sub(
        r"\.(onnx|pt2|py|tflite|gguf)$", "", case.workload.rpartition("/")[2], flags=re.IGNORECASE
    )
    parts = (
        model[:_LONGEST_MODEL_NAME],
        item.target.backend,
        "" if kind == "cpu" else kind,
        case.precision,
        item.options.get("conversion", ""),
    )
    return re.sub(r"[^\w.-]+", "_", "-".join(filter(None, parts))).lstrip(".-")


def save(files: Sequence[Path], folder: Path, name: str) -> str:
    """Copy a model's file and those beside it. Returns the copy's path within `folder`.

    A taken name gets a number, unless it holds those very files.
    """
    inside = {file.relative_to(files[0].parent): file for file in files}
    for number in count(1):
        place = folder / (name if number == 1 else f"{name}-{number}")
        if not (place.exists() or place.is_symlink()):
            _copy(inside, place)
            break
        if all(_same(file, place / path) for path, file in inside.items()):
            break
    return f"{place.name}/{files[0].name}"


def _same(file: Path, copy: Path) -> bool:
    return copy.is_file() and filecmp.cmp(file, copy, shallow=False)


def _copy(inside: dict[Path, Path], place: Path) -> None:
    # Renamed only when whole, so that nobody ships half a model.
    partial = place.with_name(f".partial-{secrets.token_hex(4)}")
    try:
        for path, file in inside.items():
            (partial / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, partial / path)
        partial.rename(place)
    finally:
        shutil.rmtree(partial, ignore_errors=True)

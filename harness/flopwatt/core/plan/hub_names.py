"""How a WHAT names a model in Hugging Face's format. Nothing here reaches the network."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

from flopwatt.backends.pretrained import CONFIG as CONFIG
from flopwatt.schema.errors import UserError

PREFIX = "hf:"
_SETTINGS = (CONFIG, "genai_config.json")
# The settings that make a file of that kind one part of a model.
_BESIDE = {".json": _SETTINGS, ".safetensors": (CONFIG,), ".onnx": _SETTINGS[1:]}
_WEIGHTS = (
    *(".safetensors", ".index.json", ".bin", ".pt", ".pth", ".ckpt", ".h5", ".msgpack"),
    *(".gguf", ".onnx", ".npz"),
)
_PART = r"\w[\w.-]{0,95}"
_NAME = re.compile(rf"((?:{_PART}/)?{_PART})(?:@({_PART}(?:/{_PART}){{0,4}}))?", re.ASCII)


class HubName(Struct, frozen=True):
    """`hf:ORG/NAME@REVISION`, as `Form.recognise` gets it."""

    repository: str
    revision: str | None = None
    # Set only in the worker that planning starts after `NotDownloaded`.
    may_download: bool = False

    @property
    def workload(self) -> str:
        """Its name in a case's id. The fingerprint tells revisions apart."""
        return PREFIX + self.repository

    def __str__(self) -> str:
        return self.workload + (f"@{self.revision}" if self.revision else "")


class NotDownloaded(Exception):
    """A form needs files of that model, and this machine lacks them."""

    def __init__(self, name: HubName) -> None:
        super().__init__(f"{name} is not in the hub's cache")
        self.name = name


def names_hub(what: str) -> bool:
    return what.strip().lower().startswith(PREFIX)


def hub_name(what: str) -> HubName:
    match = _NAME.fullmatch(what.strip()[len(PREFIX) :])
    if match is None or ".." in what or "--" in match[1]:
        raise UserError(
            f"{what!r} is not the name of a hub model.",
            "Write hf:ORG/NAME or hf:ORG/NAME@REVISION, such as hf:microsoft/resnet-50.",
        )
    return HubName(match[1], match[2])


def is_model_folder(path: Path) -> bool:
    """Whether it has the settings of a Hugging Face model, or of an ONNX decoder."""
    folder = path.expanduser()
    return any(os.path.isfile(folder / name) for name in _SETTINGS)  # noqa: PTH113


@contextmanager
def pointing_to_folder(what: str) -> Iterator[None]:
    """Where one file of a model's folder cannot run alone, the error names that folder."""
    try:
        yield
    except UserError as error:
        file = Path(os.path.expanduser(what))  # noqa: PTH111
        settings = _BESIDE.get(file.suffix.lower(), ())
        if not (os.path.isfile(file) and any((file.parent / name).is_file() for name in settings)):  # noqa: PTH113
            raise
        remedy = f"To run the whole model, name its folder: {file.absolute().parent}"
        raise UserError(error.cause, f"{error.remedy}\n{remedy}") from None


def has_weights(path: Path) -> bool:
    """Whether a model's folder holds weights in any format, or lists some."""
    return any(file.name.lower().endswith(_WEIGHTS) for file in path.expanduser().glob("*"))

"""What main.py tells the process of one check."""

import os
from functools import cache
from pathlib import Path
from typing import TypeVar

import msgspec

from flopwatt import Device

T = TypeVar("T")

VARIABLE = "FLOPWATT_GPU_CHECK"


class Context(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    folder: str
    trial: bool
    # The check's backends that see the device.
    backends: tuple[str, ...]
    # As the first of them sees it. This process has that backend's variables for it.
    device: Device
    # The values that those variables had before, or None where they had none.
    replaced: dict[str, str | None] = {}
    # The user's CUDA_VISIBLE_DEVICES. A check sees only the first of those cards.
    visible: str | None = None
    meter: str | None
    # When the process will be stopped, by `time.time`.
    deadline: float


@cache
def context() -> Context:
    if VARIABLE not in os.environ:
        raise SystemExit("Start a check with `python ci/gpu/main.py NAME`.")
    return msgspec.json.decode(os.environ[VARIABLE], type=Context)


def sized(real: T, trial: T) -> T:
    return trial if context().trial else real


def on_card() -> bool:
    return context().device.kind != "cpu"


def kept(name: str) -> Path:
    """Where to write a file that goes into the archive."""
    return Path(context().folder, name)

"""Loads the delegate that the user names."""

import ctypes
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ai_edge_litert.interpreter import load_delegate

from flopwatt import UserError

# The option that names the library, and the slot of the device that it stands for.
DELEGATE = "delegate"
# The option that says whether work which the delegate leaves to the CPU may be in a figure.
CPU_OPS = "cpu_ops"
_ENTRY_POINTS = ("tflite_plugin_create_delegate", "tflite_plugin_destroy_delegate")


def located(library: str) -> str:
    """The system's loader does not look in the working folder for a bare name."""
    file = Path(library).expanduser()
    return str(file.absolute()) if file.is_file() else library


def load(library: str, options: Mapping[str, str]) -> Any:
    """Raises `UserError`: going on without the delegate would measure the CPU."""
    path = located(library)
    try:
        loaded = ctypes.CDLL(path)
    except OSError as error:
        reason = str(error).removeprefix(f"{path}: ")
        raise UserError(
            f"The delegate {library} cannot be loaded: {reason}.",
            "Install it and what it needs, or give its path to --option litert.delegate.",
        ) from None
    if missing := [name for name in _ENTRY_POINTS if not hasattr(loaded, name)]:
        raise UserError(
            f"{library} is not a LiteRT delegate: it has no {missing[0]}.",
            "Name the library that its maker calls the external delegate.",
        )
    try:
        return load_delegate(path, dict(options))
    except ValueError as error:
        reason = " ".join(str(error).partition("\n")[2].split()).rstrip(".")
        raise UserError(
            f"The delegate {library} did not start{f': {reason}' if reason else ''}.",
            "Check that its device is connected and yours to use, and that it has these options.",
        ) from None

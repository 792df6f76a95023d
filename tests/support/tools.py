"""What some tests need and pip does not install.

Without it a test is skipped, or fails where `.ci/run` has installed it.
"""

import os
import shutil
from importlib.util import find_spec

import pytest


def tool(name):
    """A program's path."""
    return shutil.which(name) or _lacking(f"{name} is not on PATH, and .ci/run needs it")


def need_llama_cpp():
    if find_spec("llama_cpp") is None:
        _lacking("llama-cpp-python is not installed: `make test` installs it with micromamba")


def _lacking(reason):
    required = os.environ.get("FLOPWATT_REQUIRE_TOOLS") == "1"
    (pytest.fail if required else pytest.skip)(reason)

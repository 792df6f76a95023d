"""Runs this same flopwatt under another interpreter, with none of our other packages."""

import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping
from importlib import metadata, util
from pathlib import Path

from flopwatt.schema.errors import UserError

OUR_PACKAGES = ("flopwatt", "flopwatt_kernels", "flopwatt_suites")
# What a worker imports, by the names that pip knows.
_NEEDED = ("msgspec", "numpy", "ml_dtypes", "psutil", "threadpoolctl", "scipy")
_OLDEST = (3, 11)
_ASK = (
    "import sys, json, importlib.util as u; print(); "
    "print(json.dumps([sys.version_info[:3], [n for n in sys.argv[1:] if not u.find_spec(n)]]))"
)
_ANSWER_S = 60


def lend_flopwatt(folder: Path) -> Path:
    """A folder for the import path that holds flopwatt and its entry points, and nothing else."""
    if folder.exists():
        return folder
    folder.mkdir()
    for name in OUR_PACKAGES:
        spec = util.find_spec(name)
        assert spec is not None and spec.submodule_search_locations
        shutil.copytree(next(iter(spec.submodule_search_locations)), folder / name)
    ours = metadata.distribution("flopwatt")
    record = folder / f"flopwatt-{ours.version}.dist-info"
    record.mkdir()
    for name in ("METADATA", "entry_points.txt"):
        (record / name).write_text(ours.read_text(name) or "", encoding="utf-8")
    return folder


def find_python(flag: str, text: str, variables: Mapping[str, str]) -> tuple[str, str]:
    """The path and version of an interpreter that can run a worker. `text` may be a folder."""
    path = Path(text).expanduser()
    inside = [path / "bin/python", path / "Scripts/python.exe", path / "python.exe"]
    found = next(filter(None, map(shutil.which, map(str, [path, *inside]))), None) if text else None
    remedy = "Name a Python interpreter, such as .venv/bin/python."
    if found is None:
        raise UserError(f"{flag} {text!r} is not a program that can be run.", remedy)
    # A link is not followed: an environment's interpreter is one.
    python = str(Path(found).absolute())
    try:
        done = subprocess.run(
            [python, "-c", f"import sys; sys.path[:] = filter(None, sys.path); {_ASK}", *_NEEDED],
            env={**os.environ, **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_ANSWER_S,
            check=True,
        )
        numbers, missing = json.loads(done.stdout.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError, TypeError):
        raise UserError(f"{flag} {text!r} does not answer as Python 3 does.", remedy) from None
    version = ".".join(map(str, numbers))
    if tuple(numbers) < _OLDEST:
        raise UserError(f"{flag} {text!r} is Python {version}.", "Use Python 3.11 or later.")
    if missing:
        declared = {re.split(r"[^\w.-]", r)[0]: r for r in metadata.requires("flopwatt") or ()}
        command = [python, "-m", "pip", "install", *(declared.get(n, n) for n in missing)]
        raise UserError(
            f"{flag} {text!r} lacks {', '.join(missing)}, which flopwatt's workers need.",
            f"Install with: {shlex.join(command)}",
        )
    return python, version

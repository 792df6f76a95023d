"""The folder of converted models. An entry is named by all that decides its content."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import msgspec

VARIABLE = "FLOPWATT_CACHE"


def root() -> Path:
    if chosen := os.environ.get(VARIABLE):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "flopwatt")


def cached(recipe: object, label: str, make: Callable[[Path], object]) -> Path:
    """The entry's folder, which `make` fills if it is not there yet.

    `recipe` is anything that JSON can carry: the source's digest, the settings and the converter's
    version. `label` tells the user what the entry is.
    """
    entry = root() / hashlib.sha256(msgspec.json.encode(recipe)).hexdigest()[:24]
    if not entry.is_dir():
        entry.parent.mkdir(parents=True, exist_ok=True)
        # Renamed only when whole, so that an interrupted or a simultaneous run sees no half entry.
        partial = Path(tempfile.mkdtemp(dir=entry.parent, prefix="partial-"))
        try:
            make(partial)
            (partial / "label.txt").write_text(label, encoding="utf-8")
            partial.rename(entry)
        except OSError:
            if not entry.is_dir():
                raise
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return entry

"""Notes, in a worker, which of the user's own modules a case imports and what they contain."""

import hashlib
import os
import sys
import sysconfig
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from flopwatt.core.measure.outcome import LoadedModule

_OURS = ("flopwatt", "flopwatt_kernels")
_INSTALLED = {"site-packages", "dist-packages"}
# They wait here until a case is prepared, since a worker outlives a case that it refuses.
_NOTED: list[LoadedModule] = []


def is_code(file: str) -> bool:
    """A case's file of any other kind, such as a model, is checked by its form."""
    return file.lower().endswith(".py")


def digest_of(file: str | Path) -> str | None:
    """None if the file cannot be read."""
    with suppress(OSError), Path(file).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]
    return None


@contextmanager
def noting_imports() -> Iterator[None]:
    """Each file is read as it is imported: later, it may no longer be the code that runs."""
    finder = _NotingFinder()
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        with suppress(ValueError):
            sys.meta_path.remove(finder)


def take_noted() -> list[LoadedModule]:
    noted, _NOTED[:] = list(_NOTED), []
    return noted


class _NotingFinder:
    def __init__(self) -> None:
        self._began = time.time()
        # Extension modules of the standard library are under the base installation's folder.
        bases = {"platbase": sys.base_exec_prefix}
        libraries = (
            sysconfig.get_path(each, vars=dict(bases)) for each in ("stdlib", "platstdlib")
        )
        self._libraries = tuple(folder + os.sep for folder in libraries)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        finders = list(sys.meta_path)
        for finder in finders[finders.index(self) + 1 :] if self in finders else ():
            if not hasattr(finder, "find_spec"):
                return None
            if (spec := finder.find_spec(name, path, target)) is not None:
                if spec.has_location and spec.origin and name.partition(".")[0] not in _OURS:
                    self._note(name, spec.origin)
                return spec
        return None

    def _note(self, name: str, origin: str) -> None:
        if origin.startswith(self._libraries) or _INSTALLED & set(origin.split(os.sep)):  # noqa: PTH206
            return
        with suppress(OSError, UnicodeError):
            file = Path(origin).absolute()
            str(file).encode()  # JSON cannot carry a name that is not text
            if digest := digest_of(file):
                fresh = self._is_fresh(file.stat().st_mtime)
                _NOTED.append(LoadedModule(name=name, file=str(file), digest=digest, fresh=fresh))

    def _is_fresh(self, written: float) -> bool:
        # Some file systems, such as Lustre, keep whole seconds. The others lag by a clock tick.
        lag_s = 1.0 if written.is_integer() else 0.01
        return self._began - lag_s <= written <= time.time()

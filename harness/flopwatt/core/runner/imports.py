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

from flopwatt.schema.run import UserModule

_OURS = ("flopwatt", "flopwatt_kernels")
_INSTALLED = {"site-packages", "dist-packages"}
# They wait here until a case is prepared, since a worker outlives a case that it refuses.
_NOTED: list[UserModule] = []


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


def take_noted() -> list[UserModule]:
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
            # Code that the case has just generated may differ each time.
            generated = self._began <= file.stat().st_mtime <= time.time()
            if not generated and (digest := digest_of(file)):
                _NOTED.append(UserModule(name=name, file=str(file), digest=digest))

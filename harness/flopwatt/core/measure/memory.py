"""One case's own peak of host memory, in a worker that measures many."""

import ctypes
import gc
import sys
from contextlib import suppress
from pathlib import Path

_PROCESS = Path("/proc/self")


def release() -> None:
    """Hand back to the system what earlier work has freed."""
    gc.collect()
    if sys.platform == "linux":
        with suppress(AttributeError):  # only glibc has it
            ctypes.CDLL(None).malloc_trim(0)


def _bytes(field: str) -> int:
    """A memory figure of this process, without its mapped files, which are mostly code."""
    lines = (_PROCESS / "status").read_text().splitlines()
    fields = {name: value for name, _, value in (line.partition(":") for line in lines)}
    return (int(fields[field].split()[0]) - int(fields["RssFile"].split()[0])) * 1024


class HostPeak:
    """Create it before the case's data. `restart` forgets the peak of preparing and checking."""

    def __init__(self) -> None:
        release()
        self._before: int | None = None
        with suppress(OSError, KeyError):
            self._before = _bytes("VmRSS")

    def restart(self) -> None:
        release()
        try:
            (_PROCESS / "clear_refs").write_text("5")  # resets the high-water mark
        except OSError:
            self._before = None

    def read(self) -> int | None:
        """None where the system cannot tell, or the case fitted in memory already held."""
        if self._before is None:
            return None
        added = _bytes("VmHWM") - self._before
        return added if added > 0 else None

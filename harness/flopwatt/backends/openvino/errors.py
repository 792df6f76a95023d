"""The runtime has one error type: its message is a trail of source lines, then the cause."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from flopwatt.backends.base import Unsupported

_NO_MEMORY = re.compile(
    r"bad_alloc|bad allocation|(failed to|cannot) allocate|exceeded max size of memory"
    r"|MEM_OBJECT_ALLOCATION_FAILURE|OUT_OF_(HOST|DEVICE)_MEMORY",
    re.IGNORECASE,
)
_REFUSAL = re.compile(
    r"unsupported|not supported|(doesn't|does not) support|not implemented|no conversion rule",
    re.IGNORECASE,
)


def cause(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2].strip()


def raise_if_no_memory(error: Exception) -> None:
    for line in reversed(str(error).splitlines()):
        if _NO_MEMORY.search(line):
            raise MemoryError(line.strip()) from error


def translate(error: Exception) -> None:
    """Raise `MemoryError` or `Unsupported` if that is what the runtime's error means."""
    raise_if_no_memory(error)
    for line in reversed(str(error).splitlines()):
        if _REFUSAL.search(line):
            raise Unsupported(line.strip(" -\t")) from error


@contextmanager
def translated() -> Iterator[None]:
    """Translate errors raised inside. It is too slow to wrap a timed call."""
    try:
        yield
    except (Unsupported, MemoryError):
        raise
    except Exception as error:
        translate(error)
        raise

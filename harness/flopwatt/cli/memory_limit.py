"""Explains the errors that Python raises when the command itself runs out of memory."""

from collections.abc import Iterator
from contextlib import contextmanager

from flopwatt.schema.errors import UserError

# Under `ulimit -v`, a library cannot be loaded or a thread has no room for its stack.
_SIGNS = ("failed to map segment", "Cannot allocate memory", "can't start new thread")


@contextmanager
def memory_limit_explained() -> Iterator[None]:
    try:
        yield
    except (MemoryError, ImportError, OSError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and not any(sign in str(error) for sign in _SIGNS):
            raise
        raise UserError(
            "flopwatt ran out of memory, or may start no more threads.",
            "Free some memory, or raise the limits that `ulimit -v` and `ulimit -u` show.",
        ) from None

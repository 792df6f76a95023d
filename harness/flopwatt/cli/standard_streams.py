"""Keeps a full or closed stdout or stderr from raising in whichever library writes to it."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from flopwatt.schema.errors import UserError


class _Outlet(io.FileIO):
    """Drops everything from the first write that fails."""

    error: OSError | None = None

    def write(self, data: Any, /) -> int:
        if self.error is None:
            try:
                return super().write(data)
            except OSError as error:
                self.error = error
        return len(data)


@contextmanager
def guarded_streams() -> Iterator[None]:
    """The command finishes its work, and lost output is then a `UserError`.

    It is not an error if the reader closes the pipe, as `head` does, or if messages are lost.
    """
    outlet = None
    try:
        with ExitStack() as stack:
            if sys.stdout is sys.__stdout__:
                stream, outlet = _guard(sys.stdout, stack)
                stack.enter_context(redirect_stdout(stream))
            if sys.stderr is sys.__stderr__:
                stack.enter_context(redirect_stderr(_guard(sys.stderr, stack)[0]))
            yield
    except SystemExit:
        if outlet is None or outlet.error is None or isinstance(outlet.error, BrokenPipeError):
            raise
        raise UserError(
            f"Cannot write the output: {outlet.error.strerror}.", "Send it somewhere that has room."
        ) from None


def _guard(stream: TextIO | None, stack: ExitStack) -> tuple[TextIO, _Outlet | None]:
    if stream is None:  # closed before the command began
        return stack.enter_context(open(os.devnull, "w", encoding="utf-8")), None  # noqa: PTH123
    if sys.platform == "win32" and stream.isatty():  # its console is not a file
        return stream, None
    stream.flush()
    outlet = _Outlet(stream.fileno(), "w", closefd=False)
    guarded = io.TextIOWrapper(
        io.BufferedWriter(outlet), stream.encoding, stream.errors, line_buffering=True
    )
    stack.callback(guarded.flush)
    return guarded, outlet

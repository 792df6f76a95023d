"""The `flopwatt` command. This module imports almost nothing, so that Ctrl-C is handled at once."""

import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command, and exit with its status."""
    with _leaving_at_ctrl_c():
        from flopwatt.cli.app import run_command
    try:
        run_command(arguments)
    except KeyboardInterrupt:
        raise SystemExit(130) from None


@contextmanager
def _leaving_at_ctrl_c() -> Iterator[None]:
    """A library that is being imported may turn `KeyboardInterrupt` into any other error."""
    with ExitStack() as stack:
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            with suppress(ValueError):  # not in the main thread
                signal.signal(signal.SIGINT, lambda *_: os._exit(130))
                stack.callback(signal.signal, signal.SIGINT, signal.default_int_handler)
        yield

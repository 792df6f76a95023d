"""Puts the values of --setting in force, and sees to it that they are undone."""

import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Self

import msgspec

from flopwatt.core.runner.signals import stops_as_interrupts
from flopwatt.features.tune.applied import guardian
from flopwatt.features.tune.applied.guardian import TIMEOUT_S, Order, Reply, not_undone
from flopwatt.features.tune.applied.options import Axis
from flopwatt.schema.errors import UserError

_LOST = "could not be run: the process that runs it was ended."


class SettingFailed(UserError):
    """A command failed. Its output may hold secrets, so only `reason` may go in a run file."""

    status = 1

    def __init__(self, cause: str, remedy: str, reason: str) -> None:
        super().__init__(cause, remedy)
        self.reason = reason


class Switch:
    """Use it in a `with` block. However that ends, each --setting that was applied is undone."""

    def __init__(self, axes: Sequence[Axis], timeout_s: float = TIMEOUT_S) -> None:
        self._axes, self._timeout_s = axes, timeout_s
        self.names = frozenset(axis.name for axis in axes)
        # How long the last --apply took.
        self.cost_s = 0.0
        # None while the value is unknown, because its command has not ended well.
        self._in_force: dict[Axis, str | None] = {}
        self._guardian: _Guardian | None = None
        self._signals = ExitStack()

    def __enter__(self) -> Self:
        self._signals.enter_context(stops_as_interrupts())
        if self._axes:
            self._guardian = _Guardian(self._timeout_s)
        return self

    def __exit__(self, _: object, error: BaseException | None, *__: object) -> None:
        with self._signals:
            failure = self._undo()
        if failure:
            earlier = f"{error.cause}\n" if isinstance(error, UserError) else ""
            cause, _, remedy = failure.rpartition("\n")
            raise SettingFailed(earlier + cause, remedy, "--undo failed")

    def apply(self, options: Mapping[str, str]) -> None:
        """Put in force the values among `options`, unless they already are."""
        for axis in self._axes:
            value = options[axis.name]
            if self._in_force.get(axis) == value:
                continue
            assert self._guardian is not None
            self._in_force[axis], began = None, time.monotonic()
            self._guardian.send(Order(apply=axis.command(value), undo=axis.undo))
            if failure := self._guardian.reply().failure:
                what = f"--apply for {axis.name}={value}"
                raise SettingFailed(
                    f"{what} {failure}",
                    "The search has stopped. Check that the command works by itself, and asks "
                    "nothing: for sudo, run `sudo -v` first.",
                    f"{what} failed",
                )
            self._in_force[axis], self.cost_s = value, time.monotonic() - began

    def _undo(self) -> str | None:
        if self._guardian is None:
            return None
        reply = self._guardian.finish()
        if not reply.undone and self._in_force:
            spare = _Guardian(self._timeout_s)
            for axis in self._in_force:
                spare.send(Order(undo=axis.undo))
            reply = spare.finish()
        if reply.undone:
            return reply.failure
        return "\n".join(not_undone(axis.undo, _LOST) for axis in self._in_force)


class _Guardian:
    def __init__(self, timeout_s: float) -> None:
        # Its own group spares it the signals to ours. It stays in the terminal's session, to
        # which sudo ties a password that it remembers.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", guardian.__name__, str(timeout_s)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            process_group=0,
        )
        assert self._process.stdin and self._process.stdout
        self._orders, self._replies = self._process.stdin, self._process.stdout

    def send(self, order: Order) -> None:
        with suppress(OSError):
            self._orders.write(msgspec.json.encode(order) + b"\n")
            self._orders.flush()

    def reply(self) -> Reply:
        line = self._replies.readline()
        return msgspec.json.decode(line, type=Reply) if line else Reply(failure=_LOST)

    def finish(self) -> Reply:
        """Have it undo, and wait for that through any further Ctrl-C."""
        while self._process.returncode is None:
            with suppress(KeyboardInterrupt):
                with suppress(OSError):
                    self._orders.close()
                self._process.wait()
        with self._replies:
            # An --apply that was interrupted has left its reply too.
            lines = self._replies.readlines()
        return msgspec.json.decode(lines[-1], type=Reply) if lines else Reply()

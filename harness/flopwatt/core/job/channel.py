"""A connection between two tasks' main processes, which carries one JSON record a line."""

import queue
import socket
import threading
import time
from contextlib import suppress
from multiprocessing.connection import wait
from typing import Any, Generic, TypeVar

import msgspec

In = TypeVar("In")

# The longest record is the finished run.
_LINE_LIMIT_BYTES = 2**28
# Each side sends an empty line at least this often, to show that it is not frozen.
_BEAT_S = 5.0


class Lost(Exception):
    """The other task is gone. The text completes a sentence about it."""

    def __init__(self, how: str, *, silent: bool = False) -> None:
        super().__init__(how)
        self.silent = silent


class Channel(Generic[In]):
    """Receives records of the type `kinds`. A thread reads them, and watches the other side."""

    def __init__(self, connection: socket.socket, kinds: Any, silence_s: float) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.settimeout(min(silence_s, threading.TIMEOUT_MAX))
        self._socket, self._silence_s = connection, silence_s
        self._decoder: msgspec.json.Decoder[In] = msgspec.json.Decoder(kinds)
        self._inbox: queue.SimpleQueue[In | Lost] = queue.SimpleQueue()
        self._sending = threading.Lock()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def send(self, record: object) -> None:
        """Never raises: the next `receive` tells of a lost task."""
        self._write(msgspec.json.encode(record) + b"\n")

    def receive(self, timeout_s: float | None = None) -> In | None:
        """The next record, or None at the time-out. Raises `Lost`, then and ever after."""
        try:
            record = self._inbox.get(timeout=timeout_s)
        except queue.Empty:
            return None
        if isinstance(record, Lost):
            self._inbox.put(record)
            raise record
        return record

    def close(self) -> None:
        """What was sent still arrives."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
        # Closing with unread data would reset the connection, and drop what is on its way.
        self._reader.join(1.0)
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _write(self, line: bytes) -> None:
        with self._sending, suppress(OSError):
            self._socket.sendall(line)

    def _read(self) -> None:
        try:
            with self._socket:
                self._read_lines()
        except Lost as lost:
            self._inbox.put(lost)
        except OSError:
            self._inbox.put(Lost("has ended"))
        except (msgspec.DecodeError, UnicodeError):
            self._inbox.put(Lost("sent a record that this version of flopwatt cannot read"))

    def _read_lines(self) -> None:
        beat_s = min(_BEAT_S, self._silence_s / 4)
        pending, silent_s, beaten = bytearray(), 0.0, time.monotonic()
        # Waits are counted rather than the clock read, since the whole job may be suspended.
        while silent_s < self._silence_s - beat_s / 2:
            if time.monotonic() - beaten >= beat_s / 2:
                beaten = time.monotonic()
                self._write(b"\n")
            if not wait([self._socket], beat_s):
                silent_s += beat_s
                continue
            if not (data := self._socket.recv(2**16)):
                raise Lost("has ended")
            silent_s = 0.0
            pending += data
            if b"\n" in data:
                *lines, pending = pending.split(b"\n")
                for line in filter(None, lines):
                    self._inbox.put(self._decoder.decode(line))
            if len(pending) > _LINE_LIMIT_BYTES:
                raise Lost(f"sent a record of over {_LINE_LIMIT_BYTES:,} bytes")
        raise Lost(f"gave no sign of life for {self._silence_s:g} s", silent=True)

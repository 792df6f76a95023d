"""How the tasks find rank 0, and each side makes sure that the other belongs to the job."""

import hashlib
import socket
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from flopwatt.core.job.address import HOST_VARIABLE, PORT_VARIABLE, Address
from flopwatt.core.job.launch import Launch
from flopwatt.schema.errors import UserError

# A task's first bytes: the job's token, and its rank.
_GREETING = struct.Struct("!32sI")
_GREETING_S = 5.0
_RETRY_S = 0.1
_POLL_S = 0.1


class JobError(UserError):
    """A task is missing or has gone, which is no fault of the input."""

    status = 1


def _token(launch: Launch, side: str) -> bytes:
    return hashlib.sha256(f"flopwatt {side} {launch.size} {launch.key}".encode()).digest()


def _read(connection: socket.socket, count: int) -> bytes:
    data = b""
    while len(data) < count:
        if not (more := connection.recv(count - len(data))):
            raise ConnectionResetError
        data += more
    return data


class TaskListener:
    """Rank 0's side. It listens until every task has come, and drops any other connection."""

    def __init__(
        self, launch: Launch, address: Address, on_connection: Callable[[int, socket.socket], None]
    ) -> None:
        self._launch, self._on_connection = launch, on_connection
        try:
            self._listener = address.listen()
        except OSError as error:
            raise UserError(
                f"Rank 0 on {launch.node} cannot listen at {address}: {error.strerror}.",
                f"Set {HOST_VARIABLE} to that node's address, or {PORT_VARIABLE} to a free port.",
            ) from None
        self._listener.settimeout(_POLL_S)
        self.address = Address(address.host, (self._listener.getsockname()[1],))
        self._missing = set(range(1, launch.size))
        self._lock = threading.Lock()
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def close(self, wait_s: float) -> list[int]:
        """Wait so long for the rest, and stop listening. Returns the ranks that never came."""
        try:
            self._over.wait(min(wait_s, threading.TIMEOUT_MAX))
        finally:
            with self._lock:
                self._over.set()
            self._thread.join()
        return sorted(self._missing)

    def _accept(self) -> None:
        with self._listener:
            while not self._over.is_set():
                try:
                    connection, _ = self._listener.accept()
                except TimeoutError:
                    continue
                except OSError:  # too many open files, perhaps only for now
                    self._over.wait(_POLL_S)
                    continue
                # A stranger that says nothing must hold up nobody.
                threading.Thread(target=self._greet, args=(connection,), daemon=True).start()

    def _greet(self, connection: socket.socket) -> None:
        with suppress(OSError):
            connection.settimeout(_GREETING_S)
            connection.sendall(_token(self._launch, "leader"))
            token, rank = _GREETING.unpack(_read(connection, _GREETING.size))
            with self._lock:
                expected = rank in self._missing and not self._over.is_set()
                if expected and token == _token(self._launch, "task"):
                    connection.sendall(b"\n")
                    self._on_connection(rank, connection)
                    self._missing.remove(rank)
                    if not self._missing:
                        self._over.set()
                    return
        connection.close()


def reach_leader(launch: Launch, address: Address, timeout_s: float) -> socket.socket:
    """Another task's side. It sends nothing until it has heard the job's own greeting."""
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline:
        for port in address.ports:
            with suppress(OSError):
                return _introduced(launch, address.host, port, min(_GREETING_S, timeout_s))
        time.sleep(_RETRY_S)
    raise JobError(
        f"Rank {launch.rank} on {launch.node} did not reach rank 0 at {address} "
        f"within {timeout_s:g} s.",
        "Every task must run the same command. If rank 0 did, set "
        f"{HOST_VARIABLE} and {PORT_VARIABLE} to an address and a port that all nodes reach.",
    )


def _introduced(launch: Launch, host: str, port: int, wait_s: float) -> socket.socket:
    connection, expected = socket.create_connection((host, port), wait_s), _token(launch, "leader")
    try:
        if _read(connection, len(expected)) != expected:
            raise ConnectionRefusedError
        connection.sendall(_GREETING.pack(_token(launch, "task"), launch.rank))
        _read(connection, 1)
    except BaseException:
        connection.close()
        raise
    return connection

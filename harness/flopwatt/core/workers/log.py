"""What a worker printed, which is read only when it fails."""

_KEPT_BYTES = 8000
_LINE_LIMIT = 300
# The fault handler's report starts so. Its stacks and list of modules can be of any length.
_FAULT = b"Fatal Python error"


class WorkerLog:
    def __init__(self) -> None:
        self._tail = b""
        self._before_fault: bytes | None = None

    def add(self, chunk: bytes) -> None:
        printed = self._tail + chunk
        fault = printed.rfind(_FAULT, max(len(self._tail) - len(_FAULT) + 1, 0))
        if fault >= 0:
            self._before_fault = printed[:fault]
        self._tail = printed[-_KEPT_BYTES:]

    def forget_fault(self) -> None:
        """The worker has answered, so any fault so far was that of a process that it started."""
        self._before_fault = None

    @property
    def tail(self) -> str:
        return self._tail.decode(errors="replace")

    @property
    def last_line(self) -> str:
        """The last line of the worker's own, which often names the cause of its end."""
        own = self._tail if self._before_fault is None else self._before_fault
        return own.decode(errors="replace").strip().rpartition("\n")[2][-_LINE_LIMIT:]

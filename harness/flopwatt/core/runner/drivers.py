"""Asks the cards' drivers through a worker, so that one which hangs or crashes costs no run."""

from collections.abc import Callable, Sequence

from flopwatt.backends.base import Device
from flopwatt.core.workers.messages import CheckUse, SurveyNvidia
from flopwatt.core.workers.worker import Worker, WorkerFailed, environment
from flopwatt.schema.accelerator import Accelerator, card_of
from flopwatt.schema.privacy import scrub
from flopwatt.schema.result import Status

# Without persistence mode, NVML takes a second or two to wake each card.
DRIVER_TIMEOUT_S = 30.0


def _start() -> Worker:
    return Worker(environment(1))


def survey_nvidia(timeout_s: float = DRIVER_TIMEOUT_S) -> list[Accelerator] | str:
    """NVML's cards, or why it does not work."""
    with _start() as worker:
        try:
            return worker.ask(SurveyNvidia(), list[Accelerator] | str, timeout_s)  # type: ignore[arg-type]
        except WorkerFailed as failure:
            hung = failure.status == Status.TIMEOUT
            return f"no answer within {timeout_s:g} s" if hung else scrub(failure.reason)


class Watch:
    """Tells whether a device is in use. Its worker opens no context, and so is not a user."""

    def __init__(self, cards: Sequence[Accelerator], start: Callable[[], Worker] = _start) -> None:
        self._cards = cards
        self._start = start
        self._worker: Worker | None = None

    def in_use(self, device: Device) -> bool:
        """False where that cannot be told. A driver that has failed once is not asked again."""
        card = card_of(self._cards, device.uuid, device.pci)
        if card is None or card.reason or card.driver not in ("nvidia", "amdgpu"):
            return False
        self._worker = self._worker or self._start()
        if self._worker.closed:
            return False
        try:
            question = CheckUse(card.vendor, device.uuid, card.pci)
            return self._worker.ask(question, bool, DRIVER_TIMEOUT_S)
        except WorkerFailed:
            return False

    def close(self) -> None:
        if self._worker is not None:
            self._worker.close()

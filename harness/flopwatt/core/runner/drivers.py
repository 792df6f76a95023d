"""Asks the cards' drivers through a worker, so that a driver that hangs cannot stop the run."""

from collections.abc import Callable, Sequence
from functools import partial

from msgspec import Struct

from flopwatt.backends.base import Device
from flopwatt.core.workers.worker import Worker, WorkerFailed, environment
from flopwatt.schema.accelerator import Accelerator, card_of
from flopwatt.schema.privacy import scrub
from flopwatt.schema.result import Status

# Without persistence mode, NVML takes a second or two to wake each card.
DRIVER_TIMEOUT_S = 30.0


class SurveyNvidia(Struct, frozen=True):
    def perform(self) -> list[Accelerator] | str:
        import pynvml

        from flopwatt.hardware.nvidia import survey

        return survey(pynvml)


class CheckUse(Struct, frozen=True):
    """Tell whether any process is using the card, or that MIG slice of it."""

    vendor: str
    uuid: str | None
    pci: str | None

    def perform(self) -> bool:
        from flopwatt.hardware.nvidia import Nvml
        from flopwatt.hardware.sysfs import sysfs_root
        from flopwatt.hardware.usage import amd_in_use, nvidia_in_use, stays_in_use

        if self.vendor == "AMD":
            return stays_in_use(partial(amd_in_use, sysfs_root(), self.pci or ""))
        import pynvml

        return stays_in_use(partial(nvidia_in_use, Nvml(pynvml), self.uuid, self.pci))


def _start() -> Worker:
    return Worker(environment(1))


def survey_nvidia(timeout_s: float = DRIVER_TIMEOUT_S) -> list[Accelerator] | str:
    """NVML's cards, or why it does not work."""
    with _start() as worker:
        try:
            return worker.ask(SurveyNvidia(), timeout_s)
        except WorkerFailed as failure:
            hung = failure.status == Status.TIMEOUT
            return f"no answer within {timeout_s:g} s" if hung else scrub(failure.reason)


class DeviceWatch:
    """Tells whether a device is in use. Its own worker opens no context, so it does not count."""

    def __init__(self, cards: Sequence[Accelerator], start: Callable[[], Worker] = _start) -> None:
        self._cards = cards
        self._start = start
        self._worker: Worker | None = None

    def in_use(self, device: Device) -> bool:
        """False if that cannot be found out. A driver that has failed once is not asked again."""
        if device.members:
            return any(map(self.in_use, device.members))
        card = card_of(self._cards, device.uuid, device.pci)
        if card is None or card.reason or card.driver not in ("nvidia", "amdgpu"):
            return False
        self._worker = self._worker or self._start()
        if self._worker.closed:
            return False
        try:
            task = CheckUse(card.vendor, device.uuid, card.pci)
            return self._worker.ask(task, DRIVER_TIMEOUT_S)
        except WorkerFailed:
            return False

    def close(self) -> None:
        if self._worker is not None:
            self._worker.close()

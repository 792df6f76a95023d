"""All that the tasks say to each other. A follower is told only which of its own items to run."""

from typing import Self

from msgspec import Raw, Struct

from flopwatt.core.measure.sustain import Lengths
from flopwatt.core.plan.records import Item
from flopwatt.core.ranks.member import Step
from flopwatt.schema.result import NODES, Identity


def shared(identity: Identity) -> Identity:
    """What is left of an identity for a task that knows only its own device and node."""
    case, kind, backend, slot, options = identity
    own = tuple(option for option in options if option[0] != NODES)
    return case, kind, backend, slot.partition(":")[0], own


class JointItem(Struct, frozen=True):
    """An item of several ranks, as far as every task's plan must agree on it."""

    identity: Identity
    fingerprint: str
    file_digest: str | None

    @classmethod
    def of(cls, item: Item) -> Self:
        return cls(shared(item.identity), item.case.fingerprint, item.case.file_digest)


class TaskDevice(Struct, frozen=True, kw_only=True):
    """The device that a task takes, among those of one backend and kind."""

    backend: str
    slot: str
    name: str | None
    uuid: str | None
    pci: str | None
    # What its power sensors need.
    lengths: Lengths | None = None

    @property
    def kind(self) -> str:
        return self.slot.partition(":")[0]


class Hello(Struct, frozen=True, tag=True):
    """A follower's first record. Every version of flopwatt must be able to read it."""

    node: str
    version: str


class PlanSummary(Struct, frozen=True, kw_only=True, tag=True):
    """A task's plan, as far as the leader needs it."""

    items: frozenset[JointItem]
    devices: tuple[TaskDevice, ...]
    hardware: str
    software: dict[str, str]
    # The CPUs that it may use.
    cpus: tuple[int, ...]


class Refusal(Struct, frozen=True, tag=True):
    """A `UserError`. From a follower, it comes in place of the summary."""

    cause: str
    remedy: str


class Reply(Struct, frozen=True, tag=True):
    number: int
    value: Raw


class MeasureIdle(Struct, frozen=True, tag=True):
    """Measure idle power. No task has a worker yet."""


class CheckInUse(Struct, frozen=True, tag=True):
    """Tell whether any process uses the device. No task has a worker on it."""

    kind: str


class Start(Struct, frozen=True, tag=True):
    """Start the worker of a rank."""

    identity: Identity
    # How many of the ranks have the same CPUs as this one, which counts too.
    sharing: int
    # The leader's, with which it also measures the one device that the ranks are held against.
    threads: int


class ReadPulse(Struct, frozen=True, tag=True):
    """Give the worker's `Pulse`."""

    wait_s: float


class Stop(Struct, frozen=True, tag=True):
    """End the worker."""


Order = MeasureIdle | CheckInUse | Start | Step | ReadPulse | Stop


class Call(Struct, frozen=True, tag=True):
    """It gets the `Reply` with the same number."""

    number: int
    order: Order


class RunEnd(Struct, frozen=True, kw_only=True, tag=True):
    """The leader's last record. It has saved any run, and told the user how that went."""

    failed: bool = False
    # No task planned a case of several ranks, so each is to measure for itself.
    independent: bool = False
    # For `flopwatt.run`, which returns or raises in every task what it does in the leader.
    run: str | None = None
    refusal: Refusal | None = None


FromFollower = Hello | PlanSummary | Refusal | Reply
FromLeader = Call | RunEnd

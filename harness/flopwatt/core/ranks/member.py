"""What a group asks of each rank, wherever it runs. The records can cross between nodes as JSON."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from msgspec import Struct

from flopwatt.backends.ranks import Peers
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.runner.measure_round import MeasureRound
from flopwatt.schema.result import Identity, Rank


class Join(Struct, frozen=True, tag=True):
    """Load the item's runtime and meet the other ranks. It is the first step, and comes once."""

    identity: Identity
    peers: Peers


class Verify(Struct, frozen=True, tag=True):
    """Prepare the item, check its first call, and hold it."""

    identity: Identity
    key: int


class Measure(Struct, frozen=True, tag=True):
    """Time the held call. A member that meters its own device puts the energy in its round."""

    task: MeasureRound


Step = Join | Verify | Measure


class State(StrEnum):
    RESPONDING = "responding"
    # Native code keeps the interpreter's lock, or the rank's node cannot be reached.
    SILENT = "silent"
    # By a signal or a debugger.
    STOPPED = "stopped"
    ENDED = "ended"


class Pulse(Struct, frozen=True):
    """What can be learnt of a rank in the middle of a step."""

    state: State
    # Grows with each exchange that it begins. None where that cannot be told.
    progress: int | None = None
    # On its own node.
    pid: int | None = None


class RankProcess(Protocol):
    """`pulse` and `close` are called from other threads during a step."""

    def perform(self, step: Step) -> Outcome:
        """Waits with no time-out, and raises nothing. A failure leaves the process as it is."""

    def pulse(self, wait_s: float) -> Pulse:
        """Returns within about `wait_s`. With none, only `ENDED`, `STOPPED` and the id count."""

    def close(self) -> None:
        """End the process, and return once it has gone. A step that is under way then fails."""


class Member(RankProcess, Protocol):
    """One rank of a group."""

    @property
    def rank(self) -> Rank:
        """Its node and device."""


@dataclass(frozen=True, kw_only=True)
class Gathering:
    """The members of one group, in their order, and where they are to meet."""

    members: Sequence[Member]
    # As in `Peers`.
    address: str
    across_nodes: bool = False
    # Called once the members have been closed.
    clean_up: Callable[[], None] = lambda: None

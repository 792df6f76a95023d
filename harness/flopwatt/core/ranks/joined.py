"""The worker's side of a rank: joining the others, and saying how far it has come."""

import os
from dataclasses import dataclass, replace

from msgspec import Struct

from flopwatt.backends.base import Prepared, Unsupported
from flopwatt.backends.ranks import Group, GroupBackend
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan.records import Item
from flopwatt.core.runner.held import LoadRuntime
from flopwatt.schema.result import Status

# What torchrun tells its processes. Only `Peers` may say where a rank stands.
_LAUNCHER_NAMES = """
    RANK WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE GROUP_RANK GROUP_WORLD_SIZE ROLE_RANK
    ROLE_WORLD_SIZE MASTER_ADDR MASTER_PORT TORCHELASTIC_USE_AGENT_STORE
"""


@dataclass
class _Standing:
    joining: bool = False
    group: Group | None = None


_OWN = _Standing()


class JoinRanks(Struct, frozen=True):
    """Load the runtime of an item that has `peers`, and meet them."""

    item: Item

    def perform(self) -> Outcome:
        from flopwatt.core.runner.setup import backend_of

        assert self.item.peers is not None
        for name in _LAUNCHER_NAMES.split():
            os.environ.pop(name, None)
        LoadRuntime(self.item).perform()
        backend = backend_of(self.item)
        if not isinstance(backend, GroupBackend):
            raise Unsupported(f"{self.item.target.backend} cannot run a process for each rank")
        _OWN.joining = True
        _OWN.group = backend.join(self.item.target.device, self.item.peers)
        # A library may connect only at its first exchange, which is no part of any case.
        _OWN.group.largest(0.0)
        return Outcome(status=Status.OK)


class TellProgress(Struct, frozen=True):
    """As `Pulse.progress`. It is performed beside a task that may hang."""

    def perform(self) -> int | None:
        if _OWN.group is None:
            return int(_OWN.joining)
        return None if _OWN.group.begun is None else 2 + _OWN.group.begun()


def together(call: Prepared) -> Prepared:
    """The call as every rank makes it. Each might judge differently whether a pipeline helps."""
    assert _OWN.group is not None
    return replace(call, largest=_OWN.group.largest, pipeline=None)

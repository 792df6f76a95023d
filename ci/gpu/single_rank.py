"""Makes this process the only rank of a group, for checks that prepare cases themselves."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from flopwatt.backends.ranks import Peers
from flopwatt.core.plan.records import Item
from flopwatt.core.ranks.joined import JoinRanks

_joined: list[object] = []


@cache
def _folder() -> TemporaryDirectory:
    return TemporaryDirectory(prefix="flopwatt-rank-")


def as_only_rank(item: Item) -> Item:
    """The item as a rank's worker gets it. The first call joins the group."""
    (device,) = item.target.device.members or [item.target.device]
    peers = Peers(rank=0, count=1, address=str(Path(_folder().name, "meeting")), timeout_s=60)
    target = replace(item.target, device=device)
    item = replace(item, case=replace(item.case, ranks=1), target=target, peers=peers)
    if not _joined:
        _joined.append(JoinRanks(item).perform())
    return item

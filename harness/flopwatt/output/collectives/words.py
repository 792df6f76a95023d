"""Words that every view of work on several ranks shares."""

from collections.abc import Mapping

from flopwatt.analysis.collectives.slow_ranks import slow_rank
from flopwatt.output import units
from flopwatt.output.labels import target_label
from flopwatt.output.standings import times
from flopwatt.schema.collectives import SlowRank
from flopwatt.schema.result import NO_LINK, Result, without_nodes

_SIZES = (units.Unit(1, "B"), *units.MEMORY)


def size_text(size: float) -> str:
    """Such as `8 B`, `256 MiB` or `1.50 KiB`."""
    unit = next((unit for unit in reversed(_SIZES) if size >= 0.9995 * unit.size), _SIZES[0])
    whole = size % unit.size == 0 or unit.size == 1
    return f"{size / unit.size:.0f} {unit.name}" if whole else unit.show(size)


def rate_text(bytes_per_s: float | None) -> str:
    return units.quantity(bytes_per_s, units.BYTE_RATE) if bytes_per_s else ""


def time_text(seconds: float | None) -> str:
    return units.quantity(seconds, units.SECONDS) if seconds else ""


def ranks_text(ranks: int, nodes: int) -> str:
    return units.count(ranks, "rank") + (f" on {nodes:,} nodes" if nodes > 1 else "")


def group_text(target: str, options: Mapping[str, str], ranks: int, nodes: int) -> str:
    """Such as `torch:cuda:0-7, 16 ranks on 2 nodes`."""
    return f"{target_label(target, without_nodes(options))}, {ranks_text(ranks, nodes)}"


def link_notes(library: str | None, link: str | None) -> list[str]:
    """Such as `NCCL 2.27.5 over NVLink`. That there is no link is a caveat, and is said as one."""
    over = "" if link == NO_LINK else f"over {link or 'an unknown link'}"
    return [" ".join(filter(None, (library, over)))] if library or (link and over) else []


def link_notes_of(result: Result) -> list[str]:
    return link_notes(result.ran.library, result.ran.link) if result.ran else []


def rank_name(slow: SlowRank) -> str:
    return f"rank {slow.rank} ({slow.device}{f' of {slow.node}' if slow.node else ''})"


def slow_rank_notes(result: Result) -> list[str]:
    slow = slow_rank(result)
    return [f"{rank_name(slow)} is {times(slow.ratio)} slower"] if slow else []

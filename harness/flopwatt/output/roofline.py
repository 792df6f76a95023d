"""Describes how close a result comes to its device's compute or memory limit (its roof)."""

from collections import Counter
from collections.abc import Sequence

from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.roofline import COLLECTIVE, OFF_DEVICE, ONLY_ITSELF
from flopwatt.output.legend import Legend
from flopwatt.output.units import BYTE_RATE, FLOP_RATE, for_precision, quantity
from flopwatt.schema.result import Result
from flopwatt.schema.roofline import COMPUTE, RATED, Roof, Roofline

IN_CACHE = "in cache"
_SETS = "sets"


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "<1%"


def roof_share(line: Roofline) -> str:
    share = "sets the" if line.sets_roof else f"{percent(line.share)} of"
    cached = f", {IN_CACHE}" if _cache_matters(line) else ""
    return f"{line.bound}-bound: {share} {line.basis} roof{cached}"


def compute_label(roof: Roof, precision: str) -> str:
    return f"{quantity(roof.per_s, for_precision(FLOP_RATE, precision))} {roof.basis}"


def memory_label(roof: Roof) -> str:
    return f"{quantity(roof.per_s, BYTE_RATE)} {roof.basis}"


def share_cell(result: Result) -> str:
    if (line := result.roofline) is None:
        return ""
    return _SETS if line.sets_roof else percent(line.share)


def bound_notes(result: Result) -> list[str]:
    if (line := result.roofline) is None:
        return []
    rated = [f"{RATED} roof"] if line.basis == RATED else []
    return [f"{line.bound}-bound", *rated, *([IN_CACHE] if _cache_matters(line) else [])]


def _cache_matters(line: Roofline) -> bool:
    return line.in_cache and line.bound != COMPUTE


def roofline_legend(results: Sequence[Result]) -> Legend:
    """Each device's roofs, and the most common reason why a result has none."""
    placed = [(result.device, result.roofline) for result in results if result.roofline]
    lines = []
    if any(result.is_bench and result.roofline for result in results):
        lines.append(
            "roof: throughput as a share of the device's compute or memory limit. The limit is "
            f"measured in this run, unless marked {RATED}. {_SETS}: this result is that limit."
        )
    for device, found in grouped(placed, lambda pair: pair[0]).items():
        roofs = [f"memory {memory_label(line.memory)}" for _, line in found]
        roofs += [
            f"{x.precision} {compute_label(x.compute, x.precision)}" for _, x in found if x.compute
        ]
        lines.append(f"Roofs of {device}: {', '.join(dict.fromkeys(roofs))}.")
    if any(_cache_matters(line) for _, line in placed):
        lines.append(f"{IN_CACHE}: warm data fits the cache, so it may beat the memory roof.")
    if any(result.roofline and result.work.sparsity for result in results):
        lines.append(
            "2:4: FLOPs count the pruned weights too, and the compute roof is the dense one, "
            "so its share may reach 200%."
        )
    reasons = Counter(r.roofline_reason for r in results if r.roofline_reason)
    del reasons[OFF_DEVICE], reasons[COLLECTIVE]
    if placed:
        # It gave the others their roof, as `copy` does in `quick`.
        del reasons[ONLY_ITSELF]
    title = "Unplaced" if placed else "No roofline"
    return Legend(terms=lines, remarks=[f"{title}: {why}." for why, _ in reasons.most_common(1)])

"""Skips cases that would take too long. Nothing is measured, so --resume skips the same ones."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

from msgspec.structs import replace

from flopwatt.backends.base import Device
from flopwatt.core.plan.estimate import call_seconds, item_seconds, setup_seconds
from flopwatt.core.plan.records import Case, Item
from flopwatt.core.plan.values import show
from flopwatt.schema.run import Machine

# A round makes about ten calls, and every backend has several rounds.
MAX_CALL_S = 2.0
# For an item with a demand of its own. Its calls are long by nature, and -p is how it is named.
MAX_ROUND_S, _ROUND_CALLS = 120, 10
# A tuning table has hundreds of shapes, which take hours even where each is quick enough.
MAX_LIST_S = 30 * 60

# Any one of these instruction sets multiplies in that precision.
_INSTRUCTIONS = {
    "bf16": {"avx512_bf16", "amx_bf16", "bf16"},
    "fp16": {"avx512_fp16", "amx_fp16", "asimdhp"},
    "fp8": set[str](),
}


def skip_slow(
    items: Sequence[Item], machine: Machine, *, by_hand: bool, forced: bool = False
) -> list[Item]:
    """`by_hand` says that the user gave parameters with -p, and `forced` that nothing is slow."""
    judged = []
    for item in items:
        item = replace(item, widened=is_widened(item.case.precision, item.target.device, machine))
        if item.skip is None and not forced:
            item = replace(item, skip=_too_slow(item, by_hand))
        judged.append(item)
    return judged


def is_widened(precision: str, device: Device, machine: Machine) -> bool:
    """Whether it is a CPU that must emulate that precision."""
    needed = _INSTRUCTIONS.get(precision) if device.kind == "cpu" else None
    return needed is not None and needed.isdisjoint(machine.instruction_sets)


def shorten_list(items: Sequence[Item], rounds: int) -> tuple[list[Item], list[str]]:
    """A shape list's items, and notes. CPUs and integrated devices keep the quickest shapes."""
    seconds: dict[str, float] = defaultdict(float)
    for item in filter(_is_limited, items):
        seconds[item.case.id] += rounds * item_seconds(item, item.threads)
    quickest = sorted(seconds, key=seconds.__getitem__)
    totals = accumulate(seconds[case] for case in quickest)
    over = {case for case, total in zip(quickest, totals, strict=True) if total > MAX_LIST_S}
    if not over:
        return list(items), []
    limit, whole = f"{MAX_LIST_S // 60} min", f"{sum(seconds.values()) / 60:,.0f} min"
    reason = f"too slow here: quicker shapes of the list fill its {limit}; force it with --slow"
    slots = dict.fromkeys(item.target.device.slot for item in filter(_is_limited, items))
    note = (
        f"{len(over):,} of the list's slower shapes are skipped on {', '.join(slots)}, to end in "
        f"about {limit} and not {whole}. Add --slow to run them, or choose a --backend."
    )
    kept = [replace(i, skip=reason) if _is_limited(i) and i.case.id in over else i for i in items]
    return kept, [note]


def _is_limited(item: Item) -> bool:
    device = item.target.device
    return item.skip is None and (device.kind == "cpu" or not device.memory_bytes)


def _too_slow(item: Item, by_hand: bool) -> str | None:
    threads = item.threads
    if item.demand is None:
        slow = call_seconds(item, threads) > MAX_CALL_S and not _insisted(item.case, by_hand)
        return _reason(item) if slow else None
    seconds = setup_seconds(item, threads) + _ROUND_CALLS * call_seconds(item, threads)
    if seconds <= MAX_ROUND_S or not _is_limited(item):
        return None
    return (
        f"too slow here: a round could take {seconds:,.0f} s{_why(item)}, and the limit is "
        f"{MAX_ROUND_S} s; force it with --slow, and raise --timeout"
    )


def _why(item: Item) -> str:
    return f" on a CPU with no {item.case.precision} instructions" if item.widened else ""


def _insisted(case: Case, by_hand: bool) -> bool:
    """Never too slow: what is not a graph, a user's file, and a workload named with -p."""
    named = all(use.place is None for use in case.uses)
    return not case.ops or case.file is not None or (named and by_hand)


def _reason(item: Item) -> str:
    case = item.case
    why = _why(item)
    flags = "".join(f" -p {name}={show(value)}" for name, value in case.params.items())
    cold = " --cache cold" if "cache" in item.options else ""
    swept = f" --threads {item.threads}" if item.swept else ""
    return (
        f"too slow here: a call could take {call_seconds(item, item.threads):,.1f} s{why}, and the "
        f"limit is {MAX_CALL_S:g} s; force it with "
        f"`flopwatt run {case.workload}{flags} --precision {case.precision}{cold}{swept}`"
    )

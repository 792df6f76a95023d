"""`send_recv` on every pair of a node's devices: which pair, or which device, is slow."""

from collections.abc import Iterable, Sequence
from statistics import median
from typing import NamedTuple

from msgspec.structs import replace

from flopwatt.analysis.collectives.sweeps import SMALL_BYTES, Labels, bus_rate, size_of
from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.series import latency_of, throughput_of
from flopwatt.schema.collectives import Pair, PairMatrix, SlowDevice
from flopwatt.schema.result import Result

# A pair is slow if it takes this many times the usual time of those on its kind of link.
SLOW_RATIO = 1.1
# Among fewer devices, one with a link of its own is just the one that a bridge leaves out.
_DEVICES_FOR_ODD_LINK = 4


class _Cost(NamedTuple):
    """A pair's seconds a call."""

    devices: tuple[str, str]
    link: str | None
    seconds: float
    # The least that its interval allows. Null with one round.
    least: float | None

    def is_slower(self, usual: float) -> bool:
        return self.seconds >= SLOW_RATIO * usual and (self.least or self.seconds) > usual


def matrices(results: Iterable[Result]) -> list[list[Result]]:
    """The results of each case that ran on several pairs of one node."""
    found = grouped(
        filter(_is_pair, results), lambda r: (r.case, r.backend, r.identity[-1], r.device_kind)
    )
    return [own for own in found.values() if len(own) > 1 and any(r.ok or r.failed for r in own)]


def pair_matrix(results: Sequence[Result], labels: Labels) -> PairMatrix:
    first = results[0]
    by_latency = size_of(first) <= SMALL_BYTES or not all(bus_rate(r) for r in results if r.ok)
    costs = [cost for r in results if r.ok for cost in _cost(r, by_latency)]
    # Slots differ only in their numbers, so this puts 10 after 9.
    devices = sorted({d for r in results for d in _devices(r)}, key=lambda d: (len(d), d))
    slow_devices = [slow for d in devices if (slow := _slow_device(d, costs, len(devices)))]
    named = {slow.device for slow in slow_devices}
    by_devices = {cost.devices: cost for cost in costs}
    healthy = [cost for cost in costs if named.isdisjoint(cost.devices)]

    def pair(result: Result) -> Pair:
        found = Pair(devices=_devices(result), status=result.status, link=_link(result))
        if not (cost := by_devices.get(found.devices)):
            return found
        usual = _usual(other for other in healthy if other is not cost).get(cost.link)
        return replace(
            found,
            latency_s=result.latency_s.median if result.latency_s else None,
            bus_bytes_per_s=bus_rate(result),
            ratio=cost.seconds / usual if usual else None,
            slow=not named.isdisjoint(cost.devices) or bool(usual and cost.is_slower(usual)),
        )

    pairs = {_devices(result): pair(result) for result in results}
    working = {d for result in results if not result.failed for d in _devices(result)}
    return PairMatrix(
        case=first.case,
        precision=first.precision,
        backend=first.backend,
        options=first.options,
        bytes=size_of(first),
        by_latency=by_latency,
        devices=tuple(devices),
        pairs=tuple(pairs.values()),
        slowest=pairs[max(costs, key=lambda cost: cost.seconds).devices] if costs else None,
        slow_devices=tuple(slow_devices),
        failed_devices=tuple(d for d in devices if costs and d not in working),
        sure=bool(costs) and all(cost.least for cost in costs),
        caveats=tuple(dict.fromkeys(label for r in results if r.ok for label in labels(r))),
    )


def _is_pair(result: Result) -> bool:
    slots = {rank.device for rank in result.ranks}
    two = len(result.ranks) == len(slots) == 2 and result.nodes == 1
    return two and result.is_collective and result.is_bench and result.workload == "send_recv"


def _devices(result: Result) -> tuple[str, str]:
    return result.ranks[0].device, result.ranks[1].device


def _link(result: Result) -> str | None:
    return result.ran.link if result.ran else None


def _cost(result: Result, by_latency: bool) -> Iterable[_Cost]:
    where = _devices(result), _link(result)
    if by_latency:
        return (_Cost(*where, each.stated, each.low) for each in latency_of(result))
    rates = throughput_of(result)
    return (_Cost(*where, 1 / each.stated, each.high and 1 / each.high) for each in rates)


def _usual(costs: Iterable[_Cost]) -> dict[str | None, float]:
    """The median of each kind of link."""
    kinds = grouped(costs, lambda cost: cost.link)
    return {link: median(cost.seconds for cost in own) for link, own in kinds.items()}


def _slow_device(device: str, costs: Sequence[_Cost], devices: int) -> SlowDevice | None:
    """A link that only it has, such as a narrower one, is held against the others' slowest kind."""
    own = [cost for cost in costs if device in cost.devices]
    usual = _usual(cost for cost in costs if device not in cost.devices)
    odd = dict.fromkeys(cost.link for cost in own if cost.link not in usual)
    if len(own) < 2 or not usual or (odd and devices < _DEVICES_FOR_ODD_LINK):
        return None
    against = [(cost, usual.get(cost.link, max(usual.values()))) for cost in own]
    if not all(cost.is_slower(seconds) for cost, seconds in against):
        return None
    ratio = median(cost.seconds / seconds for cost, seconds in against)
    return SlowDevice(device=device, ratio=ratio, own_links=tuple(filter(None, odd)))

"""The batching policies that a variant can run with, each with its service times and load test."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median

from flopwatt.analysis.queueing import Policy
from flopwatt.analysis.queueing.curve import Correction, LatencyCurve
from flopwatt.features.advise.records import ESTIMATED, INCLUDED, NONE_NEEDED, NOT_INCLUDED, Need
from flopwatt.features.advise.targets import (
    AdviceTarget,
    TypicalLoadTest,
    TypicalResult,
    Variant,
    on_host,
    wait_of,
)
from flopwatt.features.advise.work import batch_allowed
from flopwatt.schema.result import Round


@dataclass(frozen=True)
class Timing:
    """How long batches of one size took."""

    typical: TypicalResult
    seconds: tuple[float, ...]
    # Whether `seconds` are single calls and not medians.
    has_tail: bool
    # `included`, `estimated` or `not included`.
    transfers: str
    origin: str


@dataclass(frozen=True)
class Configuration:
    variant: Variant
    policy: Policy
    timings: dict[int, Timing]
    # The load test of exactly this configuration.
    measured: TypicalLoadTest | None
    curve: LatencyCurve

    @property
    def typical(self) -> TypicalResult:
        return self.measured or self.timings[max(self.timings)].typical

    def transfers(self, measured: bool) -> str:
        if on_host(self.typical.entry.result):
            return NONE_NEEDED
        if measured and self.measured:
            return _transfers_word(self.measured.load.transfers)
        found = {timing.transfers for timing in self.timings.values()}
        return next((worst for worst in (NOT_INCLUDED, ESTIMATED) if worst in found), INCLUDED)


def transfer_seconds(target: AdviceTarget) -> float | None:
    """The transfer time of an inference: how much longer it took in a load test than in `run`.

    It is added to times that have no transfers. Otherwise they would look better than load-tested
    ones.
    """
    found = []
    for variant in target.variants:
        plain = {size: _of_bench(typical) for size, typical in variant.bench.items()}
        for typical in variant.loads:
            whole = _of_load(typical) if typical.load.transfers else {}
            both = [n for n in whole if n in plain and plain[n].transfers == NOT_INCLUDED]
            if both and not on_host(typical.entry.result):
                # Use the largest batch, where a transfer's fixed cost adds least to each inference.
                size = max(both)
                found.append((fmean(whole[size].seconds) - fmean(plain[size].seconds)) / size)
    return max(0.0, *found) if found else None


def configurations(variant: Variant, need: Need, transfer_s: float | None) -> list[Configuration]:
    """The variant's configurations, the load-tested ones first."""
    timings = {n: _with_transfers(_of_bench(p), n, transfer_s) for n, p in variant.bench.items()}
    under_load = [pair for typical in variant.loads for pair in _of_load(typical).items()]
    timings |= dict(sorted(under_load, key=lambda pair: len(pair[1].seconds)))
    tested = [p for p in variant.loads if p.load.arrivals == need.arrivals and p.load.points]
    found = [_measured(variant, typical, timings) for typical in tested]
    without_wait = [each for each in found if not each.policy.holds_back]
    # A light load's tail exceeds its service times whatever the batch limit, so apply the same
    # correction to untested limits.
    correction = max((each.curve.correction for each in without_wait), default=Correction(1.0, 1.0))
    sizes = [size for size in sorted(timings) if batch_allowed(need, size)]
    for size in sizes:
        # A batch that alone takes longer than the limit cannot help to meet it.
        too_slow = size > sizes[0] and min(timings[size].seconds) > need.limit_s
        if not too_slow and all(each.policy.max_batch != size for each in without_wait):
            used = {each: timings[each] for each in sizes if each <= size}
            policy = Policy(need.arrivals, size)
            curve = LatencyCurve(
                _seconds(used), policy, fallback=correction, instances=variant.instances
            )
            found.append(Configuration(variant, policy, used, None, curve))
    return found


def _measured(
    variant: Variant, typical: TypicalLoadTest, known: dict[int, Timing]
) -> Configuration:
    load, own = typical.load, _of_load(typical)
    policy = Policy(load.arrivals, load.max_batch, wait_of(load))
    # A light load never fills its larger batches, so take their times from other results.
    used = own | {
        size: timing
        for size, timing in known.items()
        if max(own, default=0) < size <= load.max_batch
    }
    curve = LatencyCurve(_seconds(used), policy, load, instances=variant.instances)
    return Configuration(variant, policy, used, typical, curve)


def _seconds(timings: dict[int, Timing]) -> dict[int, tuple[float, ...]]:
    return {size: timing.seconds for size, timing in timings.items()}


def _of_bench(typical: TypicalResult) -> Timing:
    result = typical.entry.result
    assert result.latency_s
    copies, rounds = _transfers_word(bool(result.ran and result.ran.copies)), len(result.rounds)
    # Use the calls of all rounds, to include the spread between processes.
    rested_s = _after_rests(result.rounds)
    samples = tuple(s + rested_s for each in result.rounds for s in each.samples_s if s > 0)
    if samples:
        origin = f"{len(samples):,} calls in {rounds} round{'s' * (rounds != 1)}"
        if rested_s:
            origin += f", with the {rested_s * 1e3:.2g} ms that rests added to a call"
        return Timing(typical, samples, True, copies, origin)
    medians = tuple(each.median_s for each in result.rounds if each.median_s > 0)
    return Timing(typical, medians or (result.latency_s.median,), False, copies, "the median alone")


def _transfers_word(included: bool) -> str:
    return INCLUDED if included else NOT_INCLUDED


def _with_transfers(timing: Timing, size: int, transfer_s: float | None) -> Timing:
    if transfer_s is None or timing.transfers == INCLUDED:
        return timing
    added_s = size * transfer_s
    return replace(
        timing,
        seconds=tuple(each + added_s for each in timing.seconds),
        transfers=ESTIMATED,
        origin=f"{timing.origin}, plus {added_s * 1e3:.3g} ms of transfers as in a load test",
    )


def _after_rests(rounds: Sequence[Round]) -> float:
    """How much longer a call takes at half load than when calls run back to back."""
    added = [r.paced_s - fmean(r.samples_s) for r in rounds if r.paced_s and r.samples_s]
    return max(0.0, median(added)) if added else 0.0


def _of_load(typical: TypicalLoadTest) -> dict[int, Timing]:
    return {
        each.batch: Timing(
            typical,
            each.samples_s or (each.mean_s,),
            bool(each.samples_s),
            _transfers_word(typical.load.transfers),
            f"{len(each.samples_s):,} calls under load" if each.samples_s else "the mean alone",
        )
        for each in typical.load.service
        if each.batch > 0 and each.mean_s > 0 and max(each.samples_s, default=1) > 0
    }

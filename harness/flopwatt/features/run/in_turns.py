"""One round of rivals on the CPU. Only one of their workers is ever awake."""

import statistics
from collections.abc import Sequence

from msgspec.structs import replace

from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.surroundings import watch_surroundings
from flopwatt.core.measure.timing import NANO
from flopwatt.core.power.metering import Metering
from flopwatt.core.runner.machine import available_memory
from flopwatt.core.runner.turns import TurnTaker, running, time_slices
from flopwatt.features.run import apart
from flopwatt.features.run.tasks import BeginTurns, FinishTurns
from flopwatt.schema.result import Status

# Calls so long that each fills a turn still get four.
_FEWEST_BLOCKS = 2


def prepare_each(takers: Sequence[TurnTaker]) -> str | None:
    """One at a time, since preparing is timed. Stops, and says why, if they cannot take turns."""
    if not all(taker.worker.freeze() for taker in running(takers)):
        return apart.NO_FREEZING
    waiting, largest = running(takers), 0
    while waiting:
        taker, before = waiting.pop(0), available_memory()
        taker.since_s = taker.worker.waited_s
        with taker.turn():
            taker.ask(taker.worker.preparation(taker.item))
        # No estimate covers the user's own code, so the next may take as much as any has.
        largest = max(largest, before - (after := available_memory()))
        if waiting and not apart.fits(largest, after):
            return apart.SHORT_OF_MEMORY
    return None


def clashing(takers: Sequence[TurnTaker]) -> list[TurnTaker]:
    """Those whose own set-up may have failed on a port or a lock that a prepared rival holds."""
    return [
        taker
        for place, taker in enumerate(takers)
        if taker.item.case.own_code
        and taker.outcome is not None
        and taker.outcome.status in (Status.ERROR, Status.TIMEOUT)
        and running(takers[:place])
    ]


def measure_in_turns(takers: Sequence[TurnTaker], metering: Metering, group: int) -> None:
    """Give each prepared taker its outcome. The rounds that took turns get the number `group`."""
    if not (prepared := running(takers)):
        return
    # Every target on the CPU has the same sensors.
    coverage = metering.begin(prepared[0].item.target)
    cores = None if coverage.counts_host else max(taker.item.threads for taker in prepared)
    look_back = watch_surroundings(cores, in_worker=False)
    brief = [t for t in prepared if (t.ask(BeginTurns()) or 0.0) <= apart.LONGEST_CALL_S]
    if len(running(brief)) > 1:
        time_slices(brief, blocks=_FEWEST_BLOCKS)
    rivalled = len(running(brief)) > 1
    for taker in running(prepared):
        in_turns = rivalled and taker in brief
        outcome = taker.ask(FinishTurns(coverage.lengths, in_turns), coverage.seconds)
        if outcome is None:
            continue
        outcome = metering.finish(taker.item.target, outcome)
        if in_turns:
            outcome = _of_group(outcome, group, taker.slices)
        elif taker not in brief:
            outcome = measured_apart(outcome, apart.LONG_CALL)
        taker.outcome = outcome
    cautions = look_back()
    for taker in prepared:
        if taker.outcome and taker.outcome.round:
            taker.outcome = replace(taker.outcome, warnings=(*taker.outcome.warnings, *cautions))


def measured_apart(outcome: Outcome, reason: str) -> Outcome:
    """`outcome` with the reason, unless it took turns or already has one."""
    measured = outcome.round
    if measured is None or measured.group is not None or measured.apart_reason:
        return outcome
    return replace(outcome, round=replace(measured, apart_reason=reason))


def _of_group(outcome: Outcome, group: int, slices: Sequence[float]) -> Outcome:
    assert outcome.round is not None
    # A coarse clock may read zero.
    turns_s = statistics.geometric_mean(max(median_s, NANO) for median_s in slices)
    return replace(outcome, round=replace(outcome.round, group=group, turns_s=turns_s))

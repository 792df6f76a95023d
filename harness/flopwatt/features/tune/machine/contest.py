"""Times prepared settings in turns. All the instances of one run at the same time."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from itertools import chain

from msgspec.structs import replace

from flopwatt.core.measure.outcome import Outcome, after_running
from flopwatt.core.measure.sustain import RAMP_S, WINDOW_S, Lengths, Window
from flopwatt.core.measure.timing import NANO, Samples, turns_seconds
from flopwatt.core.measure.trial import round_of
from flopwatt.core.plan.records import Item
from flopwatt.core.power.metering import Metering
from flopwatt.core.runner.case_worker import CaseFailed
from flopwatt.core.runner.turns import turn_order
from flopwatt.features.tune.machine.cores import Pin
from flopwatt.features.tune.machine.instance_tasks import KeepFull, NameMethod, Recheck, TakeTurn
from flopwatt.features.tune.machine.overlap import Turns, common_window
from flopwatt.features.tune.machine.pool import Instance, ask_all, awake
from flopwatt.schema.cautions import Caution
from flopwatt.schema.power import Energy
from flopwatt.schema.result import Status
from flopwatt.schema.tune import Setting
from flopwatt.sensors.poller import now

# Long beside the milliseconds by which instances begin apart, and short beside a machine's drift.
TURN_S = 0.05
# How long each finalist is timed in a round, if they are few.
FINAL_S = 0.5
# Allows for instances that begin late, so that their common window is still long enough.
_LATE_S = 0.1
# How often instances may miss each other before that is the setting's failure.
_TRIES = 3
_NEVER_TOGETHER = Outcome(
    status=Status.ERROR,
    reason="its instances never ran at the same time; stop other work on this machine",
)
_NOT_METERED = "power was not read in this trial, to save the time that its sensor needs"


@dataclass(eq=False)
class Entrant:
    """One setting in one trial."""

    setting: Setting
    item: Item
    instances: list[Instance]
    # The ramp and window for which it is kept full, if its turns alone do not give all figures.
    lengths: Lengths | None
    has_sensor: bool
    metered: bool
    # Whether other calls or workers took memory meanwhile.
    crowded: bool = False
    # Its preparation was cut short, or never begun.
    too_slow: bool = False
    # About how long a call takes.
    call_s: float = 0.0
    # None until it has failed or finished.
    outcome: Outcome | None = None
    # The seconds of single calls on its slowest instance.
    service_s: tuple[float, ...] = ()
    turns: Turns = field(init=False)

    @property
    def ready(self) -> bool:
        """Whether it can be timed."""
        return self.outcome is None and all(each.ready for each in self.instances)

    def take(self, step: "Callable[[Entrant], None]") -> None:
        """Do that in a turn of its own. A failure sets `outcome`."""
        try:
            with awake(self.instances):
                step(self)
        except CaseFailed as failure:
            self.outcome = after_running(failure.outcome)


def lengths_of(item: Item, sensor: Lengths | None) -> Lengths | None:
    """Single calls keep a CPU full. Calls to an accelerator are queued, as in `flopwatt run`."""
    if item.target.device.slot == "cpu":
        return sensor
    sensor = sensor or Lengths(0.0, 0.0)
    return Lengths(max(RAMP_S, sensor.ramp_s), max(WINDOW_S, sensor.window_s))


def finishing_seconds(call_s: float, lengths: Lengths | None) -> float:
    """What follows a setting's turns."""
    return call_s + (_full_seconds(lengths) + call_s if lengths else 0.0) + TURN_S


def contest_seconds(calls_s: Sequence[float], *, final: bool) -> float:
    """How long the turns of settings with these calls take. They end with a whole block."""
    block_s = sum(2 * (TURN_S + call_s) for call_s in calls_s)
    return max(block_s, turns_seconds(len(calls_s), _wanted_s(len(calls_s), final)) + block_s / 2)


def contest(
    entrants: Sequence[Entrant], metering: Metering, until_s: float, *, final: bool
) -> None:
    """Give each its outcome. Stops early if one's failure has taken another's worker with it."""
    for entrant in entrants:
        entrant.turns = Turns([[] for _ in entrant.instances])
    last_turn_s = until_s - sum(
        finishing_seconds(each.call_s, each.lengths) + TURN_S + each.call_s for each in entrants
    )
    for entrant in turn_order(entrants, _wanted_s(len(entrants), final)):
        running = [each for each in entrants if each.outcome is None]
        if not running or not all(each.ready for each in running):
            return
        if time.monotonic() > last_turn_s and all(each.turns.count for each in running):
            break
        if entrant.outcome is None:
            entrant.take(_take_turn)
    for entrant in entrants:
        if entrant.ready:
            entrant.take(partial(_finish, metering))


def _wanted_s(entrants: int, final: bool) -> float:
    return FINAL_S * entrants if final else 0.0


def _full_seconds(lengths: Lengths) -> float:
    return lengths.ramp_s + lengths.window_s + _LATE_S


def _take_turn(entrant: Entrant) -> None:
    expected_s = TURN_S + 2 * entrant.call_s
    entrant.turns.add(
        ask_all(entrant.instances, lambda each: TakeTurn(each.key, TURN_S), expected_s)
    )


def _finish(metering: Metering, entrant: Entrant) -> None:
    instances, turns = entrant.instances, entrant.turns
    for _ in range(_TRIES):
        if not turns.count:
            _take_turn(entrant)
    if not turns.count:
        raise CaseFailed(_NEVER_TOGETHER)
    entrant.service_s = round_of(_samples(max(turns.times, key=statistics.fmean))).samples_s
    measured = replace(
        round_of(_samples([*chain(*turns.times)])),
        started=datetime.now(UTC),
        calls_per_s=turns.calls / turns.seconds,
    )
    if entrant.metered:
        metering.begin(entrant.item.target)
    elif entrant.has_sensor:
        measured = replace(measured, energy=Energy(reason=_NOT_METERED))
    window = entrant.lengths and _keep_full(entrant, entrant.lengths)
    if window and entrant.item.target.device.slot != "cpu":
        (method,) = ask_all(instances[:1], lambda each: NameMethod(each.key))
        measured = replace(measured, calls_per_s=window.calls_per_s, throughput_method=method)
    checks = ask_all(instances, lambda each: Recheck(each.key))
    worst = max(checks, key=lambda check: check.relative_error or 0.0)
    warnings = (*(w for check in checks for w in check.warnings), *_cautions(entrant))
    outcome = replace(worst, round=measured, window=window, warnings=warnings)
    # With no window, this gives only the reason why there is no energy.
    outcome = outcome if entrant.metered else replace(outcome, window=None)
    entrant.outcome = metering.finish(entrant.item.target, outcome)
    # Polling would take time from the next turns.
    metering.watch([])


def _samples(seconds: Sequence[float]) -> Samples:
    return Samples([round(each / NANO) for each in seconds], max(sum(seconds), NANO))


def _keep_full(entrant: Entrant, lengths: Lengths) -> Window:
    seconds = _full_seconds(lengths)
    until_s = now() + seconds
    stretches = ask_all(
        entrant.instances, lambda each: KeepFull(each.key, until_s), seconds + entrant.call_s
    )
    if (window := common_window(stretches, lengths.ramp_s)) is None:
        raise CaseFailed(_NEVER_TOGETHER)
    return window


def _cautions(entrant: Entrant) -> Iterator[Caution]:
    instances = entrant.instances
    if any(each.pooled.worker.shared for each in instances):
        yield Caution.SHARED_DEVICE
    if entrant.item.target.device.slot == "cpu" and len(instances) > 1:
        pinned = all(each.pooled.cores for each in instances)
        if not (pinned and all(ask_all(instances, lambda each: Pin(each.pooled.cores)))):
            yield Caution.UNPINNED

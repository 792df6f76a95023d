"""From a request to what will be served, and about how long that takes."""

import dataclasses
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from flopwatt.core.plan.cold import parse_caches
from flopwatt.core.plan.estimate import call_seconds, item_seconds
from flopwatt.core.plan.groups import NoRanks
from flopwatt.core.plan.records import Item
from flopwatt.core.power.coverage import Coverage
from flopwatt.core.runner.discovery import expand_selection
from flopwatt.core.runner.planning import Plan, make_plan
from flopwatt.core.runner.request import Request
from flopwatt.features.load.budget import Budget, Share
from flopwatt.features.load.demand import P99_REQUESTS, Demand
from flopwatt.features.load.sizes import COLD, Sizes, single_rows
from flopwatt.output.units import duration
from flopwatt.schema.errors import UserError
from flopwatt.schema.run import Run

# For a call whose work is tiny or unknown.
_QUICKEST_CALL_S = 1e-3


@dataclass(frozen=True, kw_only=True)
class LoadPlan:
    # Its items are the cases at batch 1, or as they were selected.
    base: Plan
    demand: Demand
    # For each result, its item at each of the demand's sizes. A skipped item has no larger sizes.
    trials: tuple[tuple[Item, ...], ...]
    budget: Budget = field(default_factory=Budget)

    @property
    def run(self) -> Run:
        return self.base.run

    @property
    def measured(self) -> list[tuple[Item, ...]]:
        return [trial for trial in self.trials if trial[0].skip is None]

    @property
    def notes(self) -> list[str]:
        sensor_s = max(self.sensor_s(trial[0]) for trial in self.measured)
        return [*self.base.notes, *self.demand.notes(sensor_s), *self._budget_notes()]

    @property
    def seconds(self) -> float:
        return min(self._unbudgeted_s, self.budget.seconds)

    def share(self, now_s: float, tests: int) -> Share:
        """For the first of so many tests that remain."""
        judged = any(trial[0].case.original for trial in self.measured)
        return self.budget.share(now_s, tests, judged=judged)

    def sensor_s(self, item: Item) -> float:
        """How long a rate must be held for the power sensors to give a figure."""
        lengths = self.base.coverage.get(item.target.name, Coverage()).lengths
        return 0.0 if lengths is None else lengths.ramp_s + lengths.window_s

    @property
    def _unbudgeted_s(self) -> float:
        return sum(map(self._seconds, self.measured))

    def _budget_notes(self) -> list[str]:
        share_s = self.share(time.monotonic(), len(self.measured)).seconds
        if self._unbudgeted_s <= share_s * len(self.measured):
            return []
        if not share_s:
            return ["Planning has taken the whole budget, which leaves no time for a test."]
        notes = [
            f"In full this would take about {duration(self._unbudgeted_s)}. The budget gives a "
            f"test {share_s:,.1f} s, preparation included, so it may be cut short."
        ]
        # A rate with too short a --duration has a note already.
        for rate in self.demand.rates:
            if rate * share_s < P99_REQUESTS <= self.demand.requests(rate):
                notes.append(
                    f"p99 may be null at {rate:g} a second: its {P99_REQUESTS} requests take "
                    f"{duration(P99_REQUESTS / rate)}. Raise --budget, or run fewer tests."
                )
        return notes

    def _seconds(self, trial: tuple[Item, ...]) -> float:
        threads, first = trial[0].threads, trial[0]
        full_s = max(call_seconds(trial[-1], threads), _QUICKEST_CALL_S)
        return (
            self.base.startup_s.get(first.target.backend, 0.0)
            + sum(item_seconds(item, threads) for item in trial)
            + self.demand.seconds(self.demand.policy.max_batch / full_s, self.sensor_s(first))
        )


def plan_load(
    request: Request, demand: Demand, *, folder: Path | None = None, budget: Budget | None = None
) -> LoadPlan:
    """Raises `UserError`."""
    if "cold" in parse_caches(request.selection.caches):
        raise UserError(f"--cache cold cannot apply: {COLD}.", "Leave --cache out.")
    request = dataclasses.replace(request, selection=single_rows(request.selection, demand.sizes))
    expand = partial(expand_selection, timeout_s=request.timeout_s)
    sizes = Sizes(request.selection, demand.sizes, expand)
    base = make_plan(
        request, folder=folder, resumable=False, vet=sizes.learn, placement=NoRanks("load")
    )
    trials = tuple(sizes.of(item, base.run.machine.memory_bytes) for item in base.items)
    settings = replace(base.run.settings, rounds=None, plan_digest=None)
    base = dataclasses.replace(base, run=replace(base.run, settings=settings))
    plan = LoadPlan(base=base, demand=demand, trials=trials, budget=budget or Budget())
    if not plan.measured:
        first = trials[0][0]
        raise UserError(
            f"Nothing that was selected can be served. {first.case.id} on {first.target.name}: "
            f"{first.skip}.",
            "Choose another case, precision, device or --max-batch.",
        )
    return plan

"""What a load test will do, and a line for each rate as it is done."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from flopwatt.features.load.session import Calibrated, Started
from flopwatt.features.load.view import per_second, seconds
from flopwatt.output import units
from flopwatt.output.document import Document, Facts, Heading, Notes
from flopwatt.output.labels import machine_summary, outcome, target_label
from flopwatt.schema.load import LoadPoint

if TYPE_CHECKING:
    from flopwatt.core.plan.records import Item
    from flopwatt.features.load.planning import LoadPlan
    from flopwatt.features.load.session import LoadEvent


def opening(plan: LoadPlan) -> str:
    tests, wait = units.count(len(plan.measured), "load test"), units.duration(plan.seconds)
    return f"Serving {plan.run.suite}: {_asked(plan)}. {tests}, about {wait}."


def plan_document(plan: LoadPlan) -> Document:
    demand = plan.demand
    facts = [
        ("machine", machine_summary(plan.run.machine)),
        ("load", _asked(plan)),
        ("arrivals", demand.policy.arrivals),
        ("batches", ", ".join(map(str, demand.sizes))),
        *([("max wait", seconds(wait_s))] if (wait_s := demand.policy.max_wait_s) else []),
        ("time", f"about {units.duration(plan.seconds)}"),
    ]
    lines = [
        _label(item) + ("" if item.skip is None else f"  {item.skip_status}: {item.skip}")
        for item, *_ in plan.trials
    ]
    return [Heading(f"Plan for a load test of {plan.run.suite}"), Facts(facts), Notes(lines)]


def plan_data(plan: LoadPlan) -> object:
    demand = plan.demand
    return {
        "suite": plan.run.suite,
        "rates_per_s": demand.rates,
        "target_p99_s": demand.target_p99_s,
        "arrivals": demand.policy.arrivals,
        "batches": demand.sizes,
        "max_wait_s": demand.policy.max_wait_s,
        "duration_s": demand.duration_s,
        "budget_s": plan.budget.seconds if math.isfinite(plan.budget.seconds) else None,
        "seconds": plan.seconds,
        "items": [
            {
                "case": item.case.id,
                "backend": item.target.backend,
                "device": item.target.device.slot,
                "options": {**item.result_options, **demand.options},
                "skip": item.skip,
            }
            for item, *_ in plan.trials
        ],
    }


class LoadLog:
    """Turns a load test's progress into lines of text."""

    def __init__(self, plan: LoadPlan) -> None:
        self._target_s, self._total = plan.demand.target_p99_s, len(plan.measured)
        self._started, self._open = 0, False

    def lines(self, news: LoadEvent) -> list[str]:
        if isinstance(news, Started):
            self._started, self._open = self._started + 1, True
            return [f"[{self._started}/{self._total}] {_label(news.item)}"]
        if isinstance(news, Calibrated):
            rate, wait = per_second(news.capacity_per_s), units.duration(news.seconds)
            return [f"  verified; {rate} back to back; about {wait} of load"]
        if isinstance(news, LoadPoint):
            return [f"  {per_second(news.offered_per_s):>10}  {self._figures(news)}"]
        was_open, self._open = self._open, False
        return [f"  {outcome(news)}"] if was_open and not news.ok else []

    def _figures(self, point: LoadPoint) -> str:
        times = (("median", point.median_s), ("p99", point.p99_s))
        parts = [f"{name} {seconds(value)}" for name, value in times if value is not None]
        if point.overloaded:
            parts.append(f"served {per_second(point.achieved_per_s)}")
        elif point.utilisation is not None:
            parts.append(f"{point.utilisation:.0%} busy")
        if point.energy and point.energy.watts is not None:
            parts.append(units.quantity(point.energy.watts, units.WATTS))
        if miss := point.miss(self._target_s):
            parts.append(str(miss))
        return ", ".join(parts)


def _label(item: Item) -> str:
    return f"{item.case.id}  {target_label(item.target.name, item.result_options)}"


def _asked(plan: LoadPlan) -> str:
    demand = plan.demand
    parts = [", ".join(map(per_second, demand.rates))]
    if demand.target_p99_s is not None:
        parts.append(
            f"a search for the highest rate with p99 within {seconds(demand.target_p99_s)}"
        )
    return " and ".join(filter(None, parts))

"""From a request to what each device will run."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from flopwatt.core.plan.records import Item
from flopwatt.core.power.coverage import Coverage
from flopwatt.core.runner.planning import Plan, make_plan
from flopwatt.core.runner.request import Request
from flopwatt.features.soak.choice import Seat, group_by_device, seat
from flopwatt.features.soak.fade import SHORTEST_S
from flopwatt.schema.errors import UserError
from flopwatt.schema.run import Run


@dataclass(frozen=True, kw_only=True)
class SoakPlan:
    # Its items are all the candidates, of which each device runs one.
    base: Plan
    seats: tuple[Seat, ...]
    duration_s: float
    max_drop: float | None
    notes: tuple[str, ...] = ()

    @property
    def run(self) -> Run:
        return self.base.run

    def coverage(self, item: Item) -> Coverage:
        return self.base.coverage.get(item.target.name, Coverage())


def plan_soak(
    request: Request, duration_s: float, max_drop: float | None, *, folder: Path | None = None
) -> SoakPlan:
    """Raises `UserError`."""
    if max_drop is not None and duration_s < SHORTEST_S:
        raise UserError(
            f"A soak under {SHORTEST_S:g} s measures no drop, so --max-drop could only fail.",
            "Give a gate --duration 60s or more.",
        )
    base = make_plan(request, folder=folder, resumable=False)
    groups = group_by_device(base.items, base.run.machine.accelerators)
    seats, notes = seat(groups, base.threads, request.threads)
    if not seats:
        first = groups[0][0]
        raise UserError(
            f"No device can run what was selected. {first.case.id} on {first.target.name}: "
            f"{first.skip}.",
            "Choose another case, precision or device. --slow admits cases that are too slow.",
        )
    threads = next((each.threads for each in seats if each.on_host), seats[0].threads)
    settings = replace(
        base.run.settings, rounds=None, threads=threads, planned=len(seats), plan_digest=None
    )
    return SoakPlan(
        base=dataclasses.replace(base, run=replace(base.run, settings=settings)),
        seats=tuple(seats),
        duration_s=duration_s,
        max_drop=max_drop,
        notes=(*base.notes, *notes),
    )

"""From a request to what each device will run."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from flopwatt.core.plan.groups import NoRanks
from flopwatt.core.plan.records import Item
from flopwatt.core.power.coverage import Coverage
from flopwatt.core.runner.planning import Plan, make_plan
from flopwatt.core.runner.request import Request
from flopwatt.features.soak.choice import SoakDevice, assign_threads, group_by_device
from flopwatt.features.soak.fade import SHORTEST_S
from flopwatt.schema.errors import UserError
from flopwatt.schema.run import Run


@dataclass(frozen=True, kw_only=True)
class SoakPlan:
    # What `run` would measure. Each device runs one of its items.
    base: Plan
    devices: tuple[SoakDevice, ...]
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
    if request.selection.variants:
        raise UserError(
            "A soak runs one case on each device, so it takes no --variant.",
            "Name the variant in place of the model, or compare the two with `flopwatt run`.",
        )
    base = make_plan(request, folder=folder, resumable=False, placement=NoRanks("soak"))
    groups = group_by_device(base.items, base.run.machine.accelerators)
    devices, notes = assign_threads(groups, base.threads, request.threads)
    if not devices:
        first = groups[0][0]
        raise UserError(
            f"No device can run what was selected. {first.case.id} on {first.target.name}: "
            f"{first.skip}.",
            "Choose another case, precision or device. --slow admits cases that are too slow.",
        )
    threads = next((each.threads for each in devices if each.on_host), devices[0].threads)
    settings = replace(
        base.run.settings, rounds=None, threads=threads, planned=len(devices), plan_digest=None
    )
    return SoakPlan(
        base=dataclasses.replace(base, run=replace(base.run, settings=settings)),
        devices=tuple(devices),
        duration_s=duration_s,
        max_drop=max_drop,
        notes=(*base.notes, *notes),
    )

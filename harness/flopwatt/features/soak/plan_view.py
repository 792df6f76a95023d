"""What a soak will run on each device, and what it leaves out."""

from __future__ import annotations

from typing import TYPE_CHECKING

from flopwatt.output.document import Document, Facts, Heading, Notes
from flopwatt.output.labels import machine_summary, target_label
from flopwatt.output.units import abridged, count, duration

if TYPE_CHECKING:
    from flopwatt.core.plan.records import Item
    from flopwatt.features.soak.planning import SoakPlan

_NAMED = 4


def item_label(item: Item) -> str:
    return target_label(item.target.name, item.options)


def plan_lines(plan: SoakPlan) -> list[str]:
    chosen = [f"  {label}  {work}" for label, work in _chosen(plan)]
    devices = count(len(plan.devices), "device")
    return [f"Soaking {devices} for {duration(plan.duration_s)}:", *chosen, *_left_out(plan)]


def plan_document(plan: SoakPlan) -> Document:
    facts = [
        ("machine", machine_summary(plan.run.machine)),
        ("load", f"{duration(plan.duration_s)}, on {count(len(plan.devices), 'device')} at once"),
        *([("max drop", f"{100 * plan.max_drop:g}%")] if plan.max_drop else []),
        *_chosen(plan),
    ]
    notes = [Notes(lines, "quiet")] if (lines := _left_out(plan)) else []
    return [Heading(f"Plan for a soak of {plan.run.suite}"), Facts(facts), *notes]


def plan_data(plan: SoakPlan) -> object:
    def named(item: Item) -> dict[str, object]:
        target = item.target
        place = {"backend": target.backend, "device": target.device.slot}
        return {"case": item.case.id, **place, "options": item.options}

    return {
        "suite": plan.run.suite,
        "duration_s": plan.duration_s,
        "max_drop": plan.max_drop,
        "items": [
            {
                **named(device.candidates[0]),
                "threads": device.threads,
                "left_out": [named(item) for item in device.candidates[1:]],
            }
            for device in plan.devices
        ],
    }


def _chosen(plan: SoakPlan) -> list[tuple[str, str]]:
    return [
        (item_label(item), item.case.id + f", {count(device.threads, 'thread')}" * device.on_host)
        for device in plan.devices
        for item in device.candidates[:1]
    ]


def _left_out(plan: SoakPlan) -> list[str]:
    cases: dict[str, None] = {}
    targets: dict[str, None] = {}
    for first, *others in (device.candidates for device in plan.devices):
        cases.update({i.case.id: None for i in others if i.case.id != first.case.id})
        targets.update({item_label(i): None for i in others if item_label(i) != item_label(first)})
    lines = []
    if cases:
        lines.append(
            "A device runs only the case with the most FLOPs. "
            f"Left out: {abridged(list(cases), _NAMED)}. "
            "Choose with -k, -p or --precision."
        )
    if targets:
        lines.append(
            f"A device has one worker. Left out: {abridged(list(targets), _NAMED)}. "
            "Choose with --backend, --device or --option."
        )
    return lines

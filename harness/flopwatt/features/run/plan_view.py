"""A plan, as `--dry-run` shows it."""

from __future__ import annotations

import math
from collections import Counter
from typing import TYPE_CHECKING

from flopwatt.features.run.extra_rounds import budget_left
from flopwatt.features.run.forecast import estimated_seconds
from flopwatt.output.document import Document, Facts, Group, Heading, Row, Table
from flopwatt.output.labels import machine_summary, named, target_label, threads_text
from flopwatt.output.units import count, duration
from flopwatt.schema.result import CONVERSION, Status

if TYPE_CHECKING:
    from flopwatt.core.plan.records import Item
    from flopwatt.core.runner.planning import Plan


def plan_summary(plan: Plan) -> str:
    cases = len({item.case.id for item in plan.asked})
    parts = [f"{count(cases, 'case')} on {count(len(plan.targets), 'target')}"]
    settings = plan.run.settings
    if settings.rounds:
        parts.append(count(settings.rounds, "round"))
    if settings.thread_counts:
        parts.append(threads_text(settings.thread_counts))
    if settings.relative_to:
        parts.append(f"relative to {settings.relative_to}")
    return ", ".join(parts)


def plan_time(plan: Plan) -> str:
    text = f"about {duration(estimated_seconds(plan))}"
    if untimed := _not_estimated(plan):
        text += f" plus {untimed}"
    if more_s := budget_left(plan):
        text += f", and up to {math.ceil(more_s):,} s more on undecided cases"
    return text


def _not_estimated(plan: Plan) -> str:
    """The work on a user's model whose time cannot be told beforehand."""
    models = [item for item in plan.items if item.case.original and item.skip is None]
    work = {
        "conversions": any(CONVERSION in item.options for item in models),
        "judging the samples": any(item.case.samples_file_digest for item in models),
    }
    return " and ".join(name for name, due in work.items() if due)


def plan_document(plan: Plan) -> Document:
    rows: dict[str, list[Row]] = {}
    for item in plan.asked:
        rows.setdefault(named(item.case.id, item.case.label), []).append(_row(item))
    left_out = Counter(item.skip_status for item in plan.items if item.skip is not None)
    results = f"{len(plan.asked) - left_out.total():,} to measure, "
    results += f"{left_out[Status.SKIPPED]:,} skipped"
    if left_out[Status.UNSUPPORTED]:
        results += f", {left_out[Status.UNSUPPORTED]:,} unsupported"
    if plan.run.results:
        results += f"; {len(plan.run.results):,} already begun or finished"
    roofs = dict.fromkeys(f"{i.case.id} on {i.target.name}" for i in plan.items if i.for_roof)
    return [
        Table("case", "target", (), [Group(case, group) for case, group in rows.items()]),
        Heading(f"Plan for {plan.run.suite}"),
        Facts(
            [
                ("work", plan_summary(plan)),
                ("machine", machine_summary(plan.run.machine)),
                ("results", results),
                *([("roofs from", ", ".join(roofs))] if roofs else []),
                ("time", plan_time(plan)),
            ]
        ),
    ]


def _row(item: Item) -> Row:
    label = target_label(item.target.name, item.result_options)
    if item.skip is not None:
        return Row(label, (), [f"{item.skip_status.value}: {item.skip}"], "quiet")
    return Row(label, (), [f"{item.copies:,} copies of the data"] if item.copies > 1 else ())


def plan_data(plan: Plan) -> object:
    return {
        "suite": plan.run.suite,
        "rounds": plan.run.settings.rounds,
        "threads": plan.run.settings.threads,
        "thread_sweep": plan.run.settings.thread_sweep,
        "estimated_s": estimated_seconds(plan),
        "budget_s": budget_left(plan),
        "relative_to": plan.run.settings.relative_to,
        "targets": [target.name for target in plan.targets],
        "items": [
            {
                "case": item.case.id,
                "backend": item.target.backend,
                "device": item.target.device.slot,
                "options": item.result_options,
                "work": item.case.work,
                "copies": item.copies,
                "for_roof": item.for_roof,
                "skip": item.skip,
                "skip_status": None if item.skip is None else item.skip_status.value,
            }
            for item in plan.items
        ],
    }

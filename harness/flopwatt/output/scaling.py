"""The last lines of a run that trained on several ranks: what they gain over one device."""

from collections.abc import Sequence
from dataclasses import replace

from flopwatt.output.collectives.words import ranks_text
from flopwatt.output.document import Document, Group, Heading, Notes, Row, Table, shared_notes
from flopwatt.output.labels import named, target_label
from flopwatt.output.standings import times
from flopwatt.output.units import count, significant
from flopwatt.schema.result import THREADS
from flopwatt.schema.scaling import Scaling, ScalingRatio, ScalingStep

COLUMNS = ("speed-up", "efficiency", "energy an item", "energy efficiency")
# Bounds this far apart cannot tell good scaling from poor.
_WIDE = 1.25
# Each rank does all that one device does, so only noise takes an efficiency a little over 1.
_ODD = 1.05


def scaling_document(answers: Sequence[Scaling]) -> Document:
    if not answers:
        return []
    groups = list(map(_group, answers))
    return [
        Heading("Scaling against one device"),
        Table("case", "ranks", COLUMNS, groups).without_empty_columns(),
        Notes(_notes(answers), "quiet"),
    ]


def _group(answer: Scaling) -> Group:
    rows = list(map(step_row, answer.steps))
    shared = shared_notes(row.notes for row in rows if row.figures) if len(rows) > 1 else []
    own = [replace(row, notes=[n for n in row.notes if n not in shared]) for row in rows]
    return Group(subject(answer), own, shared)


def subject(answer: Scaling) -> str:
    options = {key: value for key, value in answer.options.items() if key != THREADS}
    where = target_label(f"{answer.backend}:{answer.kind}", options)
    threads = answer.threads or int(answer.options.get(THREADS, 0))
    each = f", {count(threads, 'thread')} a rank" if threads else ""
    return f"{named(answer.case, answer.label)} on {where}{each}"


def step_row(step: ScalingStep) -> Row:
    """With the figures of `COLUMNS`, or with none and the reason."""
    label = ranks_text(step.ranks, step.nodes)
    if step.reason:
        return Row(label, notes=[f"no figure: {step.reason}"])
    figures = [
        _times(step.speedup),
        _percent(step.efficiency),
        _times(step.energy_per_item),
        _percent(step.energy_efficiency),
    ]
    scope = [f"{step.energy_scope} power"] if step.energy_scope else []
    return Row(label, figures, [*scope, *step.caveats])


def energy_note(step: ScalingStep) -> str:
    return f"no energy efficiency: {step.energy_reason.rstrip('.')}" if step.energy_reason else ""


def _notes(answers: Sequence[Scaling]) -> list[str]:
    steps = [step for answer in answers for step in answer.steps]
    notes = [f"{note[0].upper()}{note[1:]}." for note in map(energy_note, steps) if note]
    bounded = [step.speedup.low is not None for step in steps if step.speedup]
    if any(bounded):
        notes.append("Efficiency is the speed-up over the ranks. In brackets: 95% intervals.")
    if not all(bounded):
        notes.append("One round gives no interval: run again with `--rounds 3` or more.")
    elif any(map(_is_wide, steps)):
        notes.append("To narrow them, stop other work and run again with more `--rounds`.")
    if any(
        step.efficiency and (step.efficiency.low or step.efficiency.ratio) > _ODD for step in steps
    ):
        notes.append("An efficiency over 100% means that something slowed the one device.")
    return list(dict.fromkeys(notes))


def _is_wide(step: ScalingStep) -> bool:
    found = step.speedup
    return bool(found and found.low and found.high and found.high > _WIDE * found.low)


def _times(found: ScalingRatio | None) -> str:
    if found is None:
        return ""
    if found.low is None or found.high is None:
        return times(found.ratio)
    return f"{times(found.ratio)} ({significant(found.low)}-{significant(found.high)})"


def _percent(found: ScalingRatio | None) -> str:
    if found is None:
        return ""
    if found.low is None or found.high is None:
        return f"{found.ratio:.0%}"
    return f"{found.ratio:.0%} ({100 * found.low:.0f}-{100 * found.high:.0f})"

"""From a request to the settings that may be tried. What cannot be answered is refused here."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from flopwatt.analysis.costs import hardware_of, require_price
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan import matrix
from flopwatt.core.plan.groups import NoRanks
from flopwatt.core.plan.options import parse_options
from flopwatt.core.plan.records import Item
from flopwatt.core.plan.slow import skip_slow
from flopwatt.core.runner.batches import batch_of
from flopwatt.core.runner.planning import Plan, make_plan
from flopwatt.core.runner.request import Request
from flopwatt.core.runner.results import blank
from flopwatt.features.tune.applied.options import refuse_clashes
from flopwatt.features.tune.question import Question
from flopwatt.features.tune.space import settings_of, space_of, with_tuned_options
from flopwatt.features.tune.trials import Space
from flopwatt.features.tune.widening import widened, with_own_batches
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Status
from flopwatt.schema.tune import Objective, Setting, Tuning


@dataclass(frozen=True, kw_only=True)
class TunePlan:
    # Its items are those of the settings, each once, and its notes include the search's.
    base: Plan
    question: Question
    space: Space
    # What one instance of each setting runs.
    items: dict[Setting, Item]
    # Before any trial.
    tuning: Tuning


def plan_tune(request: Request, question: Question, *, folder: Path | None = None) -> TunePlan:
    """Raises `UserError`."""
    question.check_request(request)
    request = dataclasses.replace(request, selection=with_own_batches(request.selection))
    base = make_plan(
        request, folder=folder, resumable=False, vet=question.check_cases, placement=NoRanks("tune")
    )
    selection, machine = request.selection, base.run.machine
    left_out = _without_figure(base, question)
    own = [item for item in base.items if item.target.name not in left_out]

    wider = widened(request, question, own, machine)
    flags = parse_options(selection.options.items())
    every = matrix.combine(wider.cases, base.targets, machine, flags, named=bool(selection.devices))
    every = [replace(i, threads=base.threads) for i in every if i.target.name not in left_out]
    every = skip_slow(every, machine, by_hand=bool(selection.params), forced=selection.slow)
    asked = {item.case.precision for item in own}
    # An emulated precision saves nothing, except the bytes of a language model's weights.
    worthwhile = [i for i in every if i.case.precision in asked or not i.widened or i.demand]
    runnable = with_tuned_options([item for item in worthwhile if item.skip is None], flags)
    if not runnable:
        first = every[0]
        raise UserError(
            f"Nothing that was selected can run. {first.case.id} on {first.target.name}: "
            f"{first.skip}.",
            "Choose another size, precision, backend or device.",
        )
    refuse_clashes(question.axes, {name for i in runnable for name in (*i.options, *i.case.params)})

    items = settings_of(runnable, question, machine)
    space = space_of(items, question, min(batch_of(item.case) for item in own))
    tuning = Tuning(
        objective=question.objective.value,
        target_p99_s=question.p99_s,
        budget_s=question.budget_s,
        settings=len(items),
    )
    settings = replace(base.run.settings, rounds=None, threads=None, planned=None, plan_digest=None)
    notes = [
        *base.notes,
        *(f"{name} is left out: {why}." for name, why in left_out.items()),
        *_unrunnable([item for item in every if item.case.precision in asked]),
        *wider.notes,
        *_unused_counts(question, space, machine.usable_cores),
        *(note for axis in question.axes for note in axis.notes),
    ]
    if own[0].case.form == "training" and len({each.batch for each in items}) > 1:
        notes.append("The batch also changes how a model learns. To keep yours, give -p batch=N.")
    base = dataclasses.replace(
        base,
        items=tuple(runnable),
        run=replace(base.run, settings=settings, tuning=tuning),
        notes=tuple(notes),
    )
    return TunePlan(base=base, question=question, space=space, items=items, tuning=tuning)


def _without_figure(plan: Plan, question: Question) -> dict[str, str]:
    """Why a target cannot have the objective's figure, by its name. An error if none can."""
    sensors = {name: each.own for name, each in plan.coverage.items() if each.own}
    items = {item.target.name: item for item in plan.items}
    errors: dict[str, UserError] = {}
    if question.objective is Objective.ENERGY:
        for name in (name for name in items if name not in sensors):
            errors[name] = UserError(
                f"--by energy needs a power sensor: {plan.coverage[name].reason}.",
                "`flopwatt devices` says what is missing. Or give --meter a command that prints "
                "watts, or use --by throughput.",
            )
        if len({source.scope for source in sensors.values()}) > 1:
            covers = " and ".join(dict.fromkeys(source.covers for source in sensors.values()))
            raise UserError(
                f"Joules cannot be compared between sensors that cover unlike things: {covers}.",
                "Choose one kind of device with --device.",
            )
    elif question.objective is Objective.COST and question.costs is not None:
        for name, item in items.items():
            hardware = hardware_of(plan.run, blank(item, Outcome(status=Status.SKIPPED)))
            try:
                require_price(question.costs, hardware, metered=name in sensors)
            except UserError as error:
                errors[name] = error
    if len(errors) == len(items):
        raise next(iter(errors.values()))
    return {name: error.cause.rstrip(".") for name, error in errors.items()}


def _unrunnable(items: Sequence[Item]) -> list[str]:
    """A note for each version that a target can run at no batch."""
    keys = [(item.case.workload, item.case.precision, item.target.name) for item in items]
    running = {key for key, item in zip(keys, items, strict=True) if item.skip is None}
    reasons: dict[tuple[str, str, str], str | None] = {}
    for key, item in zip(keys, items, strict=True):
        if key not in running:
            reasons.setdefault(key, item.skip)
    return [f"{w} in {p} is left out on {t}: {why}." for (w, p, t), why in reasons.items()]


def _unused_counts(question: Question, space: Space, cores: int | None) -> list[str]:
    unused = [
        f"--{name} {count}"
        for name, counts in (("threads", question.threads), ("instances", question.instances))
        for count in counts
        if all(getattr(setting, name) != count for setting in space.settings)
    ]
    why = f"each instance needs cores and memory of its own, and {cores} cores are usable"
    return [f"Left out: {', '.join(unused)}; {why}."] if unused else []

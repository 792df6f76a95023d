"""Checks that nothing has changed before a run is resumed, so that its rounds are comparable."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from flopwatt.core.plan.matrix import digest
from flopwatt.core.plan.records import CaseSet, Item
from flopwatt.core.runner.request import Request
from flopwatt.schema.accelerator import with_unique_uuids
from flopwatt.schema.errors import UserError
from flopwatt.schema.privacy import restore
from flopwatt.schema.run import Machine, Run, Selection, Settings
from flopwatt.sensors.opening import METER

_START_AGAIN = "Start a new run: rounds from different set-ups cannot be mixed."


def request_of(earlier: Run, request: Request, path: Path) -> Request:
    """The request that began `earlier`. Only time limits and the files' paths may change."""
    settings, asked = earlier.settings, request.selection
    if not earlier.is_bench:
        raise UserError(
            f"{path} is a {earlier.noun}, which cannot be resumed: its devices have cooled since.",
            f"Start `flopwatt {earlier.kind}` again. `flopwatt show` reads what this one measured.",
        )
    if settings.selection is None or not (earlier.results or settings.plan_digest):
        raise UserError(f"{path} does not record how it was planned.", "Start a new run.")
    unchanged = (
        msgspec.structs.replace(asked, what=settings.selection.what).with_files(lambda _: None)
        in (Selection(what=settings.selection.what), settings.selection.with_files(lambda _: None))
        and (asked.samples is None or settings.selection.samples is not None)
        and request.rounds in (None, settings.rounds)
        and request.relative_to in (None, settings.relative_to)
        and request.fidelity_limits in (None, settings.fidelity_limits)
        and request.thread_counts in ((), settings.thread_counts)
        and (request.energy or not settings.energy)
        and (request.meter is None or any(source.sensor == METER for source in earlier.sources))
        and request.tags in ({}, earlier.tags)
        and (request.output is None or request.output.resolve() == path.resolve())
    )
    if not unchanged:
        raise UserError(
            f"--resume finishes {path} in place, with the cases and settings that it began with.",
            "Leave out the other options; only --timeout and --budget may change.",
        )
    if request.keep is not None and earlier.complete:
        raise UserError(
            f"{path} is already complete, so --keep has nothing to save.",
            "Start a new run with --keep. It takes the converted models from the cache.",
        )
    metered = any(source.sensor == METER for source in earlier.sources)
    if metered and request.meter is None and not earlier.complete:
        raise UserError(
            f"The run began with a meter, whose command {path} does not keep.",
            "Give the same --meter again.",
        )
    what = restore(settings.selection.what) if asked.what == Selection().what else asked.what
    # The plan's digest tells whether a file in another place holds the same values.
    then = settings.selection.with_files(restore)
    return replace(
        request,
        selection=msgspec.structs.replace(
            then,
            what=what,
            inputs=asked.inputs or then.inputs,
            samples=asked.samples or then.samples,
            variants=asked.variants or then.variants,
        ),
        rounds=settings.rounds,
        budget_s=settings.budget_s if request.budget_s is None else request.budget_s,
        relative_to=settings.relative_to,
        fidelity_limits=settings.fidelity_limits,
        threads=settings.threads,
        thread_sweep=settings.thread_sweep,
        timeout_s=request.timeout_s or settings.timeout_s,
        energy=bool(settings.energy),
    )


def cases_of(earlier: Run, found: CaseSet, combine: Callable[[CaseSet], list[Item]]) -> CaseSet:
    """`found` without the entries that a shipped suite has gained since `earlier` began.

    Entries are only ever added at the end, and the plan's digest tells where the suite ended.
    """
    entries = {use.entry for case in found.cases for use in case.uses}
    for last in sorted(entries, reverse=True) if found.shipped else ():
        then = found.up_to(last)
        with suppress(UserError):
            if digest(combine(then)) == earlier.settings.plan_digest:
                return then
    return found


def continued(earlier: Run, settings: Settings) -> Run:
    """`earlier` under its new time limits. A run that has had extra rounds keeps a budget."""
    spent_s = earlier.settings.budget_spent_s
    kept = {"budget_s": settings.budget_s or spent_s, "budget_spent_s": spent_s}
    return msgspec.structs.replace(earlier, settings=msgspec.structs.replace(settings, **kept))


def check_machine(earlier: Run, machine: Machine) -> None:
    then = earlier.machine
    if (then.host, then.hardware) != (machine.host, machine.hardware):
        raise UserError(
            f"The run began on {then.host} ({then.hardware}); "
            f"this is {machine.host} ({machine.hardware}).",
            "Resume it on that machine, or start a new run here.",
        )
    for field in ("os", "usable_cores", "governor"):
        before, now = getattr(then, field), getattr(machine, field)
        if before != now:
            raise UserError(f"The run began with {field} {before}; it is now {now}.", _START_AGAIN)
    for old, card in zip(with_unique_uuids(then.accelerators), machine.accelerators, strict=False):
        for field in ("uuid", "driver_version", "power_limit_watts", "ecc", "mig"):
            before, now = getattr(old, field), getattr(card, field)
            if before != now:
                cause = f"The run began with {field} {before} on {old.name}; it is now {now}."
                raise UserError(cause, _START_AGAIN)


def check_plan(earlier: Run, now: Run) -> None:
    changes = [
        f"{name} {earlier.software.get(name, 'absent')} is now {now.software.get(name, 'absent')}"
        for name in sorted({*earlier.software, *now.software})
        if earlier.software.get(name) != now.software.get(name)
    ]
    if changes:
        raise UserError(
            f"The software has changed since the run began: {'; '.join(changes)}.",
            "Restore those versions, or start a new run.",
        )
    then, found = (sorted(source.name for source in run.sources) for run in (earlier, now))
    if then != found and not earlier.complete:
        raise UserError(
            f"The run began with the power sources {', '.join(then) or '(none)'}; "
            f"they are now {', '.join(found) or '(none)'}.",
            "See `flopwatt devices` for what is missing, or start a new run.",
        )
    if earlier.settings.plan_digest != now.settings.plan_digest:
        raise UserError(
            "The suite, its workloads or the devices have changed since the run began.",
            _START_AGAIN,
        )

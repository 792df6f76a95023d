"""Checks `--relative-to` against a plan, and finds the items that it compares."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from flopwatt.analysis.families import Axis, families
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan.records import Item
from flopwatt.core.plan.values import as_text, convert
from flopwatt.core.runner.results import blank
from flopwatt.graph.workload import Parameter
from flopwatt.schema.errors import UserError
from flopwatt.schema.precision import WITH_INT4, parse_precision
from flopwatt.schema.result import Identity, Param, Status
from flopwatt.schema.run import Run

# The items on one target that differ only in the parameter. One of them is the reference.
Family = tuple[Identity, ...]


def resolve(reference: str, run: Run, items: Sequence[Item]) -> tuple[str, tuple[Family, ...]]:
    """`reference` as the run's results will spell it, and its families. Raises `UserError`."""
    results = [blank(item, Outcome(status=Status.OK)) for item in items]
    run = replace(run, results=tuple(results))
    name, _, text = reference.partition("=")
    settings = [_settings(item) for item in items]
    name = next((key for own in settings for key in own if key.lower() == name.lower()), name)
    values = list(dict.fromkeys(own[name] for own in settings if name in own))
    value = next((as_text(each) for each in values if _means(text, name, each)), text)
    measured = [result for result, item in zip(results, items, strict=True) if item.skip is None]
    found = tuple(
        tuple(measured[n].identity for n in family)
        for _, family in families(run, measured, name, value)
        if len(family) > 1
    )
    if found:
        return f"{name}={value}", found
    Axis(run, name, value).check()
    raise UserError(
        f"--relative-to {reference} has nothing to compare: "
        f"no target measures that value of {name} and another, with all else the same.",
        "Sweep it, as in `-p impl=lib,mine` or `--precision fp32,bf16`. --dry-run lists the cases.",
    )


def _settings(item: Item) -> dict[str, Param]:
    case = item.case
    return {"precision": case.precision, **item.result_options, **case.omitted, **case.params}


def _means(text: str, name: str, value: Param) -> bool:
    """Whether `text` is a way to write `value`, as it would be for -p or --precision."""
    with suppress(UserError):
        if name == "precision" and parse_precision(text, WITH_INT4) == value:
            return True
    with suppress(UserError):
        return convert(Parameter(name, type(value), default=value), text) == value
    return False

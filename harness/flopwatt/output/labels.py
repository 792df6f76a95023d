"""Labels for results and machines, shared so that every view uses the same words."""

from collections.abc import Iterable, Mapping, Sequence

from flopwatt.output.cards import cards_summary
from flopwatt.output.units import MEMORY, count, quantity
from flopwatt.schema.precision import UNSTATED
from flopwatt.schema.result import CONVERSION, Result
from flopwatt.schema.run import Machine, Run
from flopwatt.schema.summary import Candidate


def pairs(values: Mapping[str, str], between: str = "=") -> str:
    return ", ".join(f"{key}{between}{value}" for key, value in values.items())


def threads_text(counts: Sequence[int]) -> str:
    """Such as `1 thread` or `1, 2 and 4 threads`."""
    *earlier, last = counts
    return " and ".join(filter(None, [", ".join(map(str, earlier)), count(last, "thread")]))


def case_label(result: Result) -> str:
    return result.case if result.kind == "bench" else f"{result.case} ({result.kind})"


def named(case: str, label: str | None) -> str:
    """A case's heading, with the user's name for it."""
    return f"{case} [{label}]" if label else case


def marked(name: str, caveats: Sequence[str]) -> str:
    return f"{name} [{', '.join(caveats)}]" if caveats else name


def with_caches(heading: str, cache: str | None) -> str:
    return f"{heading}, {cache} caches" if cache else heading


def case_heading(result: Result) -> str:
    """For a group of results that did the same work."""
    return with_caches(named(case_label(result), result.label), result.cache)


def target_label(target: str, options: Mapping[str, str]) -> str:
    return f"{target} ({pairs(options)})" if options else target


def row_label(result: Result) -> str:
    """Within one case of one run, a target has one conversion, so the label needs none."""
    options = {key: value for key, value in result.options.items() if key != CONVERSION}
    return target_label(result.target, options)


def version_name(candidate: Candidate) -> str:
    """Such as `int8 (dynamic) on onnxruntime:cpu`."""
    options = dict(candidate.options)
    conversion = options.pop(CONVERSION, None)
    options.pop("cache", None)
    details = [candidate.precision if candidate.variant else None, conversion]
    how = f" ({', '.join(filter(None, details))})" if any(details) else ""
    target = candidate.where or target_label(candidate.target, options)
    return f"{candidate.variant or candidate.precision}{how} on {target}"


def flagged_version(candidate: Candidate) -> str:
    return marked(version_name(candidate), candidate.caveats)


def in_precision(precision: str) -> str:
    """Words to follow a target's name. A user's benchmark need not declare a precision."""
    return "" if precision == UNSTATED else f" in {precision}"


def outcome(result: Result) -> str:
    """The status with its reason."""
    return f"{result.status}: {result.reason}" if result.reason else result.status


def machine_summary(machine: Machine) -> str:
    cores = machine.usable_cores or machine.logical_cores
    parts = [
        machine.cpu or machine.hardware,
        count(cores, "core") if cores else None,
        quantity(machine.memory_bytes, MEMORY) if machine.memory_bytes else None,
        *cards_summary(machine.accelerators),
    ]
    return f"{machine.host}: {', '.join(filter(None, parts))}"


def incomplete_notes(runs: Iterable[Run]) -> list[str]:
    """A sentence for each run that did not finish."""
    unfinished = (run for run in runs if not run.complete)
    return [f"Run {run.id} is incomplete: results or rounds are missing." for run in unfinished]

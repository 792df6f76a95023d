"""A run as pytest-benchmark's JSON."""

import json
import statistics
from collections.abc import Sequence

import msgspec

from flopwatt import __version__
from flopwatt.output.caveats import caveats
from flopwatt.output.escape import plain
from flopwatt.output.labels import case_label, target_label
from flopwatt.schema.errors import UserError
from flopwatt.schema.folders import started_utc
from flopwatt.schema.pytest_benchmark import BACKEND, ORIGIN, Origin
from flopwatt.schema.result import Result
from flopwatt.schema.run import Run

# Tukey's fences, which pytest-benchmark uses.
_FENCE = 1.5


def exportable(result: Result) -> bool:
    """A trial of `tune` is not: the format could not tell it from a benchmark."""
    timed = result.latency_s is not None and result.latency_s.median > 0
    return result.ok and timed and not result.is_tune


def to_pytest_benchmark(runs: Sequence[Run]) -> bytes:
    """One benchmark for each timed result of the one run."""
    if len(runs) > 1:
        raise UserError(
            f"A pytest-benchmark file holds one run, and these are {len(runs)}.",
            "Export each run to a file of its own.",
        )
    run, machine = runs[0], runs[0].machine
    benchmarks = [
        _benchmark(result, result.latency_s.median)
        for result in run.results
        if result.latency_s and exportable(result)
    ]
    if not benchmarks:
        if run.kind != "bench":
            cause = f"Run {run.id} is from `flopwatt {run.kind}`, which this format cannot hold."
            raise UserError(cause, "Export it with --format csv.")
        raise UserError(f"Run {run.id} has no times to export.", "See why with `flopwatt show`.")
    content = {
        "machine_info": {
            "node": machine.host,
            "machine": machine.architecture,
            "system": machine.os,
            "python_version": run.software.get("python"),
            "cpu": {"brand_raw": machine.cpu, "count": machine.logical_cores},
            "flopwatt_hardware": machine.hardware,
        },
        "commit_info": {"id": run.tags.get("commit", run.git.commit if run.git else "unversioned")},
        "benchmarks": benchmarks,
        "datetime": started_utc(run).isoformat(),
        "version": f"flopwatt {__version__}",
    }
    return json.dumps(content, indent=2).encode() + b"\n"


def _benchmark(result: Result, median: float) -> dict[str, object]:
    case, target = plain(case_label(result)), plain(target_label(result.target, result.options))
    # A test's own name is what `--benchmark-compare` looks for.
    test = result.backend == BACKEND
    name = case.rpartition("::")[2] if test else f"{case}[{target}]"
    remarks = caveats(result)
    origin = {field: getattr(result, field) for field in Origin.__struct_fields__}
    return {
        "group": None if test else case,
        "name": f"{name} ({plain(', '.join(remarks))})" if remarks else name,
        "fullname": result.case if test else name,
        "params": None if test else {**result.params, "target": target},
        "param": None if test else target,
        "extra_info": {ORIGIN: msgspec.to_builtins(origin)},
        "options": {},
        "stats": _stats(result, median),
    }


def _stats(result: Result, median: float) -> dict[str, object]:
    """The median is flopwatt's own; the rest describe the samples that the run file keeps."""
    data = [s for r in result.rounds for s in r.samples_s or [r.median_s] if s > 0] or [median]
    mean, several = statistics.fmean(data), len(data) > 1
    deviation = statistics.stdev(data) if several else 0.0
    q1, _, q3 = statistics.quantiles(data, method="inclusive") if several else data * 3
    reach = _FENCE * (q3 - q1)
    inside = [sample for sample in data if q1 - reach <= sample <= q3 + reach]
    far = sum(abs(sample - mean) > deviation for sample in data)
    return {
        "min": min(data),
        "max": max(data),
        "mean": mean,
        "stddev": deviation,
        "rounds": len(data),
        "median": median,
        "iqr": q3 - q1,
        "q1": q1,
        "q3": q3,
        "iqr_outliers": len(data) - len(inside),
        "stddev_outliers": far,
        "outliers": f"{far};{len(data) - len(inside)}",
        "ld15iqr": min(inside, default=q1),
        "hd15iqr": max(inside, default=q3),
        "ops": 1 / mean,
        "total": sum(data),
        "data": data,
        "iterations": 1,
    }

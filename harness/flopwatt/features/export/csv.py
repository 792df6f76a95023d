"""Runs as CSV in SI units: a row for each result or load-test rate. Null is an empty cell."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any

from msgspec.structs import asdict

from flopwatt.analysis.tokens import token_figures
from flopwatt.output.escape import spreadsheet
from flopwatt.output.labels import pairs
from flopwatt.schema.fidelity import Fidelity
from flopwatt.schema.result import Param, Result, over_limit
from flopwatt.schema.run import Run
from flopwatt.schema.tokens import TokenFigures
from flopwatt.series.revisions import branch_of, commit_of, is_dirty

# Each column's name, and where a result keeps its value.
_FIELDS = {
    "case": "case",
    "label": "label",
    "kind": "kind",
    "workload": "workload",
    "precision": "precision",
    "fingerprint": "fingerprint",
    "backend": "backend",
    "device": "device",
    "device_name": "device_name",
    "device_uuid": "device_uuid",
    "options": "options",
    "status": "status",
    "reason": "reason",
    "ran_precision": "ran.precision",
    "emulated": "emulated",
    "copies": "ran.copies",
    "unchecked": "ran.unchecked",
    "placement_unproved": "ran.placement_unproved",
    "integers_unproved": "ran.integers_unproved",
    "threads": "ran.threads",
    "relative_error": "relative_error",
    "tolerance": "tolerance",
    "flops": "work.flops",
    "bytes": "work.bytes",
    "items": "work.items",
    "warnings": "warnings",
}
# These stay empty unless the result is ok.
_MEASURED = {
    "latency_median_s": "latency_s.median",
    "latency_low_s": "latency_s.low",
    "latency_high_s": "latency_s.high",
    "latency_p90_s": "latency_s.p90",
    "latency_p99_s": "latency_s.p99",
    "device_time_s": "device_time_s.median",
    "device_time_method": "device_time_s.method",
    "flops_per_s": "throughput.flops_per_s",
    "burst_flops_per_s": "throughput.burst_flops_per_s",
    "bytes_per_s": "throughput.bytes_per_s",
    "items_per_s": "throughput.items_per_s",
    "joules_per_call": "energy.joules_per_call",
    "joules_per_call_low": "energy.low",
    "joules_per_call_high": "energy.high",
    "watts": "energy.watts",
    "idle_watts": "energy.idle_watts",
    "flops_per_joule": "energy.flops_per_joule",
    "items_per_joule": "energy.items_per_joule",
    "energy_sensor": "energy.sensor",
    "energy_scope": "energy.scope",
    "energy_method": "energy.method",
    "bound": "roofline.bound",
    "roof_share": "roofline.share",
    "roof_basis": "roofline.basis",
    "flops_per_byte": "roofline.flops_per_byte",
    "roof_flops_per_s": "roofline.compute.per_s",
    "roof_bytes_per_s": "roofline.memory.per_s",
    "in_cache": "roofline.in_cache",
    "roofline_reason": "roofline_reason",
    "prepare_s": "prepare_s",
    "first_call_s": "first_call_s",
    "host_memory_bytes": "memory.host_bytes",
    "device_memory_bytes": "memory.device_bytes",
}
# Columns only where there is a soak.
_SOAK = ("planned_s", "duration_s", "checks", "max_drop")
# Columns only where there is a search for settings, beside those of its figures.
_SETTING = ("threads", "batch", "instances")
_TRIAL = ("finalist", "excluded", "power_limit_watts")
# Columns only where there is a load test: for the whole test, and for the energy at each rate.
_LOAD = (
    "arrivals",
    "max_batch",
    "max_wait_s",
    "transfers",
    "target_p99_s",
    "highest_per_s",
    "reason",
)
_POINT_ENERGY = ("joules_per_call", "watts", "idle_watts", "sensor", "scope", "reason")
# Columns only where there is a language model. The rest of its record has fixed columns.
_TOKENS = tuple(
    n for n in TokenFigures.__struct_fields__ if n not in ("roofline", "threads", "energy_scope")
)
# Columns for each power source other than the device's own.
_OTHER_ENERGY = ("joules_per_call", "watts", "idle_watts", "scope", "reason")
# Last, so that the columns before them keep their places.
_EXPORT = {"opset": "ran.opset", "decomposed": "ran.decomposed"}
# After the optional columns too, for the same reason.
_REVISION = {"commit": commit_of, "branch": branch_of, "dirty": is_dirty}
_VS_BEST = {
    "vs_best": "vs_best.ratio",
    "vs_best_low": "vs_best.low",
    "vs_best_high": "vs_best.high",
}
_ORIGINAL = {name: name for name in ("original", "original_fingerprint", "revision")}
_OF_LANGUAGE = ("kl", "perplexity_ratio")
_FIDELITY = {
    **{
        f"fidelity_{n}": f"fidelity.{n}"
        for n in Fidelity.__struct_fields__
        if n not in _OF_LANGUAGE
    },
    "fidelity_reason": "fidelity_reason",
    **{f"fidelity_{name}": f"fidelity.{name}" for name in _OF_LANGUAGE},
}
_WEIGHTS = {name: f"ran.{name}" for name in ("activations", "bits_per_weight", "group_size")}
_RANKS = {"ranks": "work.ranks", "nodes": "nodes", "library": "ran.library", "link": "ran.link"}
_BUS = {"bus_bytes_per_s": "throughput.bus_bytes_per_s"}
_RUN_FIELDS = {
    "run": "id",
    "started": "started",
    "complete": "complete",
    "suite": "suite",
    "host": "machine.host",
    "hardware": "machine.hardware",
}
COLUMNS = (*_RUN_FIELDS, *_FIELDS, "rounds", *_MEASURED, "energy_reason", *_EXPORT)

_AS_THEY_ARE = frozenset({type(None), int, float})
# An export has millions of cells, and few different texts.
_escaped = lru_cache(4096)(spreadsheet)


def to_csv(runs: Sequence[Run]) -> bytes:
    return b"".join(csv_pieces(runs))


def csv_pieces(runs: Sequence[Run]) -> Iterator[bytes]:
    """The header and then each run's rows, as UTF-8.

    The fixed columns come first, then the optional ones (with a dot) by name, then the revision,
    the ratio to the case's best, a model's original, the fidelity, how the weights are held, and
    the ranks.
    """
    names: set[str] = set()
    for run in runs:
        for result in run.results:
            names.update(_optional(run, result), *_points(result))
    columns = [*COLUMNS, *sorted(names), *_REVISION, *_VS_BEST, *_ORIGINAL, *_FIDELITY, *_WEIGHTS]
    columns += [*_RANKS, *_BUS]
    yield _lines([columns])
    for run in runs:
        yield _lines(_rows(run, columns))


def _lines(rows: Iterable[Iterable[Param | None]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def _rows(run: Run, columns: Sequence[str]) -> Iterator[Iterable[Param | None]]:
    of_run = {name: attrgetter(path)(run) for name, path in _RUN_FIELDS.items()}
    of_run["started"] = run.started.isoformat().replace("+00:00", "Z")
    of_run |= {name: read(run) for name, read in _REVISION.items()}
    empty = dict.fromkeys(columns) | _cells(of_run)
    for result in run.results:
        row = empty | _cells(_fixed(result) | _optional(run, result))
        for point in _points(result):
            yield (row | _cells(point)).values()


def _fixed(result: Result) -> dict[str, object]:
    values: dict[str, object] = {"rounds": len(result.rounds)}
    for path, fields in _by_record(result.ok).items():
        if (record := _follow(result, path) if path else result) is not None:
            for name, field in fields:
                values[name] = getattr(record, field)
    return values


@cache
def _by_record(ok: bool) -> dict[str, list[tuple[str, str]]]:
    """The columns and fields of each record in a result, so that a row finds the record once."""
    found = defaultdict(list)
    measured = _MEASURED | _VS_BEST | _FIDELITY | _WEIGHTS | _BUS if ok else {}
    paths = {**_FIELDS, **measured, "energy_reason": "energy.reason", **_EXPORT, **_ORIGINAL}
    for name, path in (paths | _RANKS).items():
        record, _, field = path.rpartition(".")
        found[record].append((name, field))
    return found


def _optional(run: Run, result: Result) -> dict[str, object]:
    values: dict[str, object] = {}
    for energy in result.other_energy if result.ok else ():
        values |= {f"energy.{energy.source}.{n}": getattr(energy, n) for n in _OTHER_ENERGY}
    if soak := result.soak:
        fade = asdict(soak.fade) if soak.fade and result.ok else {}
        own = {name: getattr(soak, name) for name in _SOAK} | {"over_limit": over_limit(result)}
        values |= {f"soak.{name}": value for name, value in (own | fade).items()}
    if trial := result.tune:
        own = asdict(trial.figures) if trial.figures and result.ok else {}
        own |= {name: getattr(trial.setting, name) for name in _SETTING}
        own |= {name: getattr(trial, name) for name in _TRIAL}
        own["best"] = trial.setting == run.best
        values |= {f"tune.{name}": value for name, value in own.items()}
    if result.phase:
        own = asdict(figures) if (figures := token_figures(result)) else {}
        values |= {f"tokens.{name}": own.get(name) for name in _TOKENS}
    values |= {_escaped(f"param.{name}"): value for name, value in result.params.items()}
    made_up = result.ran.made_up if result.ran else {}
    values |= {_escaped(f"made_up.{name}"): value for name, value in made_up.items()}
    values |= {_escaped(f"tag.{key}"): value for key, value in run.tags.items()}
    return values


def _points(result: Result) -> list[dict[str, object]]:
    """The extra columns of each of the result's rows. A load test has a row for each rate."""
    load = result.load
    if load is None or not result.ok:
        return [{}]
    whole = {f"load.{name}": getattr(load, name) for name in _LOAD} | {"load.missed": result.missed}
    rows = []
    for point in load.points:
        own = {n: value for n, value in asdict(point).items() if not n.endswith("energy")}
        own |= {f"energy.{name}": _follow(point.energy, name) for name in _POINT_ENERGY}
        own["given"] = point.offered_per_s in load.rates_per_s
        own["miss"] = point.miss(load.target_p99_s)
        rows.append(whole | {f"point.{name}": value for name, value in own.items()})
    return rows or [whole]


def _follow(record: object, path: str) -> object:
    for name in path.split("."):
        record = None if record is None else getattr(record, name)
    return record


def _cells(values: Mapping[str, Any]) -> dict[str, Param | None]:
    return {name: v if type(v) in _AS_THEY_ARE else _text(v) for name, v in values.items()}


def _text(value: object) -> str:
    match value:
        case str():
            return _escaped(value)
        case bool():
            return str(value).lower()
        case tuple():
            return _escaped("; ".join(value))
        case Mapping():
            return _escaped(pairs(dict(sorted(value.items()))))
        case _:
            return _escaped(str(value))

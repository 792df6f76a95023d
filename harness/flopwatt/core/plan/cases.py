"""Turns what the user asked for into cases. Runs in a worker, since it loads workloads."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from msgspec.structs import replace

from flopwatt.core.plan.cold import parse_caches
from flopwatt.core.plan.records import Case, CaseSet, Fault, Use
from flopwatt.core.plan.rules import Rule
from flopwatt.core.plan.sources import Source, find_suite, load_sources
from flopwatt.core.plan.suites import (
    located,
    parse_precisions,
)
from flopwatt.core.plan.values import convert, show
from flopwatt.core.plan.workloads import (
    build_graph,
    default_of,
    file_digest,
    with_defaults,
)
from flopwatt.forms.callable.benchmark import UNSTATED, Benchmark
from flopwatt.forms.callable.cases import benchmark_case, case_id, check_backend, precision_notes
from flopwatt.forms.onnx.cases import ModelWorkload, model_notes, shape_overrides
from flopwatt.forms.training.cases import STEP, parse_steps, takes_step, training_case, trains
from flopwatt.forms.transfer.cases import transfer_case
from flopwatt.forms.transfer.workload import Transfer
from flopwatt.graph.work import ELEMENT_BYTES, count, memory_needed
from flopwatt.schema.errors import UserError, unknown
from flopwatt.schema.result import Param, batch_among
from flopwatt.schema.run import Selection

MAX_CASES = 100_000

# Ops that only rearrange: with them, a graph of one kernel is still not a model.
_VIEWS = ("reshape", "slice", "transpose")

Sweeps = Mapping[str, tuple[Param, ...]]


@dataclass(frozen=True)
class _Grid:
    """A workload with every value that it is to take."""

    source: Source
    sweeps: Sweeps
    precisions: tuple[str, ...]

    @property
    def size(self) -> int:
        return math.prod(map(len, self.sweeps.values())) * len(self.precisions)


def expand(selection: Selection) -> CaseSet:
    """The cases that `selection` names, in order and each once."""
    precisions = parse_precisions(selection.precisions)
    caches = parse_caches(selection.caches)
    overrides = _overrides(selection.params)
    suite = find_suite(selection.what, precisions)
    sources, notes = load_sources(suite, selection.inputs)
    workloads = [source.workload for source in sources]
    overrides = {**overrides, **shape_overrides(selection, workloads)}
    known = {p.name.lower(): None for source in sources for p in source.workload.parameters}
    if any(takes_step(source.workload) for source in sources):
        known[STEP.name] = None
    for name in overrides:
        if name not in known:
            raise unknown("parameter", name, known)
    notes += precision_notes([(s.workload, precisions or s.entry.asked) for s in sources])
    grids = [_grid(source, overrides, precisions) for source in sources]
    if (total := sum(grid.size for grid in grids)) > MAX_CASES:
        raise UserError(
            f"The sweep of {selection.what} has {total:,} cases; the limit is {MAX_CASES:,}.",
            "Every combination of the lists is a case: shorten them, or split the run.",
        )
    keyword = (selection.keyword or "").strip().lower()
    cases: dict[str, Case] = {}
    faults = []
    for grid in grids:
        use = grid.source.entry.use
        try:
            with located(use.place):
                for case in _cases(grid, keyword, replace(use, caches=caches or use.caches)):
                    limits = (grid.source.entry.threshold, case.threshold, suite.threshold)
                    _add(cases, replace(case, threshold=next(filter(None, limits), None)))
        except UserError as error:
            if not overrides or use.where == Rule():
                raise
            faults.append(Fault(where=use.where, cause=error.cause, remedy=error.remedy))
    if not cases and faults:
        raise UserError(faults[0].cause, faults[0].remedy)
    if not cases:
        stem, _, _ = next(_points(grids[0]))
        raise UserError(
            f"No case id of {selection.what} contains {selection.keyword!r}.",
            f"Change -k or leave it out. The first id is {case_id(stem, grids[0].precisions[0])}.",
        )
    return CaseSet(
        suite=suite.name,
        rounds=suite.rounds,
        cases=tuple(cases.values()),
        notes=(*suite.notes, *notes, *model_notes(workloads)),
        faults=tuple(faults),
    )


def _overrides(params: Sweeps) -> Sweeps:
    merged: dict[str, tuple[Param, ...]] = {}
    for name, values in params.items():
        if not values:
            raise UserError(f"Parameter {name} has no value.", f"Write `-p {name}=VALUE`.")
        key = name.strip().lower()
        merged[key] = (*merged.get(key, ()), *values)
    return merged


def _grid(source: Source, overrides: Sweeps, precisions: tuple[str, ...]) -> _Grid:
    entry = source.entry
    sweeps: dict[str, tuple[Param, ...]] = {}
    known = [parameter.name.lower() for parameter in source.workload.parameters]
    implied = [STEP.name] if takes_step(source.workload) else []
    with located(entry.place):
        for name in entry.params:
            if name not in known + implied:
                raise unknown(f"{source.name} parameter", name, known + implied)
    for key, parameter in zip(known, source.workload.parameters, strict=True):
        if values := overrides.get(key) or entry.params.get(key):
            with located(None if key in overrides else entry.place):
                sweeps[parameter.name] = tuple(dict.fromkeys(convert(parameter, v) for v in values))
    if implied and (values := overrides.get(STEP.name) or entry.params.get(STEP.name)):
        with located(None if STEP.name in overrides else entry.place):
            sweeps[STEP.name] = parse_steps(values)
    if isinstance(source.workload, Benchmark):
        with located(entry.place):
            check_backend(source.workload)
        precisions = (source.workload.precision,)
    if isinstance(source.workload, Transfer):
        precisions = (UNSTATED,)
    if isinstance(source.workload, ModelWorkload):
        with located(entry.place):
            precisions = source.workload.precisions(precisions or entry.asked)
    return _Grid(source, sweeps, precisions or entry.precisions)


def _points(grid: _Grid) -> Iterator[tuple[str, dict[str, Param], dict[str, Param]]]:
    """Each combination's id up to the precision, the values that it shows, and all values."""
    workload = grid.source.workload
    if isinstance(workload, ModelWorkload):
        yield from workload.stems(grid.sweeps)
        return
    for combination in product(*grid.sweeps.values()):
        given = dict(zip(grid.sweeps, combination, strict=True))
        values = with_defaults(workload, given)
        shown = {
            p.name: values[p.name]
            for p in workload.parameters
            if not p.optional or values[p.name] != default_of(p, values)
        }
        if trains(workload, given):
            shown[STEP.name] = given[STEP.name]
        listing = ",".join(f"{name}={show(value)}" for name, value in shown.items())
        yield f"{grid.source.name}({listing})", shown, values


def _cases(grid: _Grid, keyword: str, use: Use) -> Iterator[Case]:
    source = grid.source
    kernels = _kernels(source)
    for stem, shown, values in _points(grid):
        if isinstance(source.workload, Benchmark):
            case = benchmark_case(source.workload, source.name, stem, shown, values, source.file)
            if keyword in case.id.lower():
                yield replace(case, uses=(use,), batch=batch_among(values))
            continue
        if isinstance(source.workload, Transfer):
            if keyword in stem.lower():
                yield replace(transfer_case(source.name, stem, values), uses=(use,))
            continue
        precisions = [p for p in grid.precisions if keyword in f"{stem}/{p}".lower()]
        if not precisions:
            continue
        if isinstance(source.workload, ModelWorkload):
            yield from source.workload.cases(stem, values, precisions, use)
            continue
        graph = build_graph(source.workload, values, stem, source.file)
        ops = [node.op for node in graph.nodes]
        elements = sum(each.tensor.size for each in graph.sources)
        for precision in precisions:
            case = Case(
                id=f"{stem}/{precision}",
                workload=source.name,
                params=shown,
                batch=batch_among(values),
                precision=precision,
                fingerprint=graph.fingerprint(precision),
                work=count(graph, precision),
                memory_bytes=memory_needed(graph, precision),
                file=source.file,
                file_digest=file_digest(source.file),
                kernels=tuple(kernels),
                source_bytes=elements * ELEMENT_BYTES[precision],
                ops=tuple(dict.fromkeys(ops)),
                labels=source.entry.labels,
                is_model=sum(op not in _VIEWS for op in ops) > 1,
                uses=(use,),
                magnifies_rounding=precision == "int8",
                exact_work=True,
            )
            yield training_case(case, graph) if trains(source.workload, shown) else case


def _kernels(source: Source) -> Sequence[tuple[str, str]]:
    kernels = [(kernel.backend, kernel.name) for kernel in source.workload.kernels]
    for backend, name in kernels:
        if kernels.count((backend, name)) > 1:
            raise UserError(
                f"{source.name} has two {backend} kernels named {name}.",
                "Rename one: a result is known by its kernel's name.",
            )
    return kernels


def _add(cases: dict[str, Case], case: Case) -> None:
    earlier = cases.setdefault(case.id, case)
    if earlier is case:
        return
    # A benchmark's fingerprint says nothing of its code.
    elsewhere = case.own_code and earlier.file != case.file
    if earlier.fingerprint != case.fingerprint or elsewhere:
        raise UserError(
            f"Two different workloads both give the case {case.id}.", "Rename one of them."
        )
    # A file may add kernels to an installed workload, and workers find them only by loading it.
    kept = case if earlier.file is None else earlier
    threshold = min(filter(None, (earlier.threshold, case.threshold)), default=None)
    kept = replace(kept, labels=(*earlier.labels, *case.labels))
    cases[case.id] = replace(kept, uses=(*earlier.uses, *case.uses), threshold=threshold)

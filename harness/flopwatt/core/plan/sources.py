"""From the name that the user gave to a suite, and from its entries to workloads."""

from dataclasses import dataclass
from pathlib import Path

from flopwatt import plugins
from flopwatt.core.plan.options import backend_of
from flopwatt.core.plan.shapes import SHAPE_SUFFIXES, read_shapes
from flopwatt.core.plan.suites import (
    SUITE_PREFIX,
    Entry,
    Suite,
    located,
    read_suite,
    split_workload,
    suite_names,
)
from flopwatt.core.plan.workloads import (
    BrokenPlugin,
    Defined,
    file_workloads,
    load_workload,
)
from flopwatt.forms.onnx.cases import ModelWorkload, load_model
from flopwatt.schema.errors import UserError, unknown


@dataclass(frozen=True)
class Source:
    """One workload of an entry."""

    name: str
    workload: Defined | ModelWorkload
    file: str | None
    entry: Entry


def find_suite(what: str, precisions: tuple[str, ...]) -> Suite:
    key = what.strip().lower()
    workloads = plugins.registered(plugins.WORKLOADS)
    suites = suite_names(workloads)
    if shipped := suites.get(key) or suites.get(key.removeprefix(SUITE_PREFIX)):
        return read_suite(shipped)
    if key in workloads:
        return Suite(name=key, entries=(Entry(workload=key),))
    name, file = split_workload(what, Path())
    if file is not None:
        return Suite(name=file.stem, entries=(Entry(workload=name, file=file),))
    if key.endswith(".toml"):
        return read_suite(Path(what))
    if key.endswith(SHAPE_SUFFIXES):
        return read_shapes(Path(what), use_dtype=not precisions)
    error = unknown("suite or workload", what, [*suites, *workloads])
    raise UserError(error.cause, f"{error.remedy} Or name a .csv, .onnx, .toml or .py file.")


def load_sources(suite: Suite, inputs: str | None) -> tuple[list[Source], list[str]]:
    """Each entry's workloads, and notes on what will not be measured."""
    sources: list[Source] = []
    broken: list[BrokenPlugin] = []
    for entry in suite.entries:
        try:
            with located(entry.place):
                if entry.file and entry.file.suffix.lower() == ".onnx":
                    model = load_model(entry.file, inputs)
                    sources.append(Source(model.name, model, None, entry))
                    continue
                file = str(entry.file.resolve()) if entry.file else None
                names = [entry.workload.lower()] if entry.workload else []
                if entry.file and not names:
                    names = list(file_workloads(entry.file))
                sources += [Source(n, load_workload(n, file), file, entry) for n in names]
        except BrokenPlugin as error:
            broken.append(error)
    if not sources:
        raise UserError(broken[0].cause, broken[0].remedy)
    notes = [f"{error.cause} Its cases are left out. {error.remedy}" for error in broken]
    backends = plugins.registered(plugins.BACKENDS)
    notes += [
        f"The kernel {kernel.name} of {source.name} is left out: "
        f"there is no backend named {kernel.backend!r}."
        for source in sources
        for kernel in source.workload.kernels
        if kernel.backend not in backends
    ]
    notes += [
        f"The option {name} is left out: there is no backend named {backend_of(name)!r}."
        for source in sources
        for name in source.entry.use.options
        if backend_of(name) not in backends
    ]
    return sources, list(dict.fromkeys(notes))

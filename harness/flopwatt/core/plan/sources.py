"""From the name that the user gave to a suite, and from its entries to workloads."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from flopwatt import plugins
from flopwatt.core.plan.form import WorkloadSpec
from flopwatt.core.plan.hub_names import hub_name, is_model_folder, names_hub
from flopwatt.core.plan.options import backend_of
from flopwatt.core.plan.shapes import SHAPE_SUFFIXES, read_shapes
from flopwatt.core.plan.suites import (
    SUITE_PREFIX,
    Suite,
    SuiteEntry,
    located,
    read_suite,
    split_workload,
    suite_names,
)
from flopwatt.core.plan.workloads import (
    BrokenPlugin,
    broken_forms,
    file_workloads,
    load_spec,
    recognise,
)
from flopwatt.schema.errors import UserError, unknown


@dataclass(frozen=True)
class LoadedWorkload:
    """One workload of a suite's entry."""

    spec: WorkloadSpec
    # The `.py` file that defines it.
    file: str | None
    entry: SuiteEntry


def load_suite(
    what: str, precisions: tuple[str, ...], parameters: Collection[str] = ()
) -> tuple[Suite, list[LoadedWorkload], list[str]]:
    """The suite that `what` stands for, its workloads, and notes on what will not be measured."""
    workloads = plugins.registered(plugins.WORKLOADS)
    if suite := find_suite(what, precisions, parameters):
        loaded, notes = _load_entries(suite)
    elif spec := _recognise_file(Path(), what):
        entry = SuiteEntry(workload=what)
        whole = names_hub(what) or is_model_folder(Path(what))
        suite = Suite(name=spec.name if whole else Path(what).stem, entries=(entry,))
        loaded, notes = [LoadedWorkload(spec, None, entry)], []
    else:
        error = unknown("suite or workload", what, [*suite_names(workloads), *workloads])
        others = (
            "Or name a .csv, .onnx, .pt2, .tflite, .gguf, .toml or .py file, "
            "or a hub model as hf:ORG/NAME."
        )
        raise UserError(error.cause, f"{error.remedy} {others}{broken_forms()}")
    wanted = {each.spec.rounds if each.entry.place is None else None for each in loaded}
    if len(wanted) == 1 and (rounds := wanted.pop()):
        suite = replace(suite, rounds=rounds[0], budget_s=rounds[1])
    return suite, loaded, list(dict.fromkeys([*notes, *_unknown_backends(loaded)]))


def find_suite(
    what: str, precisions: tuple[str, ...] = (), parameters: Collection[str] = ()
) -> Suite | None:
    """None where `what` is for a form to recognise. No workload is loaded.

    `precisions` and `parameters` are those that the user sets.
    """
    if names_hub(what):
        return None
    key = what.strip().lower()
    workloads = plugins.registered(plugins.WORKLOADS)
    suites = suite_names(workloads)
    if shipped := suites.get(key) or suites.get(key.removeprefix(SUITE_PREFIX)):
        return replace(read_suite(shipped), shipped=True)
    if key in workloads:
        return Suite(name=key, entries=(SuiteEntry(workload=key),))
    name, file = split_workload(what, Path())
    if file is not None:
        return Suite(name=file.stem, entries=(SuiteEntry(workload=name, file=file),))
    if key.endswith(".toml"):
        return read_suite(Path(what))
    if key.endswith(SHAPE_SUFFIXES):
        layers = "int4" in precisions or "sparsity" in parameters
        return read_shapes(Path(what), use_dtype=not precisions, layers=layers)
    return None


def _load_entries(suite: Suite) -> tuple[list[LoadedWorkload], list[str]]:
    loaded: list[LoadedWorkload] = []
    broken: list[BrokenPlugin] = []
    notes: list[str] = []
    for entry in suite.entries:
        name = (entry.workload or "").lower()
        if entry.file is None and plugins.replaces_built_in(plugins.WORKLOADS, name):
            # A shipped suite's parameters are those of the built-in workload.
            outcome = "its cases are left out" if suite.shipped else "the plugin's is used"
            notes.append(f"A plugin replaces the built-in workload {name}, so {outcome}.")
            if suite.shipped:
                continue
        try:
            with located(entry.place):
                file = str(entry.file.resolve()) if entry.file else None
                loaded += [LoadedWorkload(each, file, entry) for each in _specs(entry, file)]
        except BrokenPlugin as error:
            broken.append(error)
    if not loaded and not broken:
        raise UserError(
            f"Plugins replace every workload of the suite {suite.name}.",
            "Uninstall them, or run a workload by its name.",
        )
    if not loaded:
        raise UserError(broken[0].cause, broken[0].remedy)
    notes += [f"{error.cause} Its cases are left out. {error.remedy}" for error in broken]
    return loaded, notes


def _specs(entry: SuiteEntry, file: str | None) -> list[WorkloadSpec]:
    if entry.workload is None:
        return [load_spec(name, file) for name in file_workloads(Path(str(file)))]
    name = entry.workload.lower()
    known = file is not None or name in plugins.registered(plugins.WORKLOADS)
    spec = None if known else _recognise_file(entry.folder, entry.workload)
    return [spec or load_spec(name, file)]


def _recognise_file(folder: Path, name: str) -> WorkloadSpec | None:
    if names_hub(name):
        return recognise(hub_name(name))
    return None if "\0" in name or not name.strip() else recognise(folder / name)


def _unknown_backends(loaded: list[LoadedWorkload]) -> list[str]:
    backends = plugins.registered(plugins.BACKENDS)
    kernels = [
        f"The kernel {kernel.name} of {each.spec.name} is left out: "
        f"there is no backend named {kernel.backend!r}."
        for each in loaded
        for kernel in each.spec.kernels
        if kernel.backend not in backends
    ]
    return kernels + [
        f"The option {name} is left out: there is no backend named {backend_of(name)!r}."
        for each in loaded
        for name in each.entry.use.options
        if backend_of(name) not in backends
    ]

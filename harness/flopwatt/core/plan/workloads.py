"""Loads workloads from plugins and from users' Python files."""

import hashlib
import sys
import traceback
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import ModuleType

from flopwatt import plugins
from flopwatt.core.plan.records import TRAINING, Case
from flopwatt.forms.callable.benchmark import Benchmark
from flopwatt.forms.transfer.workload import Transfer
from flopwatt.graph.ir import Graph
from flopwatt.graph.training import step_fingerprint
from flopwatt.graph.workload import FunctionWorkload, Parameter, Workload
from flopwatt.schema.errors import UserError, unknown
from flopwatt.schema.result import Param

Defined = Workload | Benchmark | Transfer


class BrokenPlugin(UserError):
    """An installed workload that fails to load."""


def load_workload(name: str, file: str | None = None) -> Defined:
    """The workload of that name, in any letter case: from `file`, or else from the plugins."""
    key = name.strip().lower()
    if file is not None:
        defined = file_workloads(Path(file))
        if key not in defined:
            raise unknown(f"workload of {file}:", name, defined)
        return defined[key]
    points = plugins.registered(plugins.WORKLOADS)
    if key not in points:
        raise unknown("workload", name, points)
    point = points[key]
    try:
        loaded = point.load()
        if not _is_workload(loaded):
            raise TypeError(f"{point.value} is not a workload; decorate it with @flopwatt.workload")
    except (Exception, SystemExit) as error:
        raise BrokenPlugin(
            f"The workload {key} failed to load: {_describe(error)}.",
            f"Repair or reinstall {point.dist.name if point.dist else point.module}.",
        ) from None
    workload: Defined = loaded
    return workload


def file_workloads(file: Path) -> Mapping[str, Defined]:
    """The workloads that a Python file defines or adds a kernel to, by lower-case name."""
    return _file_workloads(file.resolve())


def build(case: Case) -> tuple[Workload, Graph]:
    """A case's workload and graph."""
    workload = load_workload(case.workload, case.file)
    if isinstance(workload, Benchmark | Transfer):
        raise _changed(case)
    graph = build_graph(workload, with_defaults(workload, case.params), case.id, case.file)
    fingerprint = step_fingerprint if case.form == TRAINING else Graph.fingerprint
    if fingerprint(graph, case.precision) != case.fingerprint:
        raise UserError(
            f"{case.id} does not build the graph that was planned.",
            "Leave the workload unchanged during a run, and build it from its parameters alone.",
        )
    if file_digest(case.file) != case.file_digest:
        raise _changed(case)
    return workload, graph


def load_benchmark(case: Case) -> Benchmark:
    found = load_workload(case.workload, case.file)
    if not isinstance(found, Benchmark) or file_digest(case.file) != case.file_digest:
        raise _changed(case)
    return found


def _changed(case: Case) -> UserError:
    return UserError(f"{case.file or case.workload} changed during the run.", "Start a new run.")


@cache
def file_digest(file: str | None) -> str | None:
    return None if file is None else hashlib.sha256(Path(file).read_bytes()).hexdigest()[:16]


def with_defaults(workload: Defined, given: Mapping[str, Param]) -> dict[str, Param]:
    """A value for every parameter, in declared order."""
    values: dict[str, Param] = {}
    for parameter in workload.parameters:
        name = parameter.name
        value = given.get(name, default_of(parameter, values))
        if value is None:
            raise UserError(
                f"{workload.name} has no default for {name}.",
                f"Give a value with `-p {name}=VALUE`, or in the suite's `params`.",
            )
        values[name] = value
    return values


def default_of(parameter: Parameter, values: Mapping[str, Param]) -> Param | None:
    """What a parameter is when left out, given the `values` of those before it."""
    return parameter.default if parameter.same_as is None else values[parameter.same_as]


def build_graph(
    workload: Workload, params: Mapping[str, Param], label: str, file: str | None
) -> Graph:
    """The graph for a value of every parameter; `label` names the case in errors."""
    try:
        return workload.build(params)
    except UserError:
        raise
    except ValueError as error:
        raise UserError(
            f"Cannot build {label}{place_in(error, file)}: {str(error).rstrip('.')}.",
            "Choose parameters that fit together; in a sweep, every combination must.",
        ) from None
    except (Exception, SystemExit) as error:
        if file is None:
            raise
        raise UserError(
            f"Cannot build {label}{place_in(error, file)}: {_describe(error)}.",
            "Correct the workload's code.",
        ) from None


@cache
def _file_workloads(file: Path) -> dict[str, Defined]:
    module = _execute(file)
    found: dict[str, Defined] = {}
    for value in list(vars(module).values()):
        if not _is_workload(value) or _merely_imported(value, module):
            continue
        if found.setdefault(value.name.lower(), value) is not value:
            raise UserError(f"{file} has two workloads named {value.name}.", "Rename one of them.")
    if not found:
        raise UserError(
            f"{file} defines no workload.",
            "Decorate a function in it with @flopwatt.workload or @flopwatt.benchmark.",
        )
    return found


def _execute(file: Path) -> ModuleType:
    try:
        source = file.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}.", "Check the path.") from None
    # A name of its own, and last on the path: a file called torch.py must not hide the runtime.
    module = ModuleType(f"flopwatt_file_{hashlib.sha256(bytes(file)).hexdigest()[:12]}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    try:
        exec(compile(source, str(file), "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[module.__name__]
        raise UserError(
            f"Cannot load the workload file{place_in(error, str(file))}: {_describe(error)}.",
            "Correct the file, or install what it imports.",
        ) from None
    return module


def _is_workload(value: object) -> bool:
    # A class passes the protocol's check too, since it has the attributes of its instances.
    return not isinstance(value, type | ModuleType) and isinstance(value, Defined)


def _merely_imported(workload: Defined, module: ModuleType) -> bool:
    origin = (
        workload.definition
        if isinstance(workload, FunctionWorkload | Benchmark)
        else type(workload)
    )
    home = sys.modules.get(origin.__module__, module)
    extended = any(
        getattr(kernel.function, "__module__", None) == module.__name__
        for kernel in workload.kernels
    )
    return home is not module and not extended and any(v is workload for v in vars(home).values())


def place_in(error: BaseException, file: str | None) -> str:
    """The user's file with the innermost of its lines that led to `error`, in brackets."""
    if file is None:
        return ""
    frames = [(f.filename, f.lineno) for f in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        frames.append((error.filename or "", error.lineno))
    lines = [line for name, line in frames if name == file and line]
    # A module beside the file may be where it went wrong, or may have given the call itself.
    beside = [
        f"{name}, line {line}"
        for name, line in frames
        if name != file and Path(name).parent == Path(file).parent
    ]
    places = [f"{file}, line {lines[-1]}"] if lines else []
    return f" ({'; '.join([*places, *beside[-1:]]) or file})"


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split()).rstrip('.')}"

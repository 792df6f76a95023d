"""Loads forms from plugins, and workloads from plugins and from users' Python files."""

from __future__ import annotations

import hashlib
import sys
import traceback
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from importlib.metadata import EntryPoint
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from flopwatt import plugins
from flopwatt.core.plan.project import make_importable, source_folders
from flopwatt.graph.workload import Parameter, Workload
from flopwatt.schema.errors import UserError, describe_error, unknown
from flopwatt.schema.result import Param

if TYPE_CHECKING:
    from flopwatt.core.plan.form import Form, WorkloadSpec

_FORM_METHODS = ("recognise", "expand", "refusal", "reference", "ready")


class BrokenPlugin(UserError):
    """An installed workload or form that fails to load."""


class Declined(UserError):
    """Why a form does not take a folder or a hub model. It is shown only if no other form does."""


@cache
def load_form(name: str) -> Form:
    points = plugins.registered(plugins.FORMS)
    if name not in points:
        raise BrokenPlugin(
            f"The form {name} is not installed.", "Reinstall the package that provides it."
        )
    point = points[name]
    try:
        form: Form = point.load()
        if isinstance(form, type) or not all(hasattr(form, each) for each in _FORM_METHODS):
            raise TypeError(f"{point.value} is not an instance of a subclass of flopwatt.Form")
    except (Exception, SystemExit) as error:
        raise _broken("form", point, error) from None
    return form


def recognise(what: object) -> WorkloadSpec | None:
    """Ask each form in turn, loading no more of them than that takes."""
    declined: list[Declined] = []
    for name in _forms_to_ask(what):
        try:
            if (spec := load_form(name).recognise(what)) is not None:
                return replace(spec, form=name)
        except BrokenPlugin:
            continue
        except Declined as error:
            declined.append(error)
    if declined:
        raise declined[0]
    return None


def _forms_to_ask(what: object) -> list[str]:
    """Ours come first, but for the files that only a plugin could run in earlier releases."""
    forms = plugins.registered(plugins.FORMS)
    if isinstance(what, Path) and what.suffix.lower() in (".tflite", ".gguf"):
        return sorted(forms, key=lambda name: plugins.is_built_in(forms[name]))
    return list(forms)


def broken_forms() -> str:
    """Sentences to add to an error, since a form that fails to load recognises nothing."""
    text = ""
    for name in plugins.registered(plugins.FORMS):
        try:
            load_form(name)
        except BrokenPlugin as error:
            text += f" {error.cause} {error.remedy}"
    return text


def load_spec(name: str, file: str | None = None) -> WorkloadSpec:
    """The workload of that name, in any letter case: from `file`, or else from the plugins."""
    key = name.strip().lower()
    if file is not None:
        defined = file_workloads(Path(file))
        if key not in defined:
            raise unknown(f"workload of {file}:", name, defined)
        return replace(defined[key], name=key)
    points = plugins.registered(plugins.WORKLOADS)
    if key not in points:
        raise unknown("workload", name, points)
    point = points[key]
    try:
        spec = _recognise_object(point.load())
        if spec is None:
            raise TypeError(
                f"{point.value} is not a workload; decorate it with @flopwatt.workload."
                + broken_forms()
            )
    except (Exception, SystemExit) as error:
        raise _broken("workload", point, error) from None
    return replace(spec, name=key)


def file_workloads(file: Path) -> Mapping[str, WorkloadSpec]:
    """The workloads that a Python file defines or adds a kernel to, by lower-case name."""
    return _file_workloads(file.resolve())


def _broken(kind: str, point: EntryPoint, error: BaseException) -> BrokenPlugin:
    return BrokenPlugin(
        f"The {kind} {point.name.lower()} failed to load: {describe_error(error)}.",
        f"Repair or reinstall {point.dist.name if point.dist else point.module}.",
    )


@cache
def file_digest(file: str | None) -> str | None:
    if file is None:
        return None
    with Path(file).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]


def with_defaults(
    workload: WorkloadSpec | Workload, given: Mapping[str, Param]
) -> dict[str, Param]:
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


@cache
def _file_workloads(file: Path) -> dict[str, WorkloadSpec]:
    module = _execute(file)
    found: dict[str, WorkloadSpec] = {}
    for value in list(vars(module).values()):
        spec = _recognise_object(value)
        if spec is None or _merely_imported(value, spec, module):
            continue
        if found.setdefault(spec.name.lower(), spec).workload is not spec.workload:
            raise UserError(f"{file} has two workloads named {spec.name}.", "Rename one of them.")
    if not found:
        raise UserError(
            f"{file} defines no workload.",
            "Decorate a function in it with @flopwatt.workload or @flopwatt.benchmark. "
            "For pytest's benchmarks, use `flopwatt ab` or pytest itself." + broken_forms(),
        )
    return found


def _execute(file: Path) -> ModuleType:
    try:
        source = file.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}.", "Check the path.") from None
    # A name of its own: a file called torch.py must not hide the runtime.
    module = ModuleType(f"flopwatt_file_{hashlib.sha256(bytes(file)).hexdigest()[:12]}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    make_importable(file.parent, *source_folders(file.parent))
    try:
        exec(compile(source, str(file), "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[module.__name__]
        raise UserError(
            f"Cannot load the workload file{place_in(error, str(file))}: {describe_error(error)}.",
            "Correct the file, or install what it imports.",
        ) from None
    return module


def _recognise_object(value: object) -> WorkloadSpec | None:
    # A class has the attributes of its instances, and a path in a variable is not a request to run.
    return None if isinstance(value, type | ModuleType | Path) else recognise(value)


def _merely_imported(value: object, spec: WorkloadSpec, module: ModuleType) -> bool:
    """Whether another module defines the workload, and this one adds no kernel to it."""
    decorated = getattr(value, "definition", None)
    home = sys.modules.get(getattr(decorated, "__module__", type(value).__module__), module)
    extended = any(
        getattr(kernel.function, "__module__", None) == module.__name__ for kernel in spec.kernels
    )
    return home is not module and not extended and any(v is value for v in vars(home).values())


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

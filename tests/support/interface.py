"""The public interface, one fact a line. `python tests/support/interface.py` prints it."""

import inspect
from enum import Enum
from importlib.metadata import distribution

import typer

import flopwatt
from flopwatt.cli.app import app


def _shown(default):
    default = default.value if isinstance(default, Enum) else default
    return repr(default) if isinstance(default, str | int | float | tuple | None) else "..."


def command_facts():
    for name, command in typer.main.get_command(app).commands.items():
        yield f"flopwatt {name}"
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        for p in command.params:
            value = "required" if p.required else f"default {_shown(p.default)}"
            if p in arguments:
                yield f"flopwatt {name} argument {arguments.index(p)}, {p.nargs} values, {value}"
                continue
            kind = "switch" if p.is_flag else "repeatable" if p.multiple else "value"
            for flag in (*p.opts, *p.secondary_opts):
                yield f"flopwatt {name} {flag} {kind}, {value}"
                for choice in type(p.default) if isinstance(p.default, Enum) else ():
                    yield f"flopwatt {name} {flag} {_shown(choice)}"


def _call_facts(name, function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # a built-in has none
        return
    for position, p in enumerate(parameters):
        place = "keyword" if p.kind is p.KEYWORD_ONLY else f"position {position}"
        value = "required" if p.default is p.empty else f"default {_shown(p.default)}"
        yield f"{name}({p.name}) {place}, {value}"


def python_facts():
    for name in flopwatt.__all__:
        yield name
        value = getattr(flopwatt, name)
        if inspect.isfunction(value) or inspect.isclass(value):
            yield from _call_facts(name, value)
        if inspect.isclass(value):
            members = {*vars(value), *vars(value).get("__annotations__", ())}
            for member in sorted(m for m in members if not m.startswith("_")):
                yield f"{name}.{member}"
                if inspect.isfunction(method := vars(value).get(member)):
                    yield from _call_facts(f"{name}.{member}", method)


def package_facts():
    package = distribution("flopwatt")
    yield from (f"extra {name}" for name in package.metadata.get_all("Provides-Extra"))
    yield from (f"entry point {point.group} {point.name}" for point in package.entry_points)


def facts():
    return [*command_facts(), *python_facts(), *package_facts()]


if __name__ == "__main__":
    print(*facts(), sep="\n")

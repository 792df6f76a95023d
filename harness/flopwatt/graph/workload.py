"""The workload protocol, and the decorator that makes a workload of a function."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar, overload, runtime_checkable

from flopwatt.graph.builder import Builder
from flopwatt.graph.ir import Graph, Tensor
from flopwatt.schema.precision import WITH_INT4, parse_precision
from flopwatt.schema.result import Param

Definition = Callable[..., Tensor | Sequence[Tensor]]
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class _SameAs:
    name: str


def SameAs(name: str) -> Any:
    """A default that follows an earlier parameter: `kv_heads: int = SameAs("heads")`."""
    return _SameAs(name)


@dataclass(frozen=True)
class Parameter:
    """One parameter of a workload."""

    name: str
    type: type[Param]
    # None where the user must give a value, or where `same_as` gives it.
    default: Param | None = None
    same_as: str | None = None
    # A case id leaves out an optional parameter at its default.
    optional: bool = False
    # For text: the only values that it takes, in lower case. Empty where any will do.
    choices: tuple[str, ...] = ()
    # For a whole number: the lowest that it takes. If not given, 1 or a lower default.
    least: int | None = None
    # For one that a form adds: the only precisions whose cases have it. Empty where all do.
    precisions: tuple[str, ...] = ()
    # For one that a form adds: -p passes it by where any workload has its own of that name.
    gives_way: bool = False
    # For one that a form adds: only cases with this value of another such parameter have it.
    needs: tuple[str, Param] | None = None

    def bears_on(self, precision: str, given: Mapping[str, Param] | None = None) -> bool:
        """Whether a case has it, where `given` holds the parameters that the user set."""
        wanted = self.needs is None or self.needs in (given or {}).items()
        return wanted and (not self.precisions or precision in self.precisions)


@dataclass(frozen=True)
class Kernel:
    """A workload's own callable for one backend.

    It takes the graph's inputs and weights, in the order in which they were declared and as the
    backend's own arrays, and returns the output or a sequence of them.
    """

    backend: str
    name: str
    function: Callable[..., Any]


@runtime_checkable
class Workload(Protocol):
    """A parameterised computation, found through the `flopwatt.workloads` entry points."""

    @property
    def name(self) -> str: ...

    @property
    def summary(self) -> str: ...

    @property
    def parameters(self) -> Sequence[Parameter]: ...

    @property
    def tolerance(self) -> Mapping[str, float]:
        """The relative L2 error allowed, for each precision where the default does not suit."""

    @property
    def kernels(self) -> Sequence[Kernel]: ...

    def build(self, params: Mapping[str, Param]) -> Graph:
        """The graph for a value of every parameter. Raises `ValueError` if they do not fit."""


@dataclass(frozen=True)
class FunctionWorkload:
    """What `@workload` returns."""

    name: str
    summary: str
    parameters: tuple[Parameter, ...]
    tolerance: Mapping[str, float]
    definition: Definition
    kernels: list[Kernel] = field(default_factory=list)

    def build(self, params: Mapping[str, Param]) -> Graph:
        builder = Builder()
        return builder.finish(self.definition(builder, **params))

    def kernel(self, backend: str) -> Callable[[Function], Function]:
        """Decorate a function to measure it on `backend` beside the standard lowering."""

        def register(function: Function) -> Function:
            self.kernels.append(Kernel(backend.lower(), function.__name__, function))
            return function

        return register


@overload
def workload(definition: Definition, /) -> FunctionWorkload: ...
@overload
def workload(*, tolerance: Mapping[str, float]) -> Callable[[Definition], FunctionWorkload]: ...
def workload(
    definition: Definition | None = None, /, *, tolerance: Mapping[str, float] | None = None
) -> FunctionWorkload | Callable[[Definition], FunctionWorkload]:
    """Make a workload of `function(builder, parameter=default, ...)`.

    Keyword-only parameters are optional: a case id leaves them out at their defaults.
    """

    def define(function: Definition) -> FunctionWorkload:
        summary = (inspect.getdoc(function) or "").partition("\n")[0]
        given = (tolerance or {}).items()
        limits = {parse_precision(name, WITH_INT4): limit for name, limit in given}
        name = function.__name__
        return FunctionWorkload(name, summary, parameters_of(function), limits, function)

    return define if definition is None else define(definition)


_TYPES: dict[str, type[Param]] = {"bool": bool, "int": int, "float": float, "str": str}


def parameters_of(function: Callable[..., object], supplied: int = 1) -> tuple[Parameter, ...]:
    """A function's parameters, apart from the first ones, which flopwatt supplies."""
    arguments = list(inspect.signature(function).parameters.values())[supplied:]
    parameters: dict[str, Parameter] = {}
    for argument in arguments:
        parameters[argument.name] = _parameter(argument, parameters)
    return tuple(parameters.values())


def _parameter(argument: inspect.Parameter, earlier: Mapping[str, Parameter]) -> Parameter:
    name, default = argument.name, argument.default
    optional = argument.kind is argument.KEYWORD_ONLY
    if isinstance(default, _SameAs):
        if default.name not in earlier:
            raise TypeError(f"{name} follows {default.name!r}, which must come before it")
        return Parameter(name, earlier[default.name].type, same_as=default.name, optional=optional)
    # The annotation is text under `from __future__ import annotations`.
    annotation = getattr(argument.annotation, "__name__", argument.annotation)
    kind = _TYPES.get(str(annotation)) or _TYPES.get(type(default).__name__)
    if kind is None or default is None:
        raise TypeError(f"parameter {name} must be an int, float, bool or str, with that default")
    if default is argument.empty:
        return Parameter(name, kind)
    return Parameter(name, kind, kind(default), optional=optional)

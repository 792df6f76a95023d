"""The decorator for a function that builds a PyTorch model."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from flopwatt.core.plan.form import WorkloadSpec
from flopwatt.core.plan.workloads import load_spec
from flopwatt.forms.torch_model.source import Source, spec_of
from flopwatt.graph.workload import Parameter, parameters_of
from flopwatt.schema.result import Param


@dataclass(frozen=True, kw_only=True)
class Definition:
    """What `@model` returns. Calling it calls the function."""

    definition: Callable[..., Any]
    parameters: tuple[Parameter, ...]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.definition(*args, **kwargs)


def model(function: Callable[..., Any], /) -> Definition:
    """Make a model of `function(parameter=default, ...)`.

    The function returns an `nn.Module` and its example inputs: a tuple, a dict or one tensor.
    """
    if not inspect.isfunction(function):
        raise TypeError("@flopwatt.model goes on a function that returns a module and its inputs")
    return Definition(definition=function, parameters=parameters_of(function, supplied=0))


def recognise(found: Definition) -> WorkloadSpec:
    function = found.definition
    source = Source(name=function.__name__, builder=f"{__name__}:build")
    summary = (inspect.getdoc(function) or "").partition("\n")[0]
    spec = spec_of(source, found.parameters, summary=summary)
    return replace(spec, workload=found)


def source_of(spec: WorkloadSpec, file: str | None) -> Source:
    """The spec's source. That of a function says where a worker finds it again."""
    if isinstance(spec.workload, Source):
        return spec.workload
    return Source(name=spec.name, builder=f"{__name__}:build", location=file or "")


def build(source: Source, values: Mapping[str, Param]) -> Any:
    return load_spec(source.name, source.location or None).workload(**values)

"""What `flopwatt list` shows. Runs in a worker, since it loads every workload."""

from importlib.resources.abc import Traversable

from flopwatt import plugins
from flopwatt.core.plan.records import Catalogue, Listing
from flopwatt.core.plan.suites import read_suite, suite_names
from flopwatt.core.plan.values import show
from flopwatt.core.plan.workloads import BrokenPlugin, load_spec
from flopwatt.graph.workload import Parameter
from flopwatt.schema.errors import UserError


def catalogue() -> Catalogue:
    """Every installed workload and shipped suite, with the reason where one fails to load."""
    workloads = plugins.registered(plugins.WORKLOADS)
    return Catalogue(
        workloads=tuple(_workload(name) for name in workloads),
        suites=tuple(_suite(name, file) for name, file in suite_names(workloads).items()),
    )


def _workload(name: str) -> Listing:
    try:
        workload = load_spec(name)
    except BrokenPlugin as error:
        return Listing(name=name, summary="", problem=f"{error.cause} {error.remedy}")
    defaults = {parameter.name: _default(parameter) for parameter in workload.parameters}
    return Listing(name=name, summary=workload.summary, parameters=defaults)


def _default(parameter: Parameter) -> str:
    if parameter.same_as is not None:
        return parameter.same_as
    return "(required)" if parameter.default is None else show(parameter.default)


def _suite(name: str, file: Traversable) -> Listing:
    try:
        return Listing(name=name, summary=read_suite(file).description)
    except UserError as error:
        return Listing(name=name, summary="", problem=f"{error.cause} {error.remedy}")

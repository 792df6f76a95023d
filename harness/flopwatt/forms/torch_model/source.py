"""Where a PyTorch model comes from: a `.pt2` file, a decorated function or a hub."""

from collections.abc import Mapping, Sequence
from pkgutil import resolve_name
from typing import Any

from msgspec import Struct

from flopwatt.core.plan.form import WorkloadSpec
from flopwatt.graph.workload import Parameter
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Param

BATCH = "batch"
# Each round loads the model anew on every runtime, so more go only to the close calls.
_ROUNDS, _BUDGET_S = 3, 30.0


class Source(Struct, frozen=True, kw_only=True):
    """All that a worker needs to build the model."""

    # As case ids show it.
    name: str
    # `package.module:function`, called as `function(source, values)` with every parameter's value.
    # It returns the `nn.Module` and its example inputs: a tuple, a dict or one tensor.
    builder: str
    # For the builder: a file or a folder.
    location: str = ""
    # A digest of all that decides the module and its examples, apart from the parameters. With
    # one, a second run plans and converts without building the model. None for a user's code.
    digest: str | None = None
    # The packages whose code the builder runs. Another version may give another graph.
    packages: tuple[str, ...] = ()
    # By input and axis, the parameter that sets that size and leaves the module as it is. One
    # export then serves all its values. The batch, on each input's first axis, need not be listed.
    axes: dict[str, dict[int, str]] = {}
    # The commit of a model that came from a hub.
    revision: str | None = None
    # The largest value that a parameter may take, where the model has a limit.
    most: dict[str, int] = {}
    # For the user: what of the model is timed, where that is not all of it.
    note: str | None = None

    def check(self, values: Mapping[str, Param]) -> None:
        for name, most in self.most.items():
            if int(values.get(name, 0)) > most:
                raise UserError(
                    f"{self.name} takes a {name} of at most {most}, not {values[name]}.",
                    f"Give -p {name}={most} or less.",
                )

    def build(self, values: Mapping[str, Param]) -> tuple[Any, Any]:
        built: tuple[Any, Any] = resolve_name(self.builder)(self, values)
        return built


def spec_of(
    source: Source,
    parameters: Sequence[Parameter] = (),
    inputs: Sequence[str] = (),
    summary: str = "",
) -> WorkloadSpec:
    """What `recognise` gives. `inputs` are the names that --shape and --value may set.

    Where `batch` is not among the `parameters`, the form sets it by repeating the examples.
    """
    taken = {parameter.name.lower() for parameter in parameters}
    implied = [Parameter(BATCH, int), *(Parameter(name, str) for name in inputs)]
    return WorkloadSpec(
        name=source.name,
        workload=source,
        summary=summary,
        parameters=tuple(parameters),
        implied=[each for each in implied if each.name.lower() not in taken],
        inputs=tuple(inputs),
        rounds=(_ROUNDS, _BUDGET_S),
    )

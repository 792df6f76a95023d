"""The decorator for users' own code, which is timed as it stands and has no graph."""

import inspect
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, overload

from flopwatt.graph.tolerance import DEEP, FP32
from flopwatt.graph.workload import Parameter, parameters_of
from flopwatt.schema.errors import UserError
from flopwatt.schema.precision import UNSTATED, parse_precision
from flopwatt.schema.quantities import parse_fraction
from flopwatt.schema.result import Param, Work

# The backend whose CPU target stands for plain Python.
_PLAIN = "numpy"
# A parameter with one of these names gives the precision, if its value spells one.
_PRECISION_PARAMETERS = ("precision", "dtype")
# As a `dtype` of NumPy's, these are 64 bits wide, so they do not say which precision is meant.
_AMBIGUOUS_DTYPES = ("f8", "i8", "float")

SetUp = Callable[..., object]


class Timed:
    """`function(*arguments)`, with the outputs that it should give and the work that it does.

    `reset()` runs before each call, untimed, to restore whatever the call changes.
    `tolerance` replaces the benchmark's for this case.
    """

    def __init__(
        self,
        function: Callable[..., object],
        /,
        *arguments: Any,
        expected: object = None,
        flops: float | None = None,
        bytes: float | None = None,
        items: int = 1,
        reset: Callable[[], object] | None = None,
        tolerance: float | None = None,
    ) -> None:
        if reset is not None and not callable(reset):
            raise TypeError("reset must be a function, such as `lambda: np.copyto(x, original)`")
        self.reset = reset
        self.tolerance = None if tolerance is None else _tolerance(tolerance)
        self.function = function
        self.arguments = arguments
        self.expected = expected
        self.work = Work(
            flops=None if flops is None else _count("flops", flops),
            bytes=None if bytes is None else _count("bytes", bytes),
            items=_count("items", items),
        )


def _count(name: str, value: float) -> int:
    if not 1 <= value < 2**63:
        raise ValueError(f"{name} must be a count of at least 1, not {value!r}")
    return round(float(value))


def _tolerance(value: float) -> float:
    if not 0 <= value < math.inf:
        raise ValueError(f"the tolerance must be a finite number of at least 0, not {value}")
    return float(value)


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    """What `@benchmark` returns."""

    name: str
    summary: str
    parameters: tuple[Parameter, ...]
    definition: SetUp
    backend: str
    precision: str
    # For every case, or by precision.
    tolerance: float | Mapping[str, float]
    threshold: float | None

    def precision_of(self, values: Mapping[str, Param]) -> str:
        """The declared precision, or else the one that a parameter names."""
        if self.precision == UNSTATED:
            for name in _PRECISION_PARAMETERS:
                text = str(values.get(name, ""))
                if name != "dtype" or text not in _AMBIGUOUS_DTYPES:
                    with suppress(UserError):
                        return parse_precision(text)
        return self.precision

    def tolerance_of(self, precision: str) -> float:
        if isinstance(self.tolerance, Mapping):
            return self.tolerance.get(precision, DEEP.get(precision, FP32))
        return self.tolerance


@overload
def benchmark(definition: SetUp, /) -> Benchmark: ...
@overload
def benchmark(
    *,
    backend: str = ...,
    precision: str | None = ...,
    tolerance: float | Mapping[str, float] | None = ...,
    threshold: str | float | None = ...,
) -> Callable[[SetUp], Benchmark]: ...
def benchmark(
    definition: SetUp | None = None,
    /,
    *,
    backend: str = _PLAIN,
    precision: str | None = None,
    tolerance: float | Mapping[str, float] | None = None,
    threshold: str | float | None = None,
) -> Benchmark | Callable[[SetUp], Benchmark]:
    """Make a benchmark of `function(device, parameter=default, ...)`.

    The function returns what is to be timed: a callable, `(callable, *arguments)`, or a `Timed`.
    """
    label = UNSTATED if precision is None else parse_precision(precision)
    limits: float | Mapping[str, float] = {}
    if isinstance(tolerance, Mapping):
        limits = {parse_precision(name): _tolerance(limit) for name, limit in tolerance.items()}
    elif tolerance is not None:
        limits = _tolerance(tolerance)

    def define(function: SetUp) -> Benchmark:
        if not callable(function):
            raise TypeError('name the backend by keyword: @benchmark(backend="torch")')
        name = function.__name__
        lazy = (
            inspect.iscoroutinefunction,
            inspect.isgeneratorfunction,
            inspect.isasyncgenfunction,
        )
        if any(test(function) for test in lazy):
            raise TypeError(f"{name} must return the call to time, and cannot be async or yield")
        first = next(iter(inspect.signature(function).parameters.values()), None)
        if first is None or isinstance(first.default, int | float):
            raise TypeError(f"{name} must take the device as its first argument")
        return Benchmark(
            name=name,
            summary=(inspect.getdoc(function) or "").partition("\n")[0],
            parameters=parameters_of(function),
            definition=function,
            backend=backend.strip().lower(),
            precision=label,
            tolerance=limits,
            threshold=None if threshold is None else parse_fraction(threshold),
        )

    return define if definition is None else define(definition)

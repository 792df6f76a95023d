"""Whether low-bit and sparse weights pay. It is worked out whenever the run is shown."""

from msgspec import Struct

from flopwatt.schema.fidelity import Fidelity
from flopwatt.schema.result import Param

# What a form is held against, where that is not its own precision.
FLOATS = "floats"


class Contender(Struct, frozen=True, kw_only=True):
    """The fastest result of a form at one size, or of its baseline."""

    case: str
    precision: str
    target: str
    options: dict[str, str] = {}
    latency_s: float
    fidelity: Fidelity | None = None
    caveats: tuple[str, ...] = ()


class PayoffStep(Struct, frozen=True, kw_only=True):
    """A form at one size."""

    # Null where the workload has no parameter for its rows.
    size: int | None = None
    # A `Rank`. Null where a side is missing, and `reason` says which.
    verdict: str | None = None
    reason: str | None = None
    # The baseline's latency over the form's, so above 1 is better. With its 95% interval.
    speedup: float | None = None
    low: float | None = None
    high: float | None = None
    margin: float | None = None
    best: Contender | None = None
    baseline: Contender | None = None
    # No dense result was native, so the speed-up may flatter the form.
    against_emulation: bool = False


class FormPayoff(Struct, frozen=True, kw_only=True):
    """One way to hold the weights, against dense ones."""

    precision: str
    sparsity: str | None = None
    # Only for int4. The activations are `float` or `int8`, and null if no result is `ok`.
    group: int | None = None
    activations: str | None = None
    # `floats`, or for a sparse form also its own precision.
    against: str = FLOATS
    # It is surely faster than native weights at this size, and at each smaller one that was tried.
    pays_up_to: int | None = None
    # The smallest first.
    steps: tuple[PayoffStep, ...]


class Payoff(Struct, frozen=True, kw_only=True):
    """The forms of one shape on one device."""

    workload: str
    # Those of the id, without `axis` and the ones that choose the form.
    params: dict[str, Param] = {}
    # The parameter that the sizes are values of, such as `m`.
    axis: str | None = None
    device: str
    cache: str | None = None
    # Only in a sweep of threads.
    threads: int | None = None
    forms: tuple[FormPayoff, ...]
    # The float precisions that ran here only in emulation.
    emulated_floats: tuple[str, ...] = ()
    # Options that may make int4 faster and that no result has, each as `BACKEND.KEY=VALUE`.
    untried: tuple[str, ...] = ()

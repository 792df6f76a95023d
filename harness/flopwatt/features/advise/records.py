"""The question that `advise` is asked, and its answer. Every record can be written as JSON."""

import math
from typing import Protocol

from msgspec import Struct

from flopwatt.analysis.costs.bills import Bill
from flopwatt.schema.fidelity import Fidelity, FidelityLimits, Shortfall
from flopwatt.schema.load import POISSON

COST, ENERGY, CARBON, DEVICES = "cost", "energy", "carbon", "devices"
# With no rate given, the highest rate is what is ranked.
RATE = "rate"
MEASURED, MODELLED = "measured", "modelled"
INCLUDED, NONE_NEEDED, NOT_INCLUDED = "included", "none needed", "not included"
ESTIMATED = "estimated"


class Question(Struct, frozen=True, kw_only=True):
    """What may be asked of any work."""

    # A workload's name, a case's id or label, or a model file's name.
    workload: str
    # The values that each parameter may have, as the user wrote them.
    params: dict[str, tuple[str, ...]] = {}
    # Of all devices together.
    max_watts: float | None = None
    # Canonical names. If empty, any precision is allowed.
    precisions: tuple[str, ...] = ()
    # `cost`, `energy` or `carbon`. With null, the first of cost and energy that is known.
    by: str | None = None
    # What a version of a user's model must keep. With null, the limits that its runs were given.
    fidelity_limits: FidelityLimits | None = None


class Need(Question, frozen=True, kw_only=True):
    # Inferences a second, over all devices. An inference is one of a batch.
    # With null, each target is given the highest rate of one device.
    rate_per_s: float | None = None
    # It may be null only if the rate is.
    p99_s: float | None = None
    arrivals: str = POISSON

    @property
    def limit_s(self) -> float:
        return math.inf if self.p99_s is None else self.p99_s


class Power(Struct, frozen=True, kw_only=True):
    """The draw at the load that is asked for, idle time included."""

    # Of one device, and of all of them.
    watts: float | None = None
    total_watts: float | None = None
    idle_watts: float | None = None
    # `measured` or `modelled`.
    basis: str | None = None
    scope: str | None = None
    covers: str | None = None
    # Why there are no watts, and what to supply.
    reason: str | None = None


class Priced(Protocol):
    """Anything that has a bill, under its name."""

    @property
    def target(self) -> str: ...
    @property
    def bill(self) -> Bill | None: ...


class CautiousEnd(Struct, frozen=True, kw_only=True):
    """An option's figures if its highest rate is at the low end of its range."""

    devices: int
    rate_per_device: float
    power: Power
    bill: Bill


class HardwareOption(Struct, frozen=True, kw_only=True):
    """A target in its best configuration."""

    # Unique in an `Advice`, such as `NVIDIA H200, torch`.
    target: str
    backend: str
    # The slot, host and run of the typical result, which the figures come from.
    device: str
    host: str
    run: str
    # How many devices were measured in this configuration. The figures are of a typical one.
    twins: int = 1
    precision: str
    options: dict[str, str] = {}
    # Whether these are settings that `tune` measured, and how many processes share one device.
    tuned: bool = False
    instances: int = 1
    max_batch: int = 1
    max_wait_s: float = 0.0
    # The labels of its results' caveats and warnings, such as `emulated` and `noisy`.
    labels: tuple[str, ...] = ()
    # Null where no number of devices meets the p99.
    devices: int | None
    # Each device's share of the rate, and its utilisation and p99 at that rate. If `devices` is
    # null, these describe the load with the lowest p99.
    rate_per_device: float | None = None
    utilisation: float | None = None
    p99_s: float | None = None
    # `measured` or `modelled`: how we know that this load meets the p99.
    basis: str
    # The same in words, such as `simulated from 768 calls in 3 rounds`.
    evidence: str
    # `included`, `none needed`, `not included`, or `estimated` from a load test of the target.
    transfers: str
    # The most that one device can take within the p99.
    highest_per_s: float | None = None
    highest_basis: str | None = None
    # Where that is modelled: the range in which load tests have found such a figure.
    highest_range_per_s: tuple[float, float] | None = None
    # Null where the low end of that range changes neither `devices` nor `bill`.
    cautious: CautiousEnd | None = None
    power: Power = Power()
    # Null if `devices` is null.
    bill: Bill | None = None
    # Sentences on why these figures may be unreliable.
    cautions: tuple[str, ...] = ()
    # How it was sized. Each is a sentence.
    steps: tuple[str, ...] = ()
    # For a user's model: the file, if it is a variant, and its fidelity or why that is unknown.
    variant: str | None = None
    fidelity: Fidelity | None = None
    fidelity_reason: str | None = None

    @property
    def cautious_per_s(self) -> float:
        return self.highest_range_per_s[0] if self.highest_range_per_s else self.highest_per_s or 0

    @property
    def cautious_bill(self) -> Bill | None:
        return self.cautious.bill if self.cautious else self.bill


class ExcludedVersion(Struct, frozen=True, kw_only=True):
    """A version of a model on a target, which a limit on fidelity rules out."""

    target: str
    precision: str
    options: dict[str, str] = {}
    variant: str | None = None
    shortfalls: tuple[Shortfall, ...]


class RejectedTarget(Struct, frozen=True, kw_only=True):
    """A target that was not shown to meet the need."""

    target: str
    reason: str
    # Its closest configuration, where it has figures.
    option: HardwareOption | None = None


class Advice(Struct, frozen=True, kw_only=True):
    need: Need
    # What was compared, such as `yolo(size=640)`.
    work: str
    # What is ranked by (`cost`, `energy`, `carbon`, `devices` or `rate`), and that in a sentence.
    by: str
    order: str
    # Those that meet the need, best first.
    options: tuple[HardwareOption, ...] = ()
    # The first one's `target`. Null where it lacks the figure that is ranked by.
    winner: str | None = None
    others: tuple[RejectedTarget, ...] = ()
    # The closest of `others`, where there are no `options`.
    nearest: RejectedTarget | None = None
    notes: tuple[str, ...] = ()
    excluded: tuple[ExcludedVersion, ...] = ()

"""One case's result on one target. Units are SI and stand in the names."""

from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from flopwatt.schema.fidelity import Fidelity
from flopwatt.schema.load import Load
from flopwatt.schema.power import Energy as Energy
from flopwatt.schema.power import Trace
from flopwatt.schema.roofline import Roofline
from flopwatt.schema.soak import Fade, Soak
from flopwatt.schema.tune import TUNE, Trial

Param = bool | int | float | str
# The option that says how a user's model got to the case's precision.
CONVERSION = "conversion"
# The option that holds a result's thread count, in a run that has several.
THREADS = "threads"
# The option that says how many nodes a case's ranks were on, where that is more than one.
NODES = "nodes"
# In `Ran.link`: the ranks share one process or are a single one, so no link carried the data.
NO_LINK = "none"
# The phases of a language model.
PREFILL, DECODE = "prefill", "decode"
Identity = tuple[str, str, str, str, tuple[tuple[str, str], ...]]


class Status(StrEnum):
    OK = "ok"
    UNSUPPORTED = "unsupported"
    SKIPPED = "skipped"
    WRONG = "wrong"
    MISPLACED = "misplaced"
    ERROR = "error"
    CRASHED = "crashed"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out_of_memory"


def without_nodes(options: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in options.items() if key != NODES}


class Work(Struct, frozen=True, kw_only=True):
    """What one call does. A multiply-add is two FLOPs."""

    flops: int | None = None
    bytes: int | None = None
    items: int = 1
    parameters: int | None = None
    # What the items are, such as `tokens`, where their rate is the figure to show.
    unit: str | None = None
    # For a language model: the stored weights with their scales, and the cache that a call uses.
    weight_bytes: int | None = None
    cache_bytes: int | None = None
    # `2:4` where the weights are pruned. `flops` then counts the zeros too, as dense work does.
    sparsity: str | None = None
    # For a graph in int4: how many weights share a scale.
    group_size: int | None = None
    # The graph is one input times one constant weight, as the workload `linear` is.
    is_linear: bool = False
    # How many ranks do it together. The other figures are then those of them all.
    ranks: int = 1
    # For a collective: `bytes` times the share of them that crosses each rank's link.
    bus_bytes: float | None = None


class Ran(Struct, frozen=True, kw_only=True):
    """Where and how the work ran, as read back from the runtime."""

    precision: str | None = None
    device: str | None = None
    threads: int | None = None
    kernels: tuple[str, ...] = ()
    # The hardware did not compute in the precision that was asked for, but in a higher one.
    emulated: bool = False
    # The runtime forces copies of inputs or outputs into the timed call.
    copies: bool = False
    # Nodes that an accelerator's runtime left on the CPU: no real work, unless the user allows it.
    cpu_nodes: tuple[str, ...] = ()
    # The runtime may have put the work on the CPU, and cannot say.
    placement_unproved: bool = False
    # The device was given an int8 or int4 model, and does not show whether such kernels ran it.
    integers_unproved: bool = False
    # The outputs were not checked, because the user's code or model gave no reference.
    unchecked: bool = False
    # An untimed reset ran before each call, so there is no throughput, energy or device time.
    reset: bool = False
    # What a model's outputs were compared with, in place of a float64 evaluation.
    reference: str | None = None
    # The inputs of a user's model that flopwatt filled and that may decide the work, with the
    # numbers that each held, or `random`.
    made_up: dict[str, str] = {}
    # The opset of the ONNX model that flopwatt wrote for the runtime.
    opset: int | None = None
    # The ops that it wrote as several simple ones, since the device cannot run them fused.
    decomposed: tuple[str, ...] = ()
    # For a language model: the precision of the products' inputs, and that of the cache.
    activations: str | None = None
    cache: str | None = None
    # The stored bits for each weight, with the scales, and how many weights share a scale.
    bits_per_weight: float | None = None
    group_size: int | None = None
    # The name that a GGUF file gives to its mix of types, such as `Q4_K_M`.
    weight_type: str | None = None
    # The model had no weights, so they were drawn from a seed.
    random_weights: bool = False
    # What exchanged data between the ranks, such as `NCCL 2.27.5`, and over what, if that is known.
    library: str | None = None
    link: str | None = None


class Rank(Struct, frozen=True, kw_only=True):
    """One of the devices or processes that did a case together."""

    # Set where the ranks were on several nodes: the scheduler's name for it, or else the host's.
    node: str | None = None
    device: str
    device_uuid: str | None = None
    # Its own median. Null where one process drives all the ranks, and so times them as one.
    latency_s: float | None = None


class Latency(Struct, frozen=True, kw_only=True):
    """Seconds a call. `low` and `high` bound the median at 95%, from the rounds."""

    median: float
    low: float | None = None
    high: float | None = None
    p90: float | None = None
    p99: float | None = None


class DeviceTime(Struct, frozen=True, kw_only=True):
    """Seconds that the device is busy for one call."""

    median: float
    low: float | None = None
    high: float | None = None
    method: str | None = None


class Throughput(Struct, frozen=True, kw_only=True):
    """Work completed per second over the sustained window."""

    flops_per_s: float | None = None
    bytes_per_s: float | None = None
    # For a collective of several ranks: the rate on each rank's link.
    bus_bytes_per_s: float | None = None
    items_per_s: float | None = None
    calls_per_s: float | None = None
    calls_per_s_low: float | None = None
    calls_per_s_high: float | None = None
    # The first moments after a rest, before a power limit acts. Null on CPUs.
    burst_calls_per_s: float | None = None
    burst_flops_per_s: float | None = None
    # `blocking calls`, `queued calls` or `asynchronous requests`.
    method: str | None = None


class VsBest(Struct, frozen=True, kw_only=True):
    """Latency divided by that of the case's best result, from ratios within rounds."""

    ratio: float
    # At least 95%, allowing for the case's other results. A result is slower if `low` is above 1.
    low: float | None = None
    high: float | None = None


class Memory(Struct, frozen=True, kw_only=True):
    """Peak bytes that this case added while it was being called."""

    host_bytes: int | None = None
    device_bytes: int | None = None


class Round(Struct, frozen=True, kw_only=True):
    """One fresh process's measurement: the unit of all statistics."""

    started: datetime | None = None
    # In `ab`: the other side's round with this number took turns with this one.
    pair: int | None = None
    # In `run`: the rounds with this number, in any result of the run, took turns with each other.
    group: int | None = None
    # The geometric mean of the medians of its turns, which its ratios are taken from.
    turns_s: float | None = None
    # Why it took no turns with the other targets that share its CPU.
    apart_reason: str | None = None
    count: int
    median_s: float
    p90_s: float | None = None
    p99_s: float | None = None
    # Each rank's own median, where each timed itself. The other times are the slowest rank's.
    rank_medians_s: tuple[float, ...] = ()
    prepare_s: float | None = None
    first_call_s: float | None = None
    device_time_s: float | None = None
    device_time_method: str | None = None
    device_time_reason: str | None = None
    calls_per_s: float | None = None
    burst_calls_per_s: float | None = None
    throughput_method: str | None = None
    # A model's mean time per call when calls arrive at random, at half the back-to-back rate.
    paced_s: float | None = None
    energy: Energy | None = None
    other_energy: tuple[Energy, ...] = ()
    trace: Trace | None = None
    memory: Memory | None = None
    samples_s: tuple[float, ...] = ()


class Result(Struct, frozen=True, kw_only=True):
    """A case on a target. Only an `ok` result carries timings."""

    case: str
    # The user's name for the case. No part of its identity.
    label: str | None = None
    kind: str = "bench"
    workload: str
    params: dict[str, Param] = {}
    # The optional parameters that the id leaves out, since they have their defaults.
    defaults: dict[str, Param] = {}
    # The `batch` parameter, even where the id leaves it out as a default.
    batch: int | None = None
    precision: str
    fingerprint: str | None = None
    # For a user's model: the id and fingerprint of its full-precision case, which may be this one.
    original: str | None = None
    original_fingerprint: str | None = None
    # The commit of a model that came from a hub.
    revision: str | None = None
    backend: str
    device: str
    device_name: str | None = None
    device_uuid: str | None = None
    device_pci: str | None = None
    # In their order. Empty where the case has no ranks.
    ranks: tuple[Rank, ...] = ()
    options: dict[str, str] = {}
    # Text rather than `Status`, so that a later release's status can be read. It counts as not ok.
    status: str
    reason: str | None = None
    ran: Ran | None = None
    relative_error: float | None = None
    tolerance: float | None = None
    fidelity: Fidelity | None = None
    fidelity_reason: str | None = None
    # The file that was measured, as a path within the folder of --keep.
    kept: str | None = None
    # The suite's limit for a slowdown of this case, as a fraction.
    threshold: float | None = None
    work: Work = Work()
    prepare_s: float | None = None
    first_call_s: float | None = None
    latency_s: Latency | None = None
    # Null where the case has no other `ok` result.
    vs_best: VsBest | None = None
    device_time_s: DeviceTime | None = None
    device_time_reason: str | None = None
    throughput: Throughput | None = None
    # From the power source nearest to the device.
    energy: Energy | None = None
    # From sources that cover the host or the system. They may overlap, and are never added.
    other_energy: tuple[Energy, ...] = ()
    memory: Memory | None = None
    roofline: Roofline | None = None
    roofline_reason: str | None = None
    # Where `kind` is `soak`. `throughput` and `energy` are then those of the settled part.
    soak: Soak | None = None
    # Where `kind` is `load`.
    load: Load | None = None
    # Where `kind` is `tune`. A setting that had a load test has `load` too.
    tune: Trial | None = None
    rounds: tuple[Round, ...] = ()
    # Each is "name: what happened; what to do". Match them by name: see `schema.cautions`.
    warnings: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return self.status == Status.OK

    @property
    def failed(self) -> bool:
        """Whether this result fails its run."""
        return self.status not in (Status.OK, Status.UNSUPPORTED, Status.SKIPPED)

    @property
    def missed(self) -> bool:
        """Whether it was measured, but missed the limit of its soak or load test."""
        faded = self.soak is not None and self.soak.gate == "failed"
        return self.ok and (faded or bool(self.load and self.load.misses))

    @property
    def is_bench(self) -> bool:
        """Whether it was timed in rounds.

        Only such results are ranked or compared with each other.
        """
        return self.kind == "bench"

    @property
    def is_load(self) -> bool:
        return self.kind == "load"

    @property
    def is_tune(self) -> bool:
        return self.kind == TUNE

    @property
    def is_soak(self) -> bool:
        return self.kind == "soak"

    @property
    def emulated(self) -> bool:
        ran = self.ran
        return ran is not None and (ran.emulated or ran.precision not in (None, self.precision))

    @property
    def target(self) -> str:
        return f"{self.backend}:{self.device}"

    @property
    def cache(self) -> str | None:
        """`cold`, or None for warm caches."""
        return self.options.get("cache")

    @property
    def conversion(self) -> str | None:
        """How flopwatt made this version of a user's model, such as `dynamic`."""
        return self.options.get(CONVERSION)

    @property
    def device_kind(self) -> str:
        """Such as `cuda`, for `cuda:0` and `cuda:0-7`."""
        return self.device.partition(":")[0]

    @property
    def is_collective(self) -> bool:
        return self.work.bus_bytes is not None

    @property
    def is_joint(self) -> bool:
        """Whether its figures are those of a collective or of several ranks, not of one device."""
        return self.is_collective or self.work.ranks > 1

    @property
    def nodes(self) -> int:
        return (self._counted(NODES) or 1) if self.is_joint else 1

    @property
    def no_link(self) -> bool:
        return self.ran is not None and self.ran.link == NO_LINK

    @property
    def wiring(self) -> tuple[bool, int]:
        """Results of the same work are ranked together only where this is equal too."""
        return self.no_link, self.nodes

    @property
    def swept_threads(self) -> int | None:
        """Its thread count, in a run that has several. `Run.threads_of` covers every run."""
        return self._counted(THREADS)

    def _counted(self, option: str) -> int | None:
        text = self.options.get(option, "")
        return int(text) if text.isdecimal() and len(text) < 10 else None

    @property
    def unswept_options(self) -> dict[str, str]:
        """The options that it would have in a run of its thread count alone."""
        if self.swept_threads is None:
            return self.options
        return {key: value for key, value in self.options.items() if key != THREADS}

    @property
    def phase(self) -> str | None:
        """`prefill` or `decode` for a language model, and None for anything else."""
        phase = self.params.get("phase") if self.work.weight_bytes or self.original else None
        return str(phase) if phase in (PREFILL, DECODE) and self.work.unit == "tokens" else None

    @property
    def work_done(self) -> tuple[str, str, str | None, str | None]:
        """Equal where results did the same work, and so may be ranked against each other."""
        return (self.case, self.kind, self.cache, self.fingerprint)

    @property
    def identity(self) -> Identity:
        """What makes two results measurements of the same thing."""
        options = tuple(sorted(self.options.items()))
        return (self.case, self.kind, self.backend, self.device, options)


def over_limit(result: Result) -> str | None:
    """Why a result fails `--max-drop`. One that is not `ok` is judged by its status alone."""
    soak = result.soak
    if soak is None or soak.max_drop is None or not result.ok or soak.gate != "failed":
        return None
    fade, limit = soak.fade or Fade(), f"{100 * soak.max_drop:g}%"
    if fade.drop is None:
        why = f": {fade.reason}" if fade.reason else ""
        return f"the drop could not be measured against the limit of {limit}{why}"
    over = f"the rate dropped {fade.drop:.1%}, over the limit of {limit}"
    if fade.drop_began_s is None:
        return f"{over}, but that does not stand out from the noise: soak for longer"
    return f"{over} ({seen})" if (seen := fade.cause or fade.reason) else over


def batch_among(params: Mapping[str, object]) -> int | None:
    values = (value for name, value in params.items() if name.lower() == "batch")
    return next((value for value in values if type(value) is int and value > 0), None)

"""What planning produces. These records cross between processes as JSON."""

from msgspec import Struct
from msgspec.structs import replace

from flopwatt.backends.base import DEFAULT_FORM, GGUF, Device
from flopwatt.backends.built_in import traits_of
from flopwatt.backends.ranks import Peers
from flopwatt.core.plan.rules import Rule
from flopwatt.output.units import abridged
from flopwatt.schema.result import THREADS, Identity, Param, Status, Work

# A model's layers repeat one shape dozens of times.
_LABELS_SHOWN = 4
# In `Case.ranks` until the devices are known: as many as there are.
ALL_RANKS = 0


class Use(Struct, frozen=True, kw_only=True):
    """Where and how one entry of a suite wants a case measured."""

    where: Rule = Rule()
    caches: tuple[str, ...] = ("warm",)
    # The values of each `backend.KEY`.
    options: dict[str, tuple[str, ...]] = {}
    # Each device takes only one of the entry's cases: the smallest that overflows its cache.
    out_of_cache: bool = False
    # The entry's number, from 1, and for errors the suite with that number.
    entry: int = 1
    place: str | None = None


class Variant(Struct, frozen=True, kw_only=True):
    """How a version that the user made stands to its original."""

    # A case of the original at the same shapes.
    original: "Case"
    # The name of the original's input for each of its own.
    inputs: dict[str, str]


class Case(Struct, frozen=True, kw_only=True):
    """A workload with its parameters and precision. Only its form reads `details`."""

    id: str
    workload: str
    # The parameters that the id shows.
    params: dict[str, Param]
    # Those that it leaves out, which are at their defaults.
    omitted: dict[str, Param] = {}
    # Its `batch` parameter, even where the id leaves that out.
    batch: int | None = None
    precision: str
    fingerprint: str
    work: Work
    # About how much memory its data and live intermediate values take, in each rank if it has any.
    memory_bytes: int
    # The absolute path of the `.py` file that defines the workload, where no plugin does.
    file: str | None = None
    # A digest of that file, whose kernels the fingerprint does not cover.
    file_digest: str | None = None
    # The backend and the name of each custom kernel.
    kernels: tuple[tuple[str, str], ...] = ()
    # The bytes of its inputs and weights.
    source_bytes: int = 0
    # About how much memory and work the reference takes, where it may be too much for the host.
    reference_bytes: int = 0
    reference_flops: int = 0
    # The ops of its graph, each once.
    ops: tuple[str, ...] = ()
    # It is a network rather than a single operation.
    is_model: bool = False
    # One for each entry of the suite that gives it.
    uses: tuple[Use, ...] = (Use(),)
    # The entry point of the form that runs it.
    form: str = DEFAULT_FORM
    # Whatever else that form needs in a worker.
    details: bytes = b""
    # A device that does not declare the form gets no result at all, rather than `unsupported`.
    declared_only: bool = False
    # A device that declares this form takes it too, since its own form converts it to that one.
    exported_as: str | None = None
    # The only backend that can run it, where not all can.
    backend: str | None = None
    # The change that a comparison allows it, where the user has set one.
    threshold: float | None = None
    # The names of the rows of a shape list that give it.
    labels: tuple[str, ...] = ()
    # False where its form has no reference to compute beforehand.
    has_reference: bool = True
    # It runs a user's code, which the fingerprint does not cover. That code may change a runtime's
    # settings and hold any amount of memory, so it shares a process with no other workload.
    own_code: bool = False
    # It is a saved model. Its name is the file's, another file may hold other weights, and its
    # parameters may have other names than those in the id.
    saved_model: bool = False
    # The id and fingerprint of that model's full-precision case, which may be this one.
    original: str | None = None
    original_fingerprint: str | None = None
    variant: Variant | None = None
    # The names of a model's outputs, in order, where it has any.
    output_names: tuple[str, ...] = ()
    # Its file's converter may have reordered its inputs and outputs, and moved their channels.
    reordered: bool = False
    # A digest of the file of --samples, where that applies to it.
    samples_file_digest: str | None = None
    # The commit of a model that came from a hub.
    revision: str | None = None
    # Why it cannot be served as a request, if it cannot.
    not_served: str | None = None
    # Two correct runs may differ by much more than rounding.
    magnifies_rounding: bool = False
    # `work` counts all that the device does, so the result can be held against the device's peaks.
    exact_work: bool = False
    # What it needs depends on the target, and comes from `Form.demand`.
    own_demand: bool = False
    # `run` measures the bandwidth and compute roofs of each device that runs it.
    wants_roofs: bool = False
    # That of a language model. GGUF files and the devices that take them meet only each other.
    decoder_format: str | None = None
    # How many ranks do it together, on a target with as many `Device.members`. None where it is
    # one device's work, whatever its parameters are called.
    ranks: int | None = None
    # Its two ranks are measured on every pair of the devices, rather than on the first.
    every_pair: bool = False
    # Where each rank does what one device would: the id of that case, whose reference it shares.
    one_device: str | None = None

    def may_run_on(self, backend: str) -> bool:
        """Whether that backend could have a target for it, and so is worth loading."""
        traits = traits_of(backend)
        if traits.forms is not None and self._crosses(traits.only_files == f".{GGUF}"):
            return False
        strict = self.declared_only or traits.only_files is not None
        takes = not strict or traits.forms is None or self._is_among(traits.forms)
        return takes and self.backend in (None, backend)

    def runs_on(self, target: "Target") -> bool:
        """Whether it has a result on that target, be that only `unsupported`."""
        if self._crosses(target.device.decoder_format == GGUF):
            return False
        strict = self.declared_only or target.device.declared_only
        # A device that says why it cannot be a rank gets a result that gives the reason.
        explained = self.ranks is not None and target.device.rank_obstacle is not None
        takes = not strict or explained or self._is_among(target.device.forms)
        return takes and self.backend in (None, target.backend)

    def _crosses(self, takes_gguf: bool) -> bool:
        return self.decoder_format is not None and (self.decoder_format == GGUF) != takes_gguf

    def _is_among(self, forms: tuple[str, ...]) -> bool:
        return self.form in forms or self.exported_as in forms

    @property
    def label(self) -> str | None:
        return abridged(list(dict.fromkeys(self.labels)), _LABELS_SHOWN) or None


class Fault(Struct, frozen=True, kw_only=True):
    """A suite's entry that `-p` has made invalid. It is an error only if the run uses it."""

    where: Rule
    entry: int = 1
    cause: str
    remedy: str


class CaseSet(Struct, frozen=True, kw_only=True):
    """The cases that a selection names, in order and each once."""

    suite: str
    rounds: int
    # The seconds for further rounds of undecided cases.
    budget_s: float = 0.0
    # The suite comes with flopwatt, so a later version may have more entries at its end.
    shipped: bool = False
    cases: tuple[Case, ...]
    # For the user: a plugin that failed to load, say.
    notes: tuple[str, ...] = ()
    faults: tuple[Fault, ...] = ()
    # Where a case wants roofs: those that could measure them.
    roof_cases: tuple[Case, ...] = ()

    def up_to(self, entry: int) -> "CaseSet":
        """What the suite would give if it ended with that entry."""
        cases = (
            replace(case, uses=tuple(use for use in case.uses if use.entry <= entry))
            for case in self.cases
        )
        return replace(
            self,
            cases=tuple(case for case in cases if case.uses),
            faults=tuple(fault for fault in self.faults if fault.entry <= entry),
        )


class BackendReport(Struct, frozen=True, kw_only=True):
    """What discovery found of one backend: its devices, or why it is absent and the remedy."""

    name: str
    devices: tuple[Device, ...] = ()
    versions: dict[str, str] = {}
    problem: str | None = None
    remedy: str | None = None
    # Why it leaves out a device.
    notes: tuple[str, ...] = ()
    # How long a worker took to start and load it.
    startup_s: float = 0.0


class Target(Struct, frozen=True, kw_only=True):
    """A backend on one device."""

    backend: str
    device: Device

    @property
    def name(self) -> str:
        return f"{self.backend}:{self.device.slot}"


# A case, a target that its rules admit, and the entry whose rules those are.
Admitted = tuple[Case, Target, Use]


class Demand(Struct, frozen=True, kw_only=True):
    """About what an item needs, where the rules for a graph do not apply."""

    # The most that its worker holds on the host, and in a device's own memory.
    host_bytes: int
    device_bytes: int
    # On the host, while the model is converted.
    converting_bytes: int
    # Computed in each round before the first call.
    setup_flops: int = 0


class Item(Struct, frozen=True, kw_only=True):
    """A case on a target: one result of the run."""

    case: Case
    target: Target
    # How many threads its runtime may use.
    threads: int = 1
    # Its run has several thread counts, so its own is part of its identity.
    swept: bool = False
    # The backend's own, `kernel` for a custom kernel, and `cache` where that is `cold`.
    options: dict[str, str] = {}
    # Why it is not to be measured.
    skip: str | None = None
    # `skipped` or `unsupported`, where `skip` is set.
    skip_status: Status = Status.SKIPPED
    # How many copies of the data the calls rotate through: above 1 for cold caches.
    copies: int = 1
    # Its target is a CPU that must emulate its precision.
    widened: bool = False
    demand: Demand | None = None
    # Nobody asked for it: it measures a roof of its device, and goes into `Run.roof_results`.
    for_roof: bool = False
    # Set only in the worker of one rank's process, whose `target` is then that rank's own device.
    peers: Peers | None = None

    @property
    def paced(self) -> bool:
        """Whether it is a model that may be served, and so is timed with rests too."""
        served = self.case.is_model and not self.case.not_served and not self.case.ranks
        return served and "cache" not in self.options

    @property
    def process_per_rank(self) -> bool:
        """Whether it needs a group of workers, rather than one that drives all its devices."""
        device = self.target.device
        return bool(device.members) and not device.ranks_share_process

    def at_threads(self, count: int) -> "Item":
        """As one step of a sweep."""
        return replace(self, threads=count, swept=True)

    @property
    def result_options(self) -> dict[str, str]:
        """With a swept thread count, which is kept out of `options` since backends read those."""
        return {**self.options, THREADS: str(self.threads)} if self.swept else self.options

    @property
    def identity(self) -> Identity:
        options = tuple(sorted(self.result_options.items()))
        return (self.case.id, "bench", self.target.backend, self.target.device.slot, options)


class Listing(Struct, frozen=True, kw_only=True):
    """A workload or a suite, as `flopwatt list` shows it."""

    name: str
    summary: str
    # A workload's parameters with their defaults, as text.
    parameters: dict[str, str] = {}
    # Why it failed to load.
    problem: str | None = None


class Catalogue(Struct, frozen=True, kw_only=True):
    workloads: tuple[Listing, ...]
    suites: tuple[Listing, ...]

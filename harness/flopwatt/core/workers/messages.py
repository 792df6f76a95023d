"""What the parent asks of a worker, and the envelope of its answer: one JSON line each."""

from msgspec import Raw, Struct

from flopwatt.core.measure.sustain import Lengths
from flopwatt.core.plan.records import Case, Item
from flopwatt.schema.run import Selection

# A worker's first line on its channel. Whatever the interpreter printed before it is not ours.
GREETING = b"flopwatt worker 1\n"


class _Question(Struct, frozen=True, tag=True):
    pass


class ListAll(_Question, frozen=True):
    """Answered with a `Catalogue`."""


class Expand(_Question, frozen=True):
    """Answered with a `CaseSet`."""

    selection: Selection


class Probe(_Question, frozen=True):
    """Answered with a `BackendReport`."""

    backend: str


class Evaluate(_Question, frozen=True):
    """Answered with the bytes of the case's float64 reference."""

    case: Case
    threads: int


class Measure(_Question, frozen=True):
    """Answered with an `Outcome`."""

    item: Item
    threads: int
    reference: bytes
    lengths: Lengths | None = None
    # Whether a sensor counts the power of the host, and so that of other processes.
    host_metered: bool = False


class ProfileNext(_Question, frozen=True):
    """Answered with the `Profile` of the oldest call that is held, or why there is none."""


class SurveyNvidia(_Question, frozen=True):
    """Answered with NVML's `Accelerator`s, or why it does not work."""


class CheckUse(_Question, frozen=True):
    """Answered with whether any process is using the card, or that slice of it."""

    vendor: str
    uuid: str | None
    pci: str | None


class OpenSensors(_Question, frozen=True):
    """Answered with a `SensorReport` for each plugin named, or for all, and for the meter."""

    sensors: tuple[str, ...] | None
    meter: str | None


class Poll(_Question, frozen=True):
    """Answered with true, once these sources and no others are being polled."""

    sources: tuple[str, ...]


class TakeReadings(_Question, frozen=True):
    """Answered with `Readings`."""

    sources: tuple[str, ...]
    start_s: float
    end_s: float
    lead_s: float


class CloseSensors(_Question, frozen=True):
    """Answered with true."""


class Enter(_Question, frozen=True):
    """Answered with an `Entered`. The worker keeps the call for the slices that follow."""

    item: Item
    threads: int
    reference: bytes


class WarmUp(_Question, frozen=True):
    """Answered with true."""


class TimeSlice(_Question, frozen=True):
    """Answered with the slice's median, in seconds."""


class Leave(_Question, frozen=True):
    """Answered with the `Outcome` of all the slices."""


class ListImports(_Question, frozen=True):
    """Answered with the file of each loaded module, by its name."""


class PrepareSoak(_Question, frozen=True):
    """Answered with an `Entry`. The worker keeps the call for the load that follows."""

    item: Item
    threads: int
    reference: bytes


class BeginSoak(_Question, frozen=True):
    """Answered with true. `start_s` is on the clock that all processes share."""

    start_s: float
    duration_s: float


class NextStep(_Question, frozen=True):
    """Answered with the `Step` of one more stretch of load, or null after the last."""


class PrepareLoad(_Question, frozen=True):
    """Answered with an `Admitted`. The worker keeps the call, for batches of up to `batch`."""

    item: Item
    threads: int
    reference: bytes
    batch: int


class OfferLoad(_Question, frozen=True, kw_only=True):
    """Answered with an `Offered`, once the requests have been served."""

    rate: float
    requests: int
    arrivals: str
    max_batch: int
    max_wait_s: float
    # The stretch ends once this is certainly missed.
    target_p99_s: float | None
    # How many the work takes. None where a sensor counts the power of them all.
    cores: int | None


LoadQuestion = PrepareLoad | OfferLoad
SoakQuestion = PrepareSoak | BeginSoak | NextStep
TurnQuestion = Enter | WarmUp | TimeSlice | Leave | ListImports
SensorQuestion = OpenSensors | Poll | TakeReadings | CloseSensors
Question = (
    ListAll
    | Expand
    | Probe
    | Evaluate
    | Measure
    | ProfileNext
    | SurveyNvidia
    | CheckUse
    | SensorQuestion
    | TurnQuestion
    | SoakQuestion
    | LoadQuestion
)


class Answer(Struct, frozen=True, kw_only=True):
    """A value, or else a `UserError`'s cause and remedy, or else a status and its reason."""

    value: Raw = Raw(b"null")
    refusal: tuple[str, str] | None = None
    failure: tuple[str, str] | None = None

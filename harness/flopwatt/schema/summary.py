"""A run's answer. It is worked out whenever the run is shown, and is never saved."""

from msgspec import Struct

from flopwatt.schema.health import Health
from flopwatt.schema.roofline import DeviceRoof


class Entrant(Struct, frozen=True, kw_only=True):
    """One result in a ranking."""

    case: str
    target: str
    options: dict[str, str] = {}
    # A `Rank`.
    verdict: str
    # Its figure over that of the best, with the 95% interval.
    ratio: float = 1.0
    low: float | None = None
    high: float | None = None
    # How far the farther bound is from the ratio, as a fraction.
    margin: float | None = None
    # Such as `emulated`, `unchecked` or `other-load`.
    caveats: tuple[str, ...] = ()


class CaseAnswer(Struct, frozen=True, kw_only=True):
    """One case's best result, by latency or by energy."""

    case: str
    # `cold` where the caches were. A case has one answer for warm caches and one for cold.
    cache: str | None = None
    label: str | None = None
    # By energy: what the sensors cover. A case has one answer for each scope.
    scope: str | None = None
    # Whether it has rivals, and all are surely worse.
    sure: bool
    best: Entrant
    # The closest first.
    rivals: tuple[Entrant, ...] = ()


class Summary(Struct, frozen=True, kw_only=True):
    fastest: tuple[CaseAnswer, ...] = ()
    most_efficient: tuple[CaseAnswer, ...] = ()
    # How many cases more rounds could still decide.
    undecided: int = 0
    roofs: tuple[DeviceRoof, ...] = ()
    machine: Health = Health()

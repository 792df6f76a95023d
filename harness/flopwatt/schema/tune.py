"""What `tune` records: each setting that it tried, and its choice among them."""

import re

from msgspec import Struct

from flopwatt.schema.objective import Objective as Objective

# The `kind` of its results.
TUNE = "tune"
# The keys of `Trial.clocks_hz`.
CPU_LIMIT, GPU_LIMIT, UNDER_LOAD = "cpu_limit", "gpu_limit", "under_load"


class Setting(Struct, frozen=True, kw_only=True):
    """One point of the search."""

    backend: str
    device: str
    precision: str
    # Of each instance.
    threads: int
    batch: int
    # How many processes run side by side, each on cores of its own.
    instances: int
    # The backend's own, `conversion`, `kernel`, and the value of each --setting.
    options: dict[str, str] = {}
    # The id of the case, which names the model or variant and holds the batch.
    case: str

    def __hash__(self) -> int:
        options = frozenset(self.options.items())
        return hash((self.case, self.backend, self.device, self.threads, self.instances, options))


class Figures(Struct, frozen=True, kw_only=True):
    """What a setting achieves, with all its instances together."""

    # The median of one call, which is a whole batch.
    latency_s: float
    items_per_s: float
    # With --p99: the highest rate of requests that the queue model expects to meet it.
    served_per_s: float | None = None
    watts: float | None = None
    joules_per_item: float | None = None
    # In the currency of the costs file, for a million items.
    cost_per_million: float | None = None


class Snippet(Struct, frozen=True, kw_only=True):
    """What gives a setting outside flopwatt."""

    # The backend's lines of Python. They find a model's file in the variable `path`.
    code: tuple[str, ...] = ()
    # The variables that each process must start with.
    environment: dict[str, str] = {}
    # The cores of each instance. Empty where none was pinned.
    cores: tuple[tuple[int, ...], ...] = ()
    # The value of each --setting.
    machine: dict[str, str] = {}
    # The user's model file that it runs, or a converted one's path within the folder of --keep.
    file: str | None = None
    converted: bool = False

    @property
    def opens_file(self) -> bool:
        return any(re.search(r"[( ]path\b", line) for line in self.code)


class Trial(Struct, frozen=True, kw_only=True):
    """What `tune` adds to a result."""

    setting: Setting
    # Null unless the result is `ok`. A finalist's are from its final rounds alone.
    figures: Figures | None = None
    # It was measured again in fresh processes. Other figures are rough, and have no interval.
    finalist: bool = False
    # Why it could not win, whatever its figures.
    excluded: str | None = None
    # What the sensor read back while a --setting was in force.
    power_limit_watts: float | None = None
    clocks_hz: dict[str, float] = {}
    snippet: Snippet | None = None


class Gain(Struct, frozen=True, kw_only=True):
    """How many times better one setting is than another. `low` and `high` bound that at 95%."""

    ratio: float
    low: float | None = None
    high: float | None = None


class Tuning(Struct, frozen=True, kw_only=True):
    """How a search went. Its choice is `Run.best`."""

    objective: str
    target_p99_s: float | None = None
    budget_s: float
    spent_s: float = 0.0
    # How many settings it could have tried.
    settings: int
    # What the user gets with no tuning, and how much better the best is.
    defaults: Setting | None = None
    gain: Gain | None = None
    gain_reason: str | None = None
    # The finalists that were not shown to be worse than the best.
    tied: tuple[Setting, ...] = ()
    # The rate at which the best met the p99 in a real load test.
    confirmed_per_s: float | None = None
    # Where there is no best: the setting that came nearest to the limits, and why it fails.
    nearest: Setting | None = None
    reason: str | None = None

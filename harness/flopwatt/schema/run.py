"""A run: one invocation on one machine."""

from collections.abc import Callable
from datetime import datetime
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from flopwatt.schema.accelerator import Accelerator, UnusedCard
from flopwatt.schema.fidelity import FidelityLimits
from flopwatt.schema.power import Source
from flopwatt.schema.result import Param, Result
from flopwatt.schema.roofline import DeviceRoof
from flopwatt.schema.tune import TUNE, Setting, Tuning

SCHEMA_VERSION = 1
# Each round is a process, and is kept in the file.
MAX_ROUNDS = 1000
# The tag in which `fleet` keeps Slurm's name for the node, which need not be the host's.
NODE_TAG = "node"
_NOUNS = {"bench": "benchmark", "load": "load test", TUNE: "search for settings"}


class Machine(Struct, frozen=True, kw_only=True):
    """The hardware and operating system. What could not be read is null."""

    host: str
    # Equal on machines with the same CPU, core count and cards.
    hardware: str
    cpu: str | None = None
    architecture: str | None = None
    instruction_sets: tuple[str, ...] = ()
    logical_cores: int | None = None
    physical_cores: int | None = None
    # What CPU affinity and the cgroup quota leave to this process.
    usable_cores: int | None = None
    # The last-level caches of the cores that CPU affinity allows, each counted once.
    cache_bytes: int | None = None
    # Installed memory, or the cgroup's limit where that is lower.
    memory_bytes: int | None = None
    os: str | None = None
    governor: str | None = None
    # The CPU frequency driver and its energy preference, which decide what the governor means.
    governor_driver: str | None = None
    energy_preference: str | None = None
    accelerators: tuple[Accelerator, ...] = ()


class Selection(Struct, frozen=True, kw_only=True):
    """What the user asked for: enough to make the same plan again."""

    what: str = "quick"
    # Each parameter's sweep. Text is converted to the parameter's own type when planning.
    params: dict[str, tuple[Param, ...]] = {}
    precisions: tuple[str, ...] = ()
    backends: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    keyword: str | None = None
    # `warm`, `cold` or both, in place of the suite's.
    caches: tuple[str, ...] = ()
    # The values of each `BACKEND.KEY`; several are a sweep.
    options: dict[str, tuple[str, ...]] = {}
    # For a model: the shapes of whole inputs, such as `1x3x640x640`, and an `.npz` file of values.
    shapes: dict[str, tuple[str, ...]] = {}
    inputs: str | None = None
    # The numbers that fill some of a model's inputs, such as `0.5,1`.
    values: dict[str, str] = {}
    # An `.npz` file of many inputs, for calibration and fidelity.
    samples: str | None = None
    # Other versions of the model, which the user made.
    variants: tuple[str, ...] = ()
    # No case is skipped as too slow.
    slow: bool = False
    # In place of each case's own batch. A model's `shapes` and `inputs` are resized to match.
    batches: tuple[int, ...] = ()

    def with_files(self, change: Callable[[str], str | None]) -> Self:
        """With the path of each file beside WHAT changed, or dropped where `change` gives None."""
        return replace(
            self,
            inputs=self.inputs and change(self.inputs),
            samples=self.samples and change(self.samples),
            variants=tuple(filter(None, map(change, self.variants))),
        )


class Settings(Struct, frozen=True, kw_only=True):
    """How the run was made."""

    selection: Selection | None = None
    rounds: int | None = None
    # The seconds that may go to further rounds of undecided cases. Null where `rounds` is exact.
    budget_s: float | None = None
    budget_spent_s: float | None = None
    # The parameter and value that ratios are taken against, such as `impl=lib`.
    relative_to: str | None = None
    fidelity_limits: FidelityLimits | None = None
    # Null in a sweep, where each result has its count in `options`.
    threads: int | None = None
    thread_sweep: tuple[int, ...] = ()
    # Where ranks train on the CPU: the cores that those of this node have between them.
    rank_cores: int | None = None
    timeout_s: float | None = None
    # Whether power sensors were looked for.
    energy: bool | None = None
    # How many results the finished run has, and a digest of which ones.
    planned: int | None = None
    plan_digest: str | None = None

    @property
    def thread_counts(self) -> tuple[int, ...]:
        """Those of the sweep, or the only one."""
        return self.thread_sweep or ((self.threads,) if self.threads else ())


class Git(Struct, frozen=True, kw_only=True):
    """The repository that the run was made in."""

    commit: str
    branch: str | None = None
    # Whether tracked files differed from the commit.
    dirty: bool | None = None
    # When the commit was made. It orders a history whose commits were measured out of turn.
    committed: datetime | None = None


class UserModule(Struct, frozen=True, kw_only=True):
    """A module that a case imported, and that is not part of an installed package."""

    name: str
    # Relative to the folder of the file that was run, if it is in that folder.
    file: str
    digest: str


class Run(Struct, frozen=True, kw_only=True):
    """The contents of a run file."""

    schema_version: int = SCHEMA_VERSION
    id: str
    started: datetime
    finished: datetime | None = None
    complete: bool
    suite: str
    tags: dict[str, str] = {}
    git: Git | None = None
    software: dict[str, str] = {}
    settings: Settings = Settings()
    modules: tuple[UserModule, ...] = ()
    machine: Machine
    # Null where not every runtime was asked, or `--device` chose the devices.
    unused_cards: tuple[UnusedCard, ...] | None = None
    # Null where they were not recorded.
    roofs: tuple[DeviceRoof, ...] | None = None
    # The `copy` and `gemm` that the run added to measure them. No gate or comparison reads these.
    roof_results: tuple[Result, ...] = ()
    # The power sources that were read.
    sources: tuple[Source, ...] = ()
    # In a run of `tune`. `best` is null where no setting met the limits.
    tuning: Tuning | None = None
    best: Setting | None = None
    results: tuple[Result, ...]

    def threads_of(self, result: Result) -> int | None:
        """How many threads the result's runtime was given."""
        return result.swept_threads or self.settings.threads

    @property
    def failed(self) -> bool:
        """Whether a case failed, or missed the limit of a soak or a load test.

        A search expects some settings to fail, and itself fails only if it has no best.
        """
        if self.tuning is not None:
            return self.best is None
        return any(result.failed or result.missed for result in self.results)

    @property
    def kind(self) -> str:
        """The kind that its results share. With no results, or mixed kinds, it is `bench`.

        A search is known by its header, even with no results.
        """
        if self.tuning is not None:
            return TUNE
        kinds = {result.kind for result in self.results}
        return kinds.pop() if len(kinds) == 1 else "bench"

    @property
    def noun(self) -> str:
        """What a message calls a run of this kind."""
        return _NOUNS.get(self.kind, self.kind)

    @property
    def is_bench(self) -> bool:
        return self.kind == "bench"

    @property
    def is_tune(self) -> bool:
        return self.kind == TUNE

    @property
    def is_soak(self) -> bool:
        return self.kind == "soak"

"""What `fleet` was asked for."""

from msgspec import Struct

from flopwatt.schema.run import Selection


class Work(Struct, frozen=True, kw_only=True):
    """What every node measures. Runs are comparable only if this is the same for all."""

    selection: Selection = Selection()
    rounds: int | None = None
    threads: int | None = None
    timeout_s: float | None = None
    tags: dict[str, str] = {}
    energy: bool = True
    # The meter's command may hold a password, so only the fact is kept.
    metered: bool = False
    soak_s: float | None = None
    # A fraction.
    max_drop: float | None = None
    # Where the jobs start, which gives relative paths their meaning.
    directory: str = "."


class Placement(Struct, frozen=True, kw_only=True):
    """Where and how Slurm is to run the work."""

    partition: str | None = None
    # Slurm's host list, as it was typed.
    nodes: str | None = None
    account: str | None = None
    # Null: all that the node has.
    gpus: int | None = None
    # As it was typed.
    time: str | None = None
    python: str | None = None

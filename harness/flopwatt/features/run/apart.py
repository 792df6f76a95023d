"""Why rivals on the CPU are sometimes measured one after another."""

from collections.abc import Sequence

from flopwatt.core.plan.memory import bytes_together
from flopwatt.core.plan.records import Item

SHORT_OF_MEMORY = "memory was too short to hold its rivals at once"
LARGE = "its data is too large to hold once for each rival"
EXCLUSIVE = "a device admits one process at a time"
NO_FREEZING = "idle workers cannot be frozen on this system"
LONG_CALL = "one call is too long for a turn"
TOO_MANY = "it has too many rivals to keep a worker for each"
CLASH = "its set-up failed while a rival was set up"
RANKS = "the ranks of a case have the machine to themselves"
NO_RIVAL = "no rival could take turns with it in this round"

# Its rivals would get few turns, far apart.
LONGEST_CALL_S = 0.5
_LARGE_BYTES = 128 * 2**20
# Each worker takes five of the 256 file descriptors that macOS allows.
MOST_WORKERS = 32
# The estimates are rough, and a machine with no memory left drops the runtimes' code.
_USABLE_SHARE = 0.8


def why_apart(items: Sequence[Item], available_bytes: int) -> str | None:
    """What is known against turns before any of the items is prepared."""
    # An item with its own `demand` is estimated well enough to be judged by what fits.
    if any(item.case.memory_bytes >= _LARGE_BYTES and not item.demand for item in items):
        return LARGE
    if len(items) > MOST_WORKERS:
        return TOO_MANY
    return None if fits(bytes_together(items), available_bytes) else SHORT_OF_MEMORY


def fits(needed_bytes: int, available_bytes: int) -> bool:
    return needed_bytes <= available_bytes * _USABLE_SHARE

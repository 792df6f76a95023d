"""What the search knows of the machine, so that it can run on a simulated one too."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from flopwatt.schema.tune import Figures, Setting


@dataclass(frozen=True, kw_only=True)
class Space:
    """The settings that may be tried.

    Batch, threads and instances are ladders: a neighbour tells something of a setting. So are the
    options in `ladders`, with their values in order.
    """

    settings: tuple[Setting, ...]
    ladders: dict[str, tuple[str, ...]]
    # What the user gets with no tuning, most usual first. The first that passes its check counts.
    defaults: tuple[Setting, ...]


class Trials(Protocol):
    def now(self) -> float:
        """Seconds on the clock of the budget."""

    def cost_s(self, settings: Sequence[Setting], *, fresh: bool) -> float:
        """About how long `take` would need, with any start, conversion and compilation."""

    def take(
        self, settings: Sequence[Setting], *, fresh: bool, until_s: float
    ) -> dict[Setting, Figures | None]:
        """One short trial of each, in turns. With `fresh`, each runs in new processes.

        None means that the setting failed or was excluded, which is recorded and final. A setting
        is left out if `until_s` came before its trial had ended.
        """

    def drop(self, settings: Sequence[Setting]) -> None:
        """Free what they hold. They may still be taken again, at the cost of preparing them."""

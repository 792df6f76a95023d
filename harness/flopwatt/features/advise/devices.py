"""Which physical device made each result, and which of a device's results still stand."""

from collections.abc import Sequence

from flopwatt.analysis.grouping import grouped
from flopwatt.features.advise.work import policy_options, shape_of
from flopwatt.output.units import count
from flopwatt.schema.accelerator import is_placeholder
from flopwatt.schema.result import Status
from flopwatt.series.current import is_repeat, superseded_notes
from flopwatt.series.entries import ResultEntry
from flopwatt.series.machines import Machines


class DeviceResults:
    def __init__(self, found: Sequence[ResultEntry], machines: Machines) -> None:
        # Oldest first.
        self.found = found
        self._machines = machines
        self._superseded = self._most_repeats = 0

    def key(self, entry: ResultEntry) -> tuple[str, str]:
        """It has both UUID and address: cards may share a UUID, and slices an address."""
        _, run, result = entry
        uuid = None if is_placeholder(result.device_uuid) else result.device_uuid
        identity = " ".join(filter(None, (uuid, result.device_pci)))
        if self._machines.is_renamed(run):
            return self._machines.name(run), result.device
        return run.machine.host, identity or result.device

    def standing(self, alike: Sequence[ResultEntry]) -> list[ResultEntry]:
        """Of one variant's results, those that no later result of their device has replaced."""
        tried = [entry for entry in alike if entry.result.ok or entry.result.failed]
        kept = []
        for own in grouped(tried, lambda e: (self.key(e), shape_of(e.result))).values():
            standing: list[ResultEntry] = []
            for entry in own:
                standing = [*(e for e in standing if not _replaces(entry, e)), entry]
            repeats = sum(e.result.ok and e.result.is_bench for e in standing)
            self._most_repeats = max(self._most_repeats, repeats)
            kept += standing
        self._superseded += len(tried) - len(kept)
        return kept

    def notes(self) -> list[str]:
        """What `standing` left out or merged."""
        notes = superseded_notes(self._superseded)
        if self._most_repeats > 1:
            repeats = count(self._most_repeats, "run")
            notes.append(
                f"Of up to {repeats} that repeat a case on a device, the middle one counts."
            )
        return notes


def _replaces(later: ResultEntry, earlier: ResultEntry) -> bool:
    # Wrong outputs in `run` cancel a load test too, and the other way round.
    if later.result.status in (Status.WRONG, Status.MISPLACED):
        return True
    if later.result.kind != earlier.result.kind:
        return False
    if later.result.tune and not earlier.result.tune and not later.result.ok:
        # A trial has less time and memory than a run, so it may fail where that did not.
        return False
    if later.result.is_load:
        # Load tests of other rates or policies add to one another: `older_tests` decides.
        alike = policy_options(later.result) == policy_options(earlier.result)
        return alike and not (later.result.ok and earlier.result.ok)
    return not is_repeat(earlier, later)

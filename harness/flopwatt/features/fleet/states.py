"""The state of each job of a fleet: since when it holds, and who is told when it changes."""

from typing import Protocol

from flopwatt.commands.fleet_folder import (
    ACTIVE,
    NodeFiles,
    NodeState,
    NodeStatus,
    log_file,
    read_node_files,
    write_ledger,
)
from flopwatt.features.fleet import endings
from flopwatt.features.fleet.clock import Clock
from flopwatt.features.fleet.planning import Fleet
from flopwatt.features.fleet.slurm import SlurmJob


class Observer(Protocol):
    def changed(self, name: str, status: NodeStatus) -> None: ...

    def note(self, text: str) -> None: ...


class JobStates:
    """Keeps the ledger's jobs up to date."""

    def __init__(self, fleet: Fleet, clock: Clock, observer: Observer) -> None:
        self._fleet, self._clock, self._observer = fleet, clock, observer
        self._jobs = fleet.ledger.jobs
        self._since = dict.fromkeys(self._jobs, clock.now())
        self._unsaved = False

    def __getitem__(self, name: str) -> NodeStatus:
        return self._jobs[name]

    def __setitem__(self, name: str, status: NodeStatus) -> None:
        before, self._jobs[name] = self._jobs[name], status
        if status.state is not before.state:
            self.reset_age(name)
        if status != before:
            self._unsaved = True
            self._observer.changed(name, status)

    def having(self, *states: NodeState) -> list[str]:
        return [name for name, status in self._jobs.items() if status.state in states]

    def active(self) -> list[str]:
        return self.having(*ACTIVE)

    def age(self, name: str) -> float:
        """How long the job has been in its state."""
        return self._clock.now() - self._since[name]

    def reset_age(self, name: str) -> None:
        self._since[name] = self._clock.now()

    def discount(self, seconds: float) -> None:
        """Leave this long out of every age."""
        self._since = {name: since + seconds for name, since in self._since.items()}

    def files(self, name: str) -> NodeFiles:
        return read_node_files(self._fleet.folder, name, self._fleet.ledger.work)

    def conclude(self, name: str, job: SlurmJob | None, found: NodeFiles) -> None:
        """Set the status of a job that has ended."""
        number, log = self[name].job, log_file(self._fleet.folder, name)
        if found.missing:
            self[name] = endings.without_result(number, job, found, log)
        else:
            self[name] = endings.with_result(found, number)

    def settle(self, name: str, otherwise: NodeStatus) -> None:
        """Stop following a job. Its files count if they are complete."""
        found = self.files(name)
        self[name] = otherwise if found.missing else endings.with_result(found, otherwise.job)

    def save(self, *, always: bool = False) -> None:
        if not (self._unsaved or always):
            return
        self._unsaved = False
        try:
            write_ledger(self._fleet.folder, self._fleet.ledger)
        except OSError as error:
            # The jobs still need watching, and --resume relies on their files.
            self._observer.note(f"Cannot save the nodes' states: {error.strerror}.")

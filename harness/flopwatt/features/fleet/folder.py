"""Gives a fleet's folder to one submitter at a time."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from flopwatt.commands.fleet_folder import write_ledger
from flopwatt.features.fleet.planning import Fleet, refuse_taken
from flopwatt.schema.errors import UserError

_LOCK = ".fleet.lock"


@contextmanager
def holding(fleet: Fleet, *, resumed: bool) -> Iterator[None]:
    """The ledger is saved before any job exists, so that --resume can find them all."""
    with ExitStack() as stack:
        try:
            fleet.folder.mkdir(parents=True, exist_ok=True)
            _lock(stack.enter_context((fleet.folder / _LOCK).open("ab")).fileno(), fleet.folder)
            if not resumed:
                refuse_taken(fleet.folder)
            write_ledger(fleet.folder, fleet.ledger)
        except OSError as error:
            raise UserError(
                f"Cannot write to {fleet.folder}: {error.strerror}.",
                "Give -o a folder that you can write to, on a file system that the nodes share.",
            ) from None
        yield


def _lock(descriptor: int, folder: Path) -> None:
    import fcntl  # not on Windows, where --dry-run still works

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise UserError(
            f"Another `flopwatt fleet` is working in {folder}.", "Let it finish, or stop it first."
        ) from None
    except OSError:
        # Lustre is often mounted without locks.
        return

"""Ranks whose workers this process starts."""

import math
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import psutil
from msgspec.structs import replace

from flopwatt.backends.base import Device
from flopwatt.backends.ranks import COLLECTIVE, Peers
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan.records import Item
from flopwatt.core.ranks.joined import JoinRanks, TellProgress
from flopwatt.core.ranks.member import Gathering, Join, Member, Pulse, State, Step, Verify
from flopwatt.core.runner.case_worker import CaseFailed, as_case_failure
from flopwatt.core.runner.held import Prepare
from flopwatt.core.workers.protocol import WorkerTask
from flopwatt.core.workers.worker import Launcher
from flopwatt.schema.result import Identity, Rank

# Its input ends when the main process does. A scheduler signals every process of a job.
_REMOVER = 'trap "" HUP INT TERM; read line; rm -rf -- "$0"'
_FOLDER, _MEETING = "flopwatt-ranks-", "meeting"
_STATES = {
    psutil.STATUS_STOPPED: State.STOPPED,
    psutil.STATUS_TRACING_STOP: State.STOPPED,
    psutil.STATUS_ZOMBIE: State.ENDED,
    psutil.STATUS_DEAD: State.ENDED,
}


class LocalRanks:
    """Starts the ranks of a plan's items on this machine."""

    def __init__(
        self, items: Iterable[Item], launcher: Launcher, reference: Callable[[Item], bytes]
    ) -> None:
        self.items = {item.identity: item for item in items}
        self.launcher, self.reference = launcher, reference

    def start(self, item: Item, device: Device, sharing: int) -> Member:
        """A worker for the rank that has `device`. So many ranks are `sharing` its cores."""
        divided = item.case.form == COLLECTIVE and device.kind == "cpu"
        threads = max(1, item.threads // sharing) if divided else item.threads
        return _LocalMember(self, item, device, threads)


def on_this_machine(starting: Iterable[Member]) -> Gathering:
    """The ranks meet through a file in a private folder."""
    with ExitStack() as stack:
        address = str(stack.enter_context(_private_folder()) / _MEETING)
        members = [stack.enter_context(closing(member)) for member in starting]
        return Gathering(members=members, address=address, clean_up=stack.pop_all().close)


def is_meeting_place(address: str) -> bool:
    """Whether `on_this_machine` made that address, in a folder that this process sees too."""
    path = Path(address)
    return path.name == _MEETING and path.parent.name.startswith(_FOLDER) and path.parent.is_dir()


@contextmanager
def _private_folder() -> Iterator[Path]:
    """It is removed even if this process is killed."""
    with ExitStack() as stack:
        folder = tempfile.mkdtemp(prefix=_FOLDER)
        if sys.platform != "win32":
            remover = subprocess.Popen(
                ["/bin/sh", "-c", _REMOVER, folder], stdin=subprocess.PIPE, start_new_session=True
            )
            stack.callback(stack.enter_context(remover).kill)
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        yield Path(folder)


class _LocalMember:
    def __init__(self, local: LocalRanks, item: Item, device: Device, threads: int) -> None:
        self.rank = Rank(device=device.slot, device_uuid=device.uuid)
        self._local, self._device, self._threads = local, device, threads
        self._peers: Peers | None = None
        self._worker = local.launcher.start(threads, item.target.device.environment)

    def perform(self, step: Step) -> Outcome:
        try:
            with as_case_failure():
                self._worker.send(task := self._task(step))
                # Ended now, it would make the others fail too, perhaps sooner than it is heard.
                return self._worker.receive(task, math.inf, spare=True)
        except CaseFailed as failure:
            return failure.outcome

    def pulse(self, wait_s: float) -> Pulse:
        process, state = self._worker.performer, State.ENDED
        if process is None:
            return Pulse(State.ENDED if self._worker.closed else State.SILENT)
        with suppress(psutil.NoSuchProcess):
            state = _STATES.get(process.status(), State.SILENT)
        if state == State.SILENT and wait_s:
            with suppress(TimeoutError):
                progress = self._worker.ask_aside(TellProgress(), wait_s)
                return Pulse(State.RESPONDING, progress, process.pid)
        return Pulse(state, pid=process.pid)

    def close(self) -> None:
        self._worker.close()

    def _task(self, step: Step) -> WorkerTask[Outcome]:
        if isinstance(step, Join):
            self._peers = step.peers
            return JoinRanks(self._own(step.identity))
        if isinstance(step, Verify):
            reference = self._local.reference(self._local.items[step.identity])
            return Prepare(self._own(step.identity), reference, step.key)
        return step.task

    def _own(self, identity: Identity) -> Item:
        item = self._local.items[identity]
        target = replace(item.target, device=self._device)
        return replace(item, target=target, threads=self._threads, peers=self._peers)

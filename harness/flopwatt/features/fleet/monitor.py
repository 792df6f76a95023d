"""Submits a job to each node that lacks a result, and follows every job until it ends."""

import signal
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Protocol

from flopwatt.commands.fleet_folder import (
    ACTIVE,
    NodeFiles,
    NodeState,
    NodeStatus,
    log_file,
    read_node_files,
    set_aside,
    write_ledger,
)
from flopwatt.features.fleet import endings
from flopwatt.features.fleet.planning import Fleet
from flopwatt.features.fleet.script import METER_VARIABLE, job_script, sbatch_options
from flopwatt.features.fleet.slurm import NoAnswerError, Slurm, SlurmError, SlurmJob

# How soon a sleep notices Ctrl-C.
_SLICE_S = 0.1


class Clock:
    interrupted = False

    def now(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        end = self.now() + seconds
        while not self.interrupted and (left := end - self.now()) > 0:
            time.sleep(min(left, _SLICE_S))

    @contextmanager
    def catching_stops(self) -> Iterator[None]:
        """Make Ctrl-C and SIGTERM only set `interrupted`, so that no step is left half done.

        SIGHUP is left alone: a dropped login should not cancel hours of work.
        """

        def note(*_: object) -> None:
            self.interrupted = True

        in_main = threading.current_thread() is threading.main_thread()
        stops = (signal.SIGINT, signal.SIGTERM) if in_main else ()
        taken = [stop for stop in stops if signal.getsignal(stop) != signal.SIG_IGN]
        before = {stop: signal.signal(stop, note) for stop in taken}
        try:
            yield
        finally:
            for stop, handler in before.items():
                signal.signal(stop, handler)


# The pause between queries is a tenth of the time so far, up to this.
MAX_PAUSE_S = 30.0
# NFS may hide another machine's file for a minute.
LATE_FILES_S = 90.0
# How long to wait for Slurm to answer: longer than a controller's restart or failover.
SILENCE_S = 900.0
# A hung driver keeps a job in COMPLETING for ever, and a failing scancel keeps one queued.
STUCK_S = 600.0
# How often to ask whether a node with a queued job has been drained or has gone down.
HOSTS_EVERY_S = 60.0


class Observer(Protocol):
    def changed(self, name: str, node: NodeStatus) -> None: ...

    def note(self, text: str) -> None: ...


class JobMonitor:
    """Follows the jobs that have the ledger's random name, even those whose ids were lost."""

    def __init__(
        self, fleet: Fleet, slurm: Slurm, clock: Clock, observer: Observer, wait_s: float
    ) -> None:
        self._fleet, self._slurm, self._clock, self._observer = fleet, slurm, clock, observer
        self._nodes = fleet.ledger.nodes
        self._name = fleet.ledger.job_name
        self._wait_s = wait_s
        self._hosts = dict(fleet.hosts)
        self._began = self._answered = self._hosts_read = clock.now()
        # When each node entered its state.
        self._since = dict.fromkeys(self._nodes, self._began)
        # Why each queued job is being cancelled. The entry is dropped if the job starts first.
        self._cancelling: dict[str, NodeStatus] = {}
        self._cancelling_since: dict[str, float] = {}
        self._ended: dict[str, SlurmJob | None] = {}
        self._silent = False
        self._unsaved = False

    def run(self) -> None:
        """Returns when no node is active. The ledger then has the state of each."""
        # A query costs the controller more with more jobs.
        least_s = min(1 + len(self._nodes) / 100, MAX_PAUSE_S)
        try:
            while self._active() and not self._clock.interrupted:
                self._step()
                self._save()
                if self._active():
                    elapsed_s = self._clock.now() - self._began
                    self._clock.sleep(min(max(elapsed_s / 10, least_s), MAX_PAUSE_S))
            if self._clock.interrupted:
                self._cancel_all()
        finally:
            self._save()

    def _step(self) -> None:
        try:
            jobs = self._slurm.jobs(self._name)
        except SlurmError as error:
            self._handle_no_answer(error)
            return
        if self._silent:
            self._observer.note("Slurm answers again.")
            # The time without an answer does not count towards any node's time limits.
            lost_s = self._clock.now() - self._answered
            self._since = {name: since + lost_s for name, since in self._since.items()}
        self._silent, self._answered = False, self._clock.now()
        by_id = {job.id: job for job in jobs}
        alive = {job.node: job for job in jobs if not job.ended}
        for name in self._in(NodeState.UNSUBMITTED):
            # Take over a job from a `fleet` that was killed, or an sbatch that gave no answer.
            if (job := alive.get(name)) and not job.ending:
                self._set(name, NodeStatus(NodeState.QUEUED, "", job.id))
        for name in self._in(NodeState.QUEUED, NodeState.RUNNING, NodeState.COLLECTING):
            self._follow(name, by_id.get(self._nodes[name].job or 0))
        self._cancel_unstartable()
        self._submit_rest(alive)

    def _handle_no_answer(self, error: SlurmError) -> None:
        if not self._silent:
            self._observer.note(f"Slurm does not answer ({error}). Its jobs go on; trying again.")
        self._silent = True
        if self._clock.now() - self._answered > SILENCE_S:
            detail = f"Slurm does not answer ({error}); a job may still be running"
            for name in self._active():
                self._settle(name, NodeStatus(NodeState.UNKNOWN, detail, self._nodes[name].job))

    def _follow(self, name: str, job: SlurmJob | None) -> None:
        node = self._nodes[name]
        if job is not None and not job.ended and not job.ending:
            if job.queued:
                reason = "" if job.reason == "None" else job.reason
                self._set(name, NodeStatus(NodeState.QUEUED, reason, job.id))
            else:
                self._cancelling.pop(name, None)
                self._cancelling_since.pop(name, None)
                detail = "" if job.state == "RUNNING" else job.state.lower()
                self._set(name, NodeStatus(NodeState.RUNNING, detail, job.id))
            return
        found = self._files(name)
        if not found.missing:
            self._set(name, endings.with_result(found, node.job))
            return
        if name in self._cancelling and (job is None or job.state == "CANCELLED"):
            self._set(name, self._cancelling[name])
            return
        # Slurm forgets a job some minutes after its end.
        job = self._ended[name] = job or self._ended.get(name)
        patience_s = LATE_FILES_S if endings.may_have_finished(job) else 0.0
        if job is not None and job.ending:
            patience_s = STUCK_S
        if (self._age(name) if node.state is NodeState.COLLECTING else 0.0) < patience_s:
            self._set(name, NodeStatus(NodeState.COLLECTING, "", node.job))
        else:
            self._conclude(name, job, found)

    def _cancel_unstartable(self) -> None:
        queued = self._in(NodeState.QUEUED)
        late = {name for name in queued if self._age(name) >= self._wait_s}
        if late or (queued and self._clock.now() - self._hosts_read >= HOSTS_EVERY_S):
            self._hosts_read = self._clock.now()
            with suppress(SlurmError):
                for host in self._slurm.hosts():
                    known = self._hosts.get(host.name)
                    if known and known.partition == host.partition:
                        self._hosts[host.name] = host
        ids = []
        for name in queued:
            node = self._nodes[name]
            if why := endings.unavailable(self._hosts.get(name)):
                self._cancelling[name] = NodeStatus(why.state, why.detail, node.job)
            elif name in late:
                reason = f" ({node.detail})" if node.detail else ""
                detail = f"job {node.job} was still queued{reason} at the end of --wait"
                self._cancelling[name] = NodeStatus(NodeState.NEVER_STARTED, detail, node.job)
            else:
                continue
            ids.append(node.job or 0)
            # Measured with `_age`, which leaves out the time when Slurm did not answer.
            if self._age(name) - self._cancelling_since.setdefault(name, self._age(name)) > STUCK_S:
                detail = f"job {node.job} could not be cancelled, and may still start"
                self._set(name, NodeStatus(NodeState.UNKNOWN, detail, node.job))
        # The next query shows whether it worked.
        with suppress(SlurmError):
            self._slurm.cancel(self._name, ids, only_queued=True)

    def _submit_rest(self, alive: Mapping[str, SlurmJob]) -> None:
        # After one temporary refusal, skip the other nodes: each would wait for the same answer.
        deferred = ""
        for name in self._in(NodeState.UNSUBMITTED):
            if self._clock.interrupted:
                return
            # A job that is ending may still write to the files.
            why = "an earlier job is still ending" if name in alive else deferred
            if not why:
                try:
                    self._set(name, self._submit(name))
                    continue
                except NoAnswerError as error:
                    why = deferred = str(error)
            # Never give up on the first attempt: only a later query shows that it made no job.
            tried = bool(self._nodes[name].detail)
            self._set(name, NodeStatus(NodeState.UNSUBMITTED, why))
            if tried and self._age(name) >= self._wait_s:
                self._settle(name, NodeStatus(NodeState.NEVER_STARTED, why))

    def _submit(self, name: str) -> NodeStatus:
        fleet, found = self._fleet, self._files(name)
        if not found.missing:
            return endings.with_result(found, None)
        if why := endings.unavailable(self._hosts.get(name)):
            return why
        options = sbatch_options(fleet.ledger, fleet.folder, self._hosts[name])
        script = job_script(fleet.ledger, fleet.folder, name, found.missing)
        variables = {} if fleet.meter is None else {METER_VARIABLE: fleet.meter}
        try:
            for path in [*found.missing, log_file(fleet.folder, name)]:
                set_aside(path)
            return NodeStatus(NodeState.QUEUED, "", self._slurm.submit(options, script, variables))
        except NoAnswerError:
            raise
        except SlurmError as error:
            return NodeStatus(NodeState.REFUSED, str(error))
        except OSError as error:
            return NodeStatus(
                NodeState.FAILED, f"cannot move {error.filename} aside: {error.strerror}"
            )

    def _cancel_all(self) -> None:
        self._observer.note("Interrupted: cancelling this fleet's jobs.")
        active = self._active()
        known = {job for name in active if (job := self._nodes[name].job)}
        # A job that ended by itself since the last query was not cancelled.
        before = self._query()
        over = {job.id: job for job in before or () if job.ended}
        left = _running(before)
        # scancel also fails for a job that has just ended, so check with a query instead.
        with suppress(SlurmError):
            self._slurm.cancel(self._name, known if left is None else [job.id for job in left])
        left = _running(self._query())
        uncancelled = set(active) if left is None else {job.node for job in left}
        for name in active:
            job = self._nodes[name].job
            if name in uncancelled:
                self._settle(
                    name, NodeStatus(NodeState.UNKNOWN, "its job may still be running", job)
                )
            elif job in over and name not in self._cancelling:
                self._conclude(name, over[job], self._files(name))
            else:
                self._settle(name, NodeStatus(NodeState.CANCELLED, "interrupted", job))
        if uncancelled:
            self._observer.note(f"Some jobs may be left. To end them: scancel --name={self._name}")

    def _query(self) -> Sequence[SlurmJob] | None:
        try:
            return self._slurm.jobs(self._name)
        except SlurmError:
            return None

    def _conclude(self, name: str, job: SlurmJob | None, found: NodeFiles) -> None:
        number, log = self._nodes[name].job, log_file(self._fleet.folder, name)
        if found.missing:
            self._set(name, endings.without_result(number, job, found, log))
        else:
            self._set(name, endings.with_result(found, number))

    def _settle(self, name: str, otherwise: NodeStatus) -> None:
        found = self._files(name)
        self._set(name, otherwise if found.missing else endings.with_result(found, otherwise.job))

    def _set(self, name: str, node: NodeStatus) -> None:
        before, self._nodes[name] = self._nodes[name], node
        if node.state is not before.state:
            self._since[name] = self._clock.now()
        if node != before:
            self._unsaved = True
            self._observer.changed(name, node)

    def _save(self) -> None:
        if not self._unsaved:
            return
        self._unsaved = False
        try:
            write_ledger(self._fleet.folder, self._fleet.ledger)
        except OSError as error:
            # The jobs still need watching, and --resume relies on their files.
            self._observer.note(f"Cannot save the nodes' states: {error.strerror}.")

    def _files(self, name: str) -> NodeFiles:
        return read_node_files(self._fleet.folder, name, self._fleet.ledger.work)

    def _age(self, name: str) -> float:
        return self._clock.now() - self._since[name]

    def _in(self, *states: NodeState) -> list[str]:
        return [name for name, node in self._nodes.items() if node.state in states]

    def _active(self) -> list[str]:
        return self._in(*ACTIVE)


def _running(jobs: Sequence[SlurmJob] | None) -> Sequence[SlurmJob] | None:
    return None if jobs is None else [job for job in jobs if not job.ended and not job.ending]

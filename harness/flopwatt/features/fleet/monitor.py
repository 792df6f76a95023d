"""Submits each job that lacks a result, and follows every job until it ends."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from flopwatt.commands.fleet_folder import (
    ACTIVE,
    NodeState,
    NodeStatus,
    log_file,
    nodes_of,
    set_aside,
)
from flopwatt.features.fleet import endings
from flopwatt.features.fleet.clock import Clock
from flopwatt.features.fleet.pairs import add_pairs, sum_up_nodes
from flopwatt.features.fleet.planning import Fleet
from flopwatt.features.fleet.script import METER_VARIABLE
from flopwatt.features.fleet.slurm import NoAnswerError, Slurm, SlurmError, SlurmJob
from flopwatt.features.fleet.states import JobStates, Observer
from flopwatt.output.units import count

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


class JobMonitor:
    """Follows the jobs that have the ledger's random name, even those whose ids were lost."""

    def __init__(
        self, fleet: Fleet, slurm: Slurm, clock: Clock, observer: Observer, wait_s: float
    ) -> None:
        self._fleet, self._slurm, self._clock, self._observer = fleet, slurm, clock, observer
        self._jobs = JobStates(fleet, clock, observer)
        self._name = fleet.ledger.job_name
        self._wait_s = wait_s
        self._hosts = dict(fleet.hosts)
        self._began = self._answered = self._hosts_read = clock.now()
        # Why each queued job is being cancelled. The entry is dropped if the job starts first.
        self._cancelling: dict[str, NodeStatus] = {}
        self._cancelling_since: dict[str, float] = {}
        self._ended: dict[str, SlurmJob | None] = {}
        self._silent = False

    def run(self) -> None:
        """Returns when no job is active. The ledger then has the state of each node."""
        ledger = self._fleet.ledger
        # A query costs the controller more with more jobs.
        least_s = min(1 + len(ledger.nodes) / 100, MAX_PAUSE_S)
        try:
            while self._jobs.active() and not self._clock.interrupted:
                self._step()
                self._jobs.save()
                if self._jobs.active():
                    elapsed_s = self._clock.now() - self._began
                    self._clock.sleep(min(max(elapsed_s / 10, least_s), MAX_PAUSE_S))
            if self._clock.interrupted:
                self._cancel_all()
        finally:
            if ledger.work.pairs:
                sum_up_nodes(ledger, self._hosts)
            self._jobs.save(always=True)

    def _step(self) -> None:
        try:
            jobs = self._slurm.jobs(self._name)
        except SlurmError as error:
            self._handle_no_answer(error)
            return
        if self._silent:
            self._observer.note("Slurm answers again.")
            # The time without an answer does not count towards any job's time limits.
            self._jobs.discount(self._clock.now() - self._answered)
        self._silent, self._answered = False, self._clock.now()
        by_id = {job.id: job for job in jobs}
        alive = {job.nodes: job for job in jobs if not job.ended}
        for name in self._jobs.having(NodeState.UNSUBMITTED):
            # Take over a job from a `fleet` that was killed, or an sbatch that gave no answer.
            if (job := alive.get(frozenset(nodes_of(name)))) and not job.ending:
                self._jobs[name] = NodeStatus(NodeState.QUEUED, "", job.id)
        for name in self._jobs.having(NodeState.QUEUED, NodeState.RUNNING, NodeState.COLLECTING):
            self._follow(name, by_id.get(self._jobs[name].job or 0))
        self._cancel_unstartable()
        self._submit_rest(alive)
        if self._fleet.ledger.work.pairs and not (self._jobs.active() or self._clock.interrupted):
            self._replace_lost_partners()

    def _replace_lost_partners(self) -> None:
        """Only when every pair has ended is it known which nodes work."""
        if added := add_pairs(self._fleet.ledger, self._hosts):
            self._observer.note(f"Adding {count(len(added), 'pair')}, for nodes that lost one.")
            for name in added:
                self._jobs.reset_age(name)
            self._jobs.save(always=True)

    def _handle_no_answer(self, error: SlurmError) -> None:
        if not self._silent:
            self._observer.note(f"Slurm does not answer ({error}). Its jobs go on; trying again.")
        self._silent = True
        if self._clock.now() - self._answered > SILENCE_S:
            detail = f"Slurm does not answer ({error}); a job may still be running"
            for name in self._jobs.active():
                self._jobs.settle(name, NodeStatus(NodeState.UNKNOWN, detail, self._jobs[name].job))

    def _follow(self, name: str, job: SlurmJob | None) -> None:
        status = self._jobs[name]
        if job is not None and not job.ended and not job.ending:
            if job.queued:
                reason = "" if job.reason == "None" else job.reason
                self._jobs[name] = NodeStatus(NodeState.QUEUED, reason, job.id)
            else:
                self._cancelling.pop(name, None)
                self._cancelling_since.pop(name, None)
                detail = "" if job.state == "RUNNING" else job.state.lower()
                self._jobs[name] = NodeStatus(NodeState.RUNNING, detail, job.id)
            return
        found = self._jobs.files(name)
        if not found.missing:
            self._jobs[name] = endings.with_result(found, status.job)
            return
        if name in self._cancelling and (job is None or job.state == "CANCELLED"):
            self._jobs[name] = self._cancelling[name]
            return
        # Slurm forgets a job some minutes after its end.
        job = self._ended[name] = job or self._ended.get(name)
        patience_s = LATE_FILES_S if endings.may_have_finished(job) else 0.0
        if job is not None and job.ending:
            patience_s = STUCK_S
        if (self._jobs.age(name) if status.state is NodeState.COLLECTING else 0.0) < patience_s:
            self._jobs[name] = NodeStatus(NodeState.COLLECTING, "", status.job)
        else:
            self._jobs.conclude(name, job, found)

    def _cancel_unstartable(self) -> None:
        queued = self._jobs.having(NodeState.QUEUED)
        late = {name for name in queued if self._jobs.age(name) >= self._wait_s}
        if late or (queued and self._clock.now() - self._hosts_read >= HOSTS_EVERY_S):
            self._hosts_read = self._clock.now()
            with suppress(SlurmError):
                for host in self._slurm.hosts():
                    known = self._hosts.get(host.name)
                    if known and known.partition == host.partition:
                        self._hosts[host.name] = host
        ids = []
        for name in queued:
            status = self._jobs[name]
            if why := endings.cannot_start(name, self._hosts):
                self._cancelling[name] = NodeStatus(why.state, why.detail, status.job)
            elif name in late:
                reason = f" ({status.detail})" if status.detail else ""
                detail = f"job {status.job} was still queued{reason} at the end of --wait"
                self._cancelling[name] = NodeStatus(NodeState.NEVER_STARTED, detail, status.job)
            else:
                continue
            ids.append(status.job or 0)
            # Measured with `age`, which leaves out the time when Slurm did not answer.
            age_s = self._jobs.age(name)
            if age_s - self._cancelling_since.setdefault(name, age_s) > STUCK_S:
                detail = f"job {status.job} could not be cancelled, and may still start"
                self._jobs[name] = NodeStatus(NodeState.UNKNOWN, detail, status.job)
        # The next query shows whether it worked.
        with suppress(SlurmError):
            self._slurm.cancel(self._name, ids, only_queued=True)

    def _submit_rest(self, alive: Mapping[frozenset[str], SlurmJob]) -> None:
        busy = self._busy_nodes(alive.values())
        # After one temporary refusal, skip the other jobs: each would wait for the same answer.
        deferred = ""
        for name in self._jobs.having(NodeState.UNSUBMITTED):
            if self._clock.interrupted:
                return
            nodes = nodes_of(name)
            if not busy.isdisjoint(nodes):
                # --wait does not count the time that a pair waits for its nodes' other pairs.
                self._jobs.reset_age(name)
                continue
            # A job that is ending may still write to the files.
            why = "an earlier job is still ending" if frozenset(nodes) in alive else deferred
            if not why:
                try:
                    self._jobs[name] = self._submit(name)
                    if self._jobs[name].state is NodeState.QUEUED:
                        busy.update(nodes)
                    continue
                except NoAnswerError as error:
                    why = deferred = str(error)
            # Never give up on the first attempt: only a later query shows that it made no job.
            tried = bool(self._jobs[name].detail)
            self._jobs[name] = NodeStatus(NodeState.UNSUBMITTED, why)
            if tried and self._jobs.age(name) >= self._wait_s:
                self._jobs.settle(name, NodeStatus(NodeState.NEVER_STARTED, why))

    def _busy_nodes(self, alive: Iterable[SlurmJob]) -> set[str]:
        """The nodes that this fleet's jobs hold. A job that stays stuck is left to Slurm."""
        ours = {
            status.job
            for name, status in self._fleet.ledger.jobs.items()
            if status.state in ACTIVE or self._jobs.age(name) < STUCK_S
        }
        return {node for job in alive if job.id in ours for node in job.nodes}

    def _submit(self, name: str) -> NodeStatus:
        fleet, found = self._fleet, self._jobs.files(name)
        if not found.missing:
            return endings.with_result(found, None)
        if why := endings.cannot_start(name, self._hosts):
            return why
        options, script = fleet.job(name, found.missing)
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
        active = self._jobs.active()
        known = {job for name in active if (job := self._jobs[name].job)}
        # A job that ended by itself since the last query was not cancelled.
        before = self._query()
        over = {job.id: job for job in before or () if job.ended}
        left = _running(before)
        # scancel also fails for a job that has just ended, so check with a query instead.
        with suppress(SlurmError):
            self._slurm.cancel(self._name, known if left is None else [job.id for job in left])
        left = _running(self._query())
        alive = {job.nodes for job in left or ()}
        uncancelled = {n for n in active if left is None or frozenset(nodes_of(n)) in alive}
        for name in active:
            job = self._jobs[name].job
            if name in uncancelled:
                self._jobs.settle(
                    name, NodeStatus(NodeState.UNKNOWN, "its job may still be running", job)
                )
            elif job in over and name not in self._cancelling:
                self._jobs.conclude(name, over[job], self._jobs.files(name))
            else:
                self._jobs.settle(name, NodeStatus(NodeState.CANCELLED, "interrupted", job))
        if uncancelled:
            self._observer.note(f"Some jobs may be left. To end them: scancel --name={self._name}")

    def _query(self) -> Sequence[SlurmJob] | None:
        try:
            return self._slurm.jobs(self._name)
        except SlurmError:
            return None


def _running(jobs: Sequence[SlurmJob] | None) -> Sequence[SlurmJob] | None:
    return None if jobs is None else [job for job in jobs if not job.ended and not job.ending]

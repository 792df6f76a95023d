"""Rank 0 of a job. It plans and runs as it would alone, with its groups made of the tasks."""

import dataclasses
import os
import socket
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Self

import flopwatt
from flopwatt.core.job.address import HOST_VARIABLE, address_of
from flopwatt.core.job.agreement import check_nodes, check_plans, differences
from flopwatt.core.job.channel import Lost
from flopwatt.core.job.handshake import JobError, TaskListener
from flopwatt.core.job.launch import Launch
from flopwatt.core.job.leading_runner import LeadingRunner
from flopwatt.core.job.placement import JobPlacement, Task
from flopwatt.core.job.records import Refusal, RunEnd
from flopwatt.core.job.remote import RemoteTask
from flopwatt.core.plan.groups import THIS_MACHINE, Placement
from flopwatt.core.plan.records import CaseSet
from flopwatt.core.runner.planning import Plan, make_plan
from flopwatt.core.runner.request import Request
from flopwatt.core.runner.runner import Runner
from flopwatt.schema.errors import UserError, abridged
from flopwatt.schema.files import encode_run
from flopwatt.schema.result import Result
from flopwatt.schema.run import Run

Results = Callable[[], Iterable[Result]]

# After bad input: how long to wait for tasks that must be told to leave.
_LATECOMERS_S = 30.0
_SHOWN = 8


class Alone:
    """A run that joins no job. Use it in a `with` block that ends once the user has been told."""

    # The program that started the job.
    launcher: str | None = None
    # Set it to hand the run to the followers.
    finished: Run | None = None
    _placement: Placement = THIS_MACHINE

    def __init__(self, request: Request, cases: CaseSet | None = None) -> None:
        self._request, self._cases = request, cases

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        pass

    def plan(self, folder: Path | None = None) -> Plan:
        return make_plan(
            self._request,
            folder=folder,
            budgeted=True,
            roofs=True,
            placement=self._placement,
            expanded=self._cases,
        )

    def runner(self, plan: Plan, results: Results, roof_results: Results) -> Runner:
        return Runner(plan, results, roof_results)


class Leader(Alone):
    def __init__(
        self, launch: Launch, request: Request, cases: CaseSet | None, timeout_s: float
    ) -> None:
        super().__init__(request, cases)
        self.launcher, self._launch, self._timeout_s = launch.launcher, launch, timeout_s
        self._placement = self._job = JobPlacement(launch, self._meet)
        self._tasks: dict[int, RemoteTask] = {}

    def __enter__(self) -> Self:
        address = address_of(self._launch, os.environ)
        self._listener = TaskListener(self._launch, address, self._admit)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        """The others stay until now, since a launcher may end a job once any task has gone."""
        refusal = Refusal(error.cause, error.remedy) if isinstance(error, UserError) else None
        self._listener.close(min(self._timeout_s, _LATECOMERS_S) if refusal else 0.0)
        run = encode_run(self.finished).decode() if self.finished else None
        self._end(RunEnd(failed=error is not None, run=run, refusal=refusal))

    def plan(self, folder: Path | None = None) -> Plan:
        plan, placement = super().plan(folder), self._job
        own, followers = placement.summary(plan), placement.followers()
        check_plans(own, followers, resumed=plan.resumed)
        if not own.items:
            # A suite's `where`, or -k, has dropped every case of several ranks.
            self.launcher = None
            self._end(RunEnd(independent=True))
            return plan
        check_nodes(plan, placement)
        notes = (*plan.notes, *placement.notes(plan.items), *differences(own, followers))
        return dataclasses.replace(plan, notes=notes)

    def runner(self, plan: Plan, results: Results, roof_results: Results) -> Runner:
        if not self._tasks:
            return super().runner(plan, results, roof_results)
        address = self._listener.address
        return LeadingRunner(plan, results, roof_results, self._job, self._tasks, address)

    def _end(self, end: RunEnd) -> None:
        while self._tasks:
            self._tasks.popitem()[1].end_run(end)

    def _admit(self, rank: int, connection: socket.socket) -> None:
        self._tasks[rank] = RemoteTask(connection, self._timeout_s)

    def _meet(self) -> list[Task]:
        if missing := self._listener.close(self._timeout_s):
            raise self._absence(missing)
        return [self._follower(rank) for rank in sorted(self._tasks)]

    def _follower(self, rank: int) -> Task:
        task, name = self._tasks[rank], f"Rank {rank}"
        try:
            hello = task.hello.result()
            name += f" on {hello.node}"
            if hello.version != flopwatt.__version__:
                raise UserError(
                    f"{name} has flopwatt {hello.version}; rank 0 has {flopwatt.__version__}.",
                    "Install the same version on every node.",
                )
            plan = task.plan.result()
        except Lost as lost:
            raise JobError(
                f"{name} {lost}, before anything was measured.", "See its output."
            ) from None
        if isinstance(plan, Refusal):
            raise UserError(f"{name}: {plan.cause}", plan.remedy)
        return Task(hello.node, plan)

    def _absence(self, missing: Sequence[int]) -> JobError:
        launch = self._launch
        came = [task.hello for task in self._tasks.values() if task.hello.done()]
        nodes = Counter([launch.node, *(a.result().node for a in came if not a.exception())])
        short = [launch.node] if launch.one_node else list(Counter(launch.layout) - nodes)
        # torchrun does not tell the nodes' names.
        where = f" on {abridged(short, _SHOWN)}" if short else ""
        others = "" if short else f" Tasks came from {abridged(list(nodes), _SHOWN)}."
        ranks = f"Rank{'s' * (len(missing) > 1)} {abridged(list(map(str, missing)), _SHOWN)}"
        remedy = "Every task must run the same command. --timeout allows longer."
        if not launch.one_node:
            remedy += f" If other nodes cannot reach that address, set {HOST_VARIABLE}."
        return JobError(
            f"{ranks}{where} did not reach rank 0 at {self._listener.address} "
            f"within {self._timeout_s:g} s.{others}",
            remedy,
        )

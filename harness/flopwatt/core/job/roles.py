"""Whether this process measures alone, leads its launcher's job, or follows."""

import os
from contextlib import suppress

from flopwatt.core.job.follower import FinishedFollower, Follower
from flopwatt.core.job.launch import is_launched, read_launch
from flopwatt.core.job.leader import Alone, Leader
from flopwatt.core.plan.records import CaseSet
from flopwatt.core.runner import resume
from flopwatt.core.runner.discovery import expand_selection
from flopwatt.core.runner.request import DEFAULT_TIMEOUT_S, Request
from flopwatt.schema.errors import UserError
from flopwatt.schema.files import read_run
from flopwatt.schema.run import Selection


def take_role(request: Request) -> Alone | FinishedFollower:
    """Only a run that has a case of several ranks joins a job. A follower returns at its end."""
    if not is_launched(os.environ):
        return Alone(request)
    whole, cases = request, None
    try:
        if request.resume is not None:
            whole = resume.request_of(read_run(request.resume), request, request.resume)
        cases = expand_selection(whole.selection, timeout_s=whole.timeout_s)
        joins = _has_ranks(cases)
    except UserError:
        # Planning raises it again. Only rank 0 reports it, if the tasks were meant to join.
        joins = _meant_to_join(request)
    if not joins or (launch := read_launch(os.environ)) is None:
        return Alone(request, cases)
    if launch.rank == 0:
        return Leader(launch, request, cases, whole.timeout_s or DEFAULT_TIMEOUT_S)
    end = Follower(launch, whole, cases).follow()
    return Alone(request, cases) if end.independent else FinishedFollower(launch, end)


def _has_ranks(found: CaseSet) -> bool:
    return any(case.ranks not in (None, 1) for case in found.cases)


def _meant_to_join(request: Request) -> bool:
    with suppress(UserError):
        if request.resume is not None:
            return any(len(result.ranks) > 1 for result in read_run(request.resume).results)
        if (bare := Selection(what=request.selection.what)) != request.selection:
            return _has_ranks(expand_selection(bare, timeout_s=request.timeout_s))
    return False

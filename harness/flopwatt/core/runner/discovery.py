"""Learns what is installed by asking workers: the parent imports no runtime and no user's code."""

import gc
import math
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from flopwatt import plugins
from flopwatt.backends.base import Backend
from flopwatt.core.plan.hub_names import HubName, NotDownloaded, hub_name
from flopwatt.core.plan.records import BackendReport, CaseSet, Catalogue
from flopwatt.core.plan.targets import backends_to_probe
from flopwatt.core.runner.packages import clash, install_advice, repair_advice
from flopwatt.core.workers.protocol import WorkerTask
from flopwatt.core.workers.worker import HERE, Launcher, Worker, WorkerFailed
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Status
from flopwatt.schema.run import Selection

T = TypeVar("T")

# A first import from a network file system, with a driver to start, can take minutes.
DISCOVERY_TIMEOUT_S = 180.0
# When to say what is being waited for. A runtime often takes ten seconds to load.
_FILE_NOTICE_S = 5.0
_NOTICE_S = 30.0
# More warnings than these, as a backend lists its devices, are one warning in a loop.
_MOST_NOTES = 50
_NEEDS_LONGER = "If it needs longer, raise --timeout."


class ListAll(Struct, frozen=True):
    def perform(self) -> Catalogue:
        from flopwatt.core.plan.catalogue import catalogue

        return catalogue()


class Expand(Struct, frozen=True):
    selection: Selection

    def perform(self) -> CaseSet | str:
        """The cases, or else the name of a hub model that must be downloaded first."""
        from flopwatt.core.plan.cases import expand

        try:
            return expand(self.selection)
        except NotDownloaded as absent:
            return str(absent.name)


class Download(Struct, frozen=True):
    """The one task that may reach the hub. The form that takes the model fetches what it needs."""

    name: HubName

    def perform(self) -> None:
        from flopwatt.core.plan.workloads import recognise

        recognise(replace(self.name, may_download=True))


class Probe(Struct, frozen=True):
    """Load a backend and list its devices."""

    backend: str

    def perform(self) -> BackendReport:
        # Collections take a tenth of the time that torch needs to load, and this worker ends soon.
        gc.disable()
        return _probe(self.backend)


def discover(names: Sequence[str] | None = None, launcher: Launcher = HERE) -> list[BackendReport]:
    """A report on each backend. Each loads in its own worker, all at the same time."""
    names = backends_to_probe(Selection()) if names is None else names
    began = time.monotonic()
    reports = _probe_together(names, launcher)
    holders = {r.name for r in reports if any(d.exclusive and not d.chosen_by for d in r.devices)}
    for index, report in enumerate(reports):
        # Another backend's worker may have held an exclusive device, so probe this one alone.
        if holders - {report.name} and (report.problem or report.notes):
            (reports[index],) = _probe_together([report.name], launcher)
    share_s = (time.monotonic() - began) / max(len(names), 1)
    return [replace(report, startup_s=share_s) for report in reports]


def _probe_together(names: Sequence[str], launcher: Launcher) -> list[BackendReport]:
    with ExitStack() as stack:
        workers = {name: stack.enter_context(launcher.start(1)) for name in names}
        for name, worker in workers.items():
            worker.send(Probe(name))
        return [_report(name, worker) for name, worker in workers.items()]


def _report(name: str, worker: Worker) -> BackendReport:
    try:
        notice = _notice(f"the backend {name}", _NOTICE_S, DISCOVERY_TIMEOUT_S)
        return worker.receive(Probe(name), DISCOVERY_TIMEOUT_S, notice)
    except UserError as error:
        return BackendReport(name=name, problem=error.cause, remedy=error.remedy)
    except WorkerFailed as failure:
        point = plugins.registered(plugins.BACKENDS)[name]
        hung = failure.status == Status.TIMEOUT
        reason = f"no answer within {DISCOVERY_TIMEOUT_S:g} s" if hung else failure.reason
        return BackendReport(
            name=name,
            problem=f"it failed to load: {reason}",
            remedy=repair_advice(point),
        )


def list_catalogue() -> Catalogue:
    remedy = "Repair or uninstall the plugin that waits when it is imported."
    return _ask_once(ListAll(), "the workloads", HERE, DISCOVERY_TIMEOUT_S, _NOTICE_S, remedy)


def expand_selection(
    selection: Selection, launcher: Launcher = HERE, timeout_s: float | None = None
) -> CaseSet:
    """`timeout_s` is the user's. It shortens the wait only where their own code may be imported."""
    downloaded: list[str] = []
    while isinstance(found := _expand(selection, launcher, timeout_s), str):
        # A form may take a model's settings first, and ask for its weights if they can fit.
        if downloaded.count(found) == 2:
            raise UserError(
                f"{found} was downloaded, but is not in the hub's cache.",
                "Set HF_HOME to a folder that you may write to.",
            )
        if found not in downloaded:
            _say(f"Downloading {found}, which is not in the hub's cache yet. Ctrl-C stops it.")
        downloaded.append(found)
        # No time limit suits every size and line. The hub's client gives up on one that stalls.
        _ask_once(Download(hub_name(found)), found, launcher, math.inf, math.inf, _NEEDS_LONGER)
    return found


def _expand(selection: Selection, launcher: Launcher, timeout_s: float | None) -> CaseSet | str:
    task, what = Expand(selection), selection.what
    if what.strip().lower().endswith((".py", ".toml")) or ".py:" in what:
        return ask_users_code(task, what, launcher, timeout_s)
    limit_s = max(timeout_s or 0, DISCOVERY_TIMEOUT_S)
    subject = " or ".join((what, *selection.variants))
    return _ask_once(task, subject, launcher, limit_s, _NOTICE_S, _NEEDS_LONGER)


def ask_users_code(
    task: WorkerTask[T], what: str, launcher: Launcher, timeout_s: float | None
) -> T:
    """Perform a task that imports the user's files, in a worker of its own."""
    remedy = f"Move any code that waits at import into a function. {_NEEDS_LONGER}"
    return _ask_once(task, what, launcher, timeout_s or DISCOVERY_TIMEOUT_S, _FILE_NOTICE_S, remedy)


def _ask_once(
    task: WorkerTask[T],
    subject: str,
    launcher: Launcher,
    limit_s: float,
    notice_s: float,
    remedy_if_late: str,
) -> T:
    with launcher.start(1) as worker:
        try:
            worker.send(task)
            return worker.receive(task, limit_s, _notice(subject, notice_s, limit_s))
        except WorkerFailed as failure:
            if failure.status == Status.ERROR:
                raise  # our own bug: the worker's traceback goes with it
            if failure.status == Status.TIMEOUT:
                cause = f"Loading {subject} did not finish within {limit_s:g} s."
                raise UserError(cause, remedy_if_late) from None
            raise UserError(
                f"Loading {subject} failed: {failure.reason}.",
                "A model's file may be damaged: download or convert it again. "
                "For a workload in Python, check what its module does when it is imported.",
            ) from None


def _notice(subject: str, after_s: float, limit_s: float) -> Callable[[], None]:
    """A function to call while waiting. It says once what for, when `after_s` have passed."""
    due: float | None = time.monotonic() + after_s

    def tell() -> None:
        nonlocal due
        if due is not None and time.monotonic() >= due:
            due = None
            _say(f"Still waiting for {subject} to load. The limit is {limit_s:g} s.")

    return tell


def _say(text: str) -> None:
    # Late, since workers import this module too, and need not have rich.
    from flopwatt.output.streams import say

    say(text)


def _load(name: str) -> Backend:
    backend = plugins.registered(plugins.BACKENDS)[name].load()
    if not isinstance(backend, Backend) or isinstance(backend, type):
        raise TypeError("the entry point is not an object with devices, versions and prepare")
    return backend


def _probe(name: str) -> BackendReport:
    point = plugins.registered(plugins.BACKENDS)[name]
    try:
        backend = _load(name)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("ignore")
            warnings.simplefilter("default", UserWarning)
            devices = tuple(backend.devices())
        versions = dict(backend.versions())
    except ModuleNotFoundError as error:
        missing = (error.name or name).partition(".")[0]
        problem = f"{error.name or missing} is not installed"
        return BackendReport(name=name, problem=problem, remedy=install_advice(point, missing))
    if point.dist is not None and not plugins.is_built_in(point):
        versions.setdefault(point.dist.name, point.dist.version)
    notes = tuple(" ".join(str(warning.message).split()) for warning in caught[:_MOST_NOTES])
    if overwritten := clash(name):
        notes += (overwritten,)
    if not devices:
        remedy = "Check that its device and driver are installed."
        return BackendReport(name=name, problem="it found no device", remedy=remedy, notes=notes)
    return BackendReport(name=name, devices=devices, versions=versions, notes=notes)

"""What a worker does for each question. Imports are late, since each worker needs only a few."""

import warnings
from functools import partial
from typing import TYPE_CHECKING

from flopwatt import plugins
from flopwatt.backends.base import Backend
from flopwatt.core.measure.device_time import Held
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.timing import Timer
from flopwatt.core.plan.records import BackendReport
from flopwatt.core.workers.messages import (
    BeginSoak,
    CheckUse,
    CloseSensors,
    Enter,
    Evaluate,
    Expand,
    Leave,
    ListAll,
    ListImports,
    Measure,
    NextStep,
    OfferLoad,
    OpenSensors,
    Poll,
    PrepareLoad,
    PrepareSoak,
    Probe,
    ProfileNext,
    Question,
    SensorQuestion,
    SurveyNvidia,
    TakeReadings,
    TimeSlice,
    WarmUp,
)

if TYPE_CHECKING:
    from flopwatt.sensors.poller import Poller

_HELD = Held()
# The one that `OpenSensors` makes.
_POLLERS: list["Poller"] = []


def perform(question: Question) -> object:
    match question:
        case ListAll():
            from flopwatt.core.plan.catalogue import catalogue

            return catalogue()
        case Expand():
            from flopwatt.core.plan.cases import expand

            return expand(question.selection)
        case Probe():
            return _probe(question.backend)
        case Evaluate():
            from flopwatt.core.runner.setup import evaluate

            return evaluate(question.case, question.threads)
        case Measure():
            return _measure(question)
        case ProfileNext():
            return _HELD.profile_next(Timer())
        case SurveyNvidia():
            import pynvml

            from flopwatt.hardware.nvidia import survey

            return survey(pynvml)
        case CheckUse():
            return _check_use(question)
        case Enter() | WarmUp() | TimeSlice() | Leave() | ListImports():
            from flopwatt.features.ab.turns import take_turn

            return take_turn(question)
        case PrepareSoak() | BeginSoak() | NextStep():
            from flopwatt.features.soak.tasks import soak

            return soak(question)
        case PrepareLoad() | OfferLoad():
            from flopwatt.features.load.tasks import load

            return load(question)
        case _:
            return _sense(question)


def _sense(question: SensorQuestion) -> object:
    from flopwatt.hardware.sysfs import sysfs_root
    from flopwatt.sensors.opening import open_all, openers
    from flopwatt.sensors.poller import Poller

    match question:
        case OpenSensors(sensors, meter):
            _POLLERS.append(Poller(open_all(openers(sensors, meter, sysfs_root()))))
            return _POLLERS[-1].reports
        case TakeReadings(sources, start_s, end_s, lead_s):
            return _POLLERS[-1].take(sources, start_s, end_s, lead_s)
        case Poll(sources):
            _POLLERS[-1].watch(sources)
        case CloseSensors():
            _POLLERS.pop().close()
    return True


def _check_use(question: CheckUse) -> bool:
    from flopwatt.hardware.nvidia import Nvml
    from flopwatt.hardware.sysfs import sysfs_root
    from flopwatt.hardware.usage import amd_in_use, nvidia_in_use, stays_in_use

    if question.vendor == "AMD":
        return stays_in_use(partial(amd_in_use, sysfs_root(), question.pci or ""))
    import pynvml

    return stays_in_use(partial(nvidia_in_use, Nvml(pynvml), question.uuid, question.pci))


def _load(name: str) -> Backend:
    backend = plugins.registered(plugins.BACKENDS)[name].load()
    if not isinstance(backend, Backend) or isinstance(backend, type):
        raise TypeError("the entry point is not an object with devices, versions and prepare")
    return backend


def _probe(name: str) -> BackendReport:
    from flopwatt.core.runner.packages import clash, install_advice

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
    notes = tuple(" ".join(str(warning.message).split()) for warning in caught)
    if overwritten := clash(name):
        notes += (overwritten,)
    if not devices:
        remedy = "Check that its device and driver are installed."
        return BackendReport(name=name, problem="it found no device", remedy=remedy, notes=notes)
    return BackendReport(name=name, devices=devices, versions=versions, notes=notes)


def _measure(question: Measure) -> Outcome:
    from flopwatt.core.measure.surroundings import watch_surroundings
    from flopwatt.core.measure.trial import measure
    from flopwatt.core.runner.setup import ready

    case = ready(question.item, question.threads, question.reference)
    proof = case.proof
    cores = question.threads if proof.on_cpu else 1
    lookout = partial(watch_surroundings, None if question.host_metered else cores)
    with case.located():
        outcome, call = measure(
            case.prepare, proof, case.peak, Timer(), question.lengths, lookout, question.item.paced
        )
    return outcome if proof.on_cpu else _HELD.keep(outcome, call)

"""Chooses the backends and devices of a run, without loading any backend."""

from collections.abc import Iterable, Sequence

from flopwatt import plugins
from flopwatt.backends import self_registered
from flopwatt.backends.built_in import TRAITS, traits_of
from flopwatt.core.plan.records import BackendReport, Case, Target
from flopwatt.schema.errors import UserError, unknown
from flopwatt.schema.run import Selection

_SEE_DEVICES = "`flopwatt devices` shows what is here, and why the rest is absent."


def check_backends(names: Iterable[str]) -> None:
    """Raise `UserError` for a name that is not a backend's."""
    known = _known_backends()
    for name in names:
        if name not in known:
            raise unknown("backend", name, known)


def _known_backends() -> list[str]:
    registered = plugins.registered(plugins.BACKENDS)
    return [name for name in _names([*TRAITS, *registered]) if name in registered]


def backends_to_probe(selection: Selection) -> list[str]:
    """The selected backends that could have a selected device: built-in ones, then plugins."""
    named = _names(selection.backends)
    check_backends(named)
    backends = [name for name in _known_backends() if not named or name in named]
    devices = _names(selection.devices)
    for device in devices:
        if not any(_may_have(backend, device) for backend in backends):
            kinds = _names(kind for backend in backends for kind in traits_of(backend).kinds or ())
            raise UserError(
                f"There is no device {device!r} for {', '.join(backends)}.",
                f"Choose another backend, or a device from: {', '.join(kinds)}. {_SEE_DEVICES}",
            )
    return [b for b in backends if not devices or any(_may_have(b, d) for d in devices)]


def covers_every_card(names: Sequence[str]) -> bool:
    """Whether these backends suffice to say that no backend can use a card."""
    return all(name in names or traits_of(name).only_files for name in _known_backends())


def check_runtimes(cases: Sequence[Case], reports: Sequence[BackendReport]) -> None:
    """Raise `UserError` if the one runtime for a variant, or for the whole run, is absent."""
    needed = [r for r in reports if r.problem and traits_of(r.name).only_files]
    if not needed:
        return
    present = _present(reports)
    unrun = [case for case in cases if not any(map(case.runs_on, present))]
    if len(unrun) < len(cases):
        unrun = [case for case in unrun if case.variant]
    for report in needed:
        if any(case.may_run_on(report.name) for case in unrun):
            raise _unavailable(report)


def choose_targets(selection: Selection, reports: Sequence[BackendReport]) -> list[Target]:
    """Every selected device of every selected backend, in the order of `reports`."""
    named, devices = _names(selection.backends), _names(selection.devices)
    reports = [report for report in reports if not named or report.name in named]
    absent = [report for report in reports if report.problem or not report.devices]
    if named and absent:
        raise _unavailable(absent[0])
    present = _present(reports)
    for device in devices:
        if not any(_matches(target, device) for target in present):
            slots = ", ".join(_names(target.device.slot for target in present))
            choices = [f"Choose from: {slots}."] if slots else []
            hopeful = [report for report in absent if _may_have(report.name, device)]
            raise UserError(
                f"No {'selected ' if named else ''}backend has the device {device!r}.",
                " ".join([*choices, *report_notes(reports), *map(_advice, hopeful), _SEE_DEVICES]),
            )
    targets = [t for t in present if not devices or any(_matches(t, d) for d in devices)]
    if not targets:
        advice = [*report_notes(reports), *map(_advice, absent), _SEE_DEVICES]
        raise UserError("No backend is available.", " ".join(advice))
    return targets


def report_notes(reports: Sequence[BackendReport]) -> list[str]:
    """Why backends leave devices out, as sentences."""
    notes = (f"{report.name}: {note.rstrip('.')}." for report in reports for note in report.notes)
    return list(dict.fromkeys(notes))


def _present(reports: Sequence[BackendReport]) -> list[Target]:
    return [Target(backend=r.name, device=d) for r in reports if not r.problem for d in r.devices]


def _unavailable(report: BackendReport) -> UserError:
    return UserError(
        f"The backend {report.name} is not available: {_problem(report)}.",
        " ".join([*report_notes([report]), report.remedy or _SEE_DEVICES]),
    )


def _names(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(text.strip().lower() for text in texts))


def _may_have(backend: str, device: str) -> bool:
    kinds = traits_of(backend).kinds
    if kinds is None or device.partition(":")[0] in kinds:
        return True
    return self_registered.installed_for(backend)


def _matches(target: Target, device: str) -> bool:
    names = (target.device.kind.lower(), target.device.slot.lower())
    return device in (*names, *map(self_registered.vendor_name, names))


def _problem(report: BackendReport) -> str:
    return (report.problem or "it found no device").rstrip(".")


def _advice(report: BackendReport) -> str:
    remedy = f" ({report.remedy.rstrip('.')})" if report.remedy else ""
    return f"{report.name} is not available: {_problem(report)}{remedy}."

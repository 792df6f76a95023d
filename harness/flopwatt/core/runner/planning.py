"""From a request to a plan. Cheap checks come first, so that bad input fails at once."""

import dataclasses
import os
import platform
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

import flopwatt
from flopwatt.analysis.fidelity import check_limits_apply
from flopwatt.core.plan import matrix, scaling
from flopwatt.core.plan.groups import THIS_MACHINE, Placement, group_notes
from flopwatt.core.plan.hub_names import is_model_folder
from flopwatt.core.plan.memory import check_fits
from flopwatt.core.plan.options import backend_of, parse_options
from flopwatt.core.plan.records import BackendReport, CaseSet, Item, Target
from flopwatt.core.plan.roofs import roof_items, roof_notes, spare_backends
from flopwatt.core.plan.shapes import SHAPE_SUFFIXES
from flopwatt.core.plan.slow import shorten_list, skip_slow
from flopwatt.core.plan.sources import find_suite
from flopwatt.core.plan.targets import (
    backends_to_probe,
    check_backends,
    check_runtimes,
    choose_targets,
    covers_every_card,
    report_notes,
)
from flopwatt.core.power.coverage import Coverage, check_meter, coverage_of, distinct
from flopwatt.core.power.polling import Polling
from flopwatt.core.runner import keep_folder, relative, resume
from flopwatt.core.runner.cards import unused_cards, unused_note, with_build_flags
from flopwatt.core.runner.discovery import discover, expand_selection
from flopwatt.core.runner.edits import CodeWatch
from flopwatt.core.runner.machine import describe_host, describe_machine, usable_cores
from flopwatt.core.runner.request import DEFAULT_TIMEOUT_S, Request
from flopwatt.core.runner.revision import describe_git
from flopwatt.core.runner.runfile import check_writable, choose_path, read_unfinished
from flopwatt.core.workers.worker import HERE, Launcher
from flopwatt.hardware.ratings import Ratings, load_ratings
from flopwatt.schema.privacy import scrub
from flopwatt.schema.run import Machine, Run, Selection, Settings
from flopwatt.sensors.poller import SensorReport


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What is to be measured, and the run that will hold the results."""

    items: tuple[Item, ...]
    targets: tuple[Target, ...]
    # The items that `--relative-to` compares.
    families: tuple[relative.Family, ...] = ()
    run: Run
    path: Path | None
    # Whether a file at `path` may be replaced.
    replace: bool
    # Whether `--resume` can finish it. If not, a file with no result is never kept.
    resumable: bool = True
    # Whether `run` was read from `path`.
    resumed: bool = False
    keep: Path | None = None
    launcher: Launcher = HERE
    rounds: int
    # For computing references: the most that were asked for, or else the usable cores.
    threads: int
    timeout_s: float
    # How long each backend's worker takes to start.
    startup_s: dict[str, float]
    # By the target's name. Empty when sensors are turned off.
    coverage: dict[str, Coverage] = field(default_factory=dict)
    # The plugins that give those sources, and the meter's command.
    sensors: tuple[str, ...] = ()
    meter: str | None = field(default=None, repr=False)
    notes: tuple[str, ...] = ()
    ratings: Ratings = field(default_factory=Ratings, repr=False)

    @property
    def asked(self) -> list[Item]:
        """The items without those that only measure roofs."""
        return [item for item in self.items if not item.for_roof]


def make_plan(
    request: Request,
    *,
    folder: Path | None = None,
    launcher: Launcher = HERE,
    resumable: bool = True,
    budgeted: bool = False,
    roofs: bool = False,
    vet: Callable[[CaseSet], None] = lambda _: None,
    placement: Placement = THIS_MACHINE,
    expanded: CaseSet | None = None,
) -> Plan:
    """Raises `UserError`. With no output named, the run file goes into `folder`, if given.

    `budgeted` says that the command takes extra rounds, so that a suite's `budget` applies.
    `roofs` says that it measures the roofs that a case wants.
    `vet` is given the cases before any backend is loaded, and may raise `UserError`.
    `placement` says where the ranks of a case go.
    `expanded` is the selection's cases, where the caller already has them.
    """
    started, run_id = _start()
    earlier, path = None, request.resume
    if path is None:
        path = choose_path(request.output, folder, f"{run_id}.json", request.overwrite, resumable)
    else:
        earlier = read_unfinished(path)
        request = resume.request_of(earlier, request, path)
        check_writable(path.resolve().parent, path)
    if request.keep is not None:
        keep_folder.check_folder(request.keep)

    ratings = load_ratings(os.environ)
    selection = request.selection
    names = backends_to_probe(selection)
    flags = parse_options(selection.options.items())
    check_backends(map(backend_of, flags))
    found = expanded or expand_selection(selection, launcher, request.timeout_s)
    placement.check(found.cases)
    vet(found)
    if request.keep is not None:
        keep_folder.check_models(found.cases)
    check_limits_apply(request.fidelity_limits, found.cases)
    names = matrix.backends_for(found.cases, names)
    check_fits(found.cases, describe_host().memory_bytes)
    machine = describe_machine()
    if earlier is not None:
        resume.check_machine(earlier, machine)
    reports, sensors = _discover(names, request, launcher)
    reports = with_build_flags(machine, reports)
    check_runtimes(found.cases, reports)
    chosen = choose_targets(selection, reports)

    cores = usable_cores()
    threads = max(request.thread_counts, default=cores)

    def combine(found: CaseSet) -> list[Item]:
        matrix.check_suite(found, chosen, reports, flags)
        items = matrix.combine(
            found.cases,
            chosen,
            machine,
            flags,
            named=bool(selection.devices),
            keyword=selection.keyword,
            placement=placement,
        )
        items = scaling.without_spare_baselines(items)
        return matrix.with_threads(items, request.thread_sweep or (threads,))

    if earlier is not None:
        found = resume.cases_of(earlier, found, combine)
    items = combine(found)
    share = scaling.cpu_share(items, cores, placement)
    if share and not request.thread_counts:
        threads = min(cores, share.threads)
        items = matrix.with_threads(items, (threads,))
    targets = _targets(items, chosen)
    metered = targets if request.energy else []
    coverage = {t.name: coverage_of(placement.metered(t), sensors) for t in metered}
    sources = distinct(each.sources for each in coverage.values() if each.lengths)

    rounds = request.rounds or found.rounds
    if budgeted and request.budget_s is None and request.rounds is None:
        request = dataclasses.replace(request, budget_s=found.budget_s)
    items = skip_slow(items, machine, by_hand=bool(selection.params), forced=selection.slow)
    shortened: list[str] = []
    if selection.what.strip().lower().endswith(SHAPE_SUFFIXES) and not selection.slow:
        items, shortened = shorten_list(items, rounds)
    run = new_run(
        request, found.suite, machine, _versions(reports, targets), items, rounds, threads
    )
    # The file was named before the cases were known.
    run = replace(run, id=run_id, started=started, sources=sources)
    if share:
        run = replace(run, settings=replace(run.settings, rank_cores=share.cores))
    families: tuple[relative.Family, ...] = ()
    if request.relative_to is not None:
        reference, families = relative.resolve(request.relative_to, run, items)
        run = replace(run, settings=replace(run.settings, relative_to=reference))
    notes = [
        *found.notes,
        *shortened,
        *matrix.left_out(found.cases, chosen),
        *group_notes(items, cores, placement),
        *(share.notes(threads, chosen=bool(request.thread_counts)) if share else ()),
        *_absences(reports),
        *report_notes(reports),
    ]
    if not selection.devices and (unused := unused_note(machine, reports)):
        notes.append(unused)
    if not selection.devices and covers_every_card(names):
        run = replace(run, unused_cards=unused_cards(machine, reports))
    if idle := matrix.idle(found.cases, chosen):
        notes.append(f"The suite's `where` leaves no case for {', '.join(idle)}.")
    if threads > cores:
        notes.append(f"{threads} threads share {cores} usable cores, which slows most runtimes.")
    if earlier is not None:
        resume.check_plan(earlier, run)
        run = resume.continued(earlier, run.settings)
        if earlier.complete:
            notes.append(f"{path} is already complete.")
        else:
            CodeWatch(run, items).check_files()
    if roofs:
        others = discover(spare_backends(items), launcher)
        spares = [Target(backend=r.name, device=device) for r in others for device in r.devices]
        notes += roof_notes(items, spares)
        items += roof_items(found.roof_cases, items, machine, threads, spares)
        reports = [*reports, *others]
    return Plan(
        ratings=ratings,
        items=tuple(items),
        targets=tuple(targets),
        families=families,
        run=run,
        path=path,
        replace=request.overwrite,
        resumable=resumable,
        resumed=earlier is not None,
        keep=request.keep,
        launcher=launcher,
        rounds=rounds,
        threads=max(request.thread_counts, default=cores),
        timeout_s=request.timeout_s or DEFAULT_TIMEOUT_S,
        startup_s={report.name: report.startup_s for report in reports},
        coverage=coverage,
        sensors=tuple(report.name for report in sensors if set(report.sources) & set(sources)),
        meter=request.meter,
        notes=tuple(notes),
    )


def new_run(
    request: Request,
    suite: str,
    machine: Machine,
    versions: Mapping[str, str],
    items: Sequence[Item],
    rounds: int,
    threads: int,
) -> Run:
    """The run that will hold the results of `items`."""
    started, run_id = _start()
    ours = {"flopwatt": flopwatt.__version__, "python": platform.python_version()}
    return Run(
        id=run_id,
        started=started,
        complete=False,
        suite=suite,
        tags=request.tags,
        git=describe_git(Path(), os.environ),
        software=ours | {name: scrub(version) for name, version in versions.items()},
        settings=Settings(
            selection=_recorded(request.selection),
            rounds=rounds,
            budget_s=float(request.budget_s) if request.budget_s else None,
            fidelity_limits=request.fidelity_limits,
            threads=None if request.thread_sweep else threads,
            thread_sweep=request.thread_sweep,
            timeout_s=request.timeout_s or DEFAULT_TIMEOUT_S,
            energy=request.energy,
            planned=len(items),
            plan_digest=matrix.digest(items),
        ),
        machine=machine,
        results=(),
    )


def _start() -> tuple[datetime, str]:
    """The time, and the id of a run that starts at it."""
    started = datetime.now(UTC).replace(microsecond=0)
    return started, f"{started:%Y%m%dT%H%M%SZ}-{secrets.token_hex(4)}"


def _discover(
    names: Sequence[str], request: Request, launcher: Launcher
) -> tuple[list[BackendReport], list[SensorReport]]:
    """Sensors open while the backends load. A meter comes first, so that a bad one fails soon."""
    if not request.energy:
        return discover(names, launcher), []
    with Polling(meter=request.meter) as polling:
        if request.meter is not None:
            check_meter(polling.reports())
        return discover(names, launcher), polling.reports()


def _recorded(selection: Selection) -> Selection:
    """A file's path is made absolute, so that --resume works from any folder."""
    options = {name: tuple(map(scrub, values)) for name, values in selection.options.items()}
    selection = replace(selection, options=options)
    selection = selection.with_files(lambda path: scrub(str(Path(path).expanduser().absolute())))
    file = Path(selection.what).expanduser()
    if is_model_folder(file) and not find_suite(selection.what):
        return replace(selection, what=scrub(os.path.abspath(file)))  # noqa: PTH100
    if file.suffix and file.is_file():
        # A form may put a link's own name in its case ids, so only the core's files are resolved.
        ours = file.suffix.lower() in (".py", ".toml", *SHAPE_SUFFIXES)
        return replace(selection, what=scrub(str(file.resolve() if ours else file.absolute())))
    return selection


def _targets(items: Sequence[Item], chosen: Sequence[Target]) -> list[Target]:
    """One of each name: the chosen devices that are used, then the groups of several."""
    used = {item.target.name: item.target for item in items}
    single = {target.name: target for target in chosen if target.name in used}
    return [*single.values(), *(group for name, group in used.items() if name not in single)]


def _versions(reports: Sequence[BackendReport], targets: Sequence[Target]) -> dict[str, str]:
    used = {target.backend for target in targets}
    return {name: text for r in reports if r.name in used for name, text in r.versions.items()}


def _absences(reports: Sequence[BackendReport]) -> list[str]:
    absent = [f"{report.name} ({report.problem})" for report in reports if report.problem]
    if not absent:
        return []
    return [f"Not measured: {', '.join(absent)}. `flopwatt devices` says what to do."]

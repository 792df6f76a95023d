"""The steps of `flopwatt fleet`: check the request, print or submit the jobs, and report."""

import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from flopwatt.commands.fleet_folder import (
    WITH_RESULT,
    FleetLedger,
    FleetWork,
    JobSettings,
    NodeState,
    nodes_of,
    read_node_files,
    write_ledger,
)
from flopwatt.commands.options import Format
from flopwatt.commands.publishing import Destination, publish_files
from flopwatt.core.plan.options import backend_of, parse_options
from flopwatt.core.plan.records import CaseSet
from flopwatt.core.plan.targets import backends_to_probe, check_backends
from flopwatt.core.runner.discovery import expand_selection
from flopwatt.core.runner.locks import take_lock
from flopwatt.core.workers.worker import Launcher
from flopwatt.features.fleet import planning
from flopwatt.features.fleet.clock import Clock
from flopwatt.features.fleet.endings import cannot_start
from flopwatt.features.fleet.monitor import JobMonitor
from flopwatt.features.fleet.planning import Fleet, refuse_taken
from flopwatt.features.fleet.progress_view import show_jobs
from flopwatt.features.fleet.ranks import check_ranks
from flopwatt.features.fleet.slurm import Slurm, SlurmNode
from flopwatt.features.fleet.view import fleet_data, fleet_document, job_noun
from flopwatt.output.document import Verbatim
from flopwatt.output.streams import print_document, print_json, say
from flopwatt.output.units import count
from flopwatt.schema.errors import UserError

_LEFT_OUT = {NodeState.DOWN, NodeState.DRAINED, NodeState.NO_PARTNER}


def prepare(
    given: Path,
    work: FleetWork,
    placement: JobSettings,
    meter: str | None,
    slurm: Slurm,
    *,
    resume: bool,
    dry_run: bool,
) -> Fleet:
    """Plan the fleet. Raises `UserError` for every mistake that can be found without a job."""
    folder = given.absolute()
    if resume:
        ledger = planning.resumed_ledger(folder, work, placement)
    else:
        if placement.python is None:
            placement = replace(placement, python=sys.executable)
        ledger = planning.new_ledger(folder, work, placement)
    planning.check(folder, ledger)
    fleet = Fleet(folder, ledger, {}, meter)
    # Whether more pairs are due depends on which nodes are up, so Slurm is asked.
    more_pairs = ledger.work.pairs and (work.partners or _states(ledger) != {NodeState.DONE})
    if resume and not fleet.pending and not more_pairs:
        return fleet
    if ledger.work.metered and meter is None:
        raise UserError(
            f"The fleet began with a meter, but its command is not stored in {given}.",
            "Give the same --meter again.",
        )
    cases = _check_selection(ledger.work, ledger.placement)
    listed = _list_hosts(slurm, dry_run=dry_run)
    hosts = planning.assumed_hosts(ledger) if listed is None else listed
    fleet = Fleet(folder, ledger, planning.place(folder, ledger, hosts, resumed=resume), meter)
    if ledger.work.pairs:
        check_ranks(fleet, cases, listed=listed is not None)
    if not dry_run:
        planning.try_one_job(fleet, slurm)
    return fleet


def _list_hosts(slurm: Slurm, *, dry_run: bool) -> list[SlurmNode] | None:
    try:
        return planning.list_hosts(slurm)
    except UserError as error:
        if not dry_run:
            raise
        say(f"{error.cause} The nodes and their GPUs are not checked.")
        return None


def _check_selection(work: FleetWork, placement: JobSettings) -> CaseSet | None:
    """Check WHAT and the backends. Only the nodes can check devices, as a login node lacks them."""
    selection, directory = work.selection, Path(work.directory)
    flags = parse_options(selection.options.items())
    if not directory.is_dir():
        raise UserError(
            f"The fleet began in {directory}, which is gone.", "Restore it, or start another fleet."
        )
    expand = partial(expand_selection, selection, Launcher(folder=directory), work.timeout_s)
    if shutil.which(placement.python or sys.executable) != sys.executable:
        say("The nodes have another Python, so WHAT and the backends are checked only there.")
        # The tasks of a job with no ranks would each write its file, so refuse what is known here.
        with suppress(UserError):
            return expand() if work.pairs else None
        return None
    backends_to_probe(selection)
    check_backends(map(backend_of, flags))
    return expand()


def print_job(fleet: Fleet, form: Format) -> None:
    names = []
    if fleet.ledger.work.pairs:
        for name, node in fleet.ledger.nodes.items():
            if node.state in _LEFT_OUT:
                say(f"{name} would get no job: {node.words}")
    for name in fleet.pending:
        if why := cannot_start(name, fleet.hosts):
            say(f"{name} would get no job: {why.words}")
        else:
            names.append(name)
    if form is Format.JSON:
        print_json(
            [
                {
                    "node": name,
                    "nodes": nodes_of(name),
                    "sbatch": ["sbatch", *options],
                    "script": script,
                }
                for name, (options, script) in zip(names, map(fleet.job, names), strict=True)
            ]
        )
    elif not names:
        say("No job would be submitted.")
    else:
        say(f"{count(len(names), 'job')} would be submitted. This is the one for {names[0]}:")
        options, script = fleet.job(names[0])
        shebang, _, rest = script.partition("\n")
        text = f"{shebang}\n# {shlex.join(['sbatch', *options])}\n{rest}"
        print_document([Verbatim(text.split("\n")[:-1])], markdown=form is Format.MARKDOWN)


def carry_out(
    fleet: Fleet,
    given: Path,
    slurm: Slurm,
    clock: Clock,
    wait_s: float,
    destination: Destination | None,
    form: Format,
    resumed: bool,
) -> int:
    """Submit the jobs, follow them and print the outcome. Returns the exit status."""
    ledger, noun = fleet.ledger, job_noun(fleet.ledger)
    with locked_folder(fleet, resumed=resumed), clock.catching_stops():
        if pending := len(fleet.pending):
            share = f"{pending:,} of " if pending < len(ledger.jobs) else ""
            say(
                f"Running {ledger.work.selection.what} on {share}"
                f"{count(len(ledger.jobs), noun)}, in jobs named {ledger.job_name}."
            )
        else:
            say(f"Every {noun} already has a result.")
        with show_jobs(ledger.jobs, noun) as observer:
            JobMonitor(fleet, slurm, clock, observer, wait_s).run()
    say("")
    if form is Format.JSON:
        print_json(fleet_data(given, ledger))
    else:
        print_document(fleet_document(given, ledger), markdown=form is Format.MARKDOWN)
    published = destination is None or clock.interrupted or _publish(fleet, given, destination)
    states = _states(ledger)
    # Resuming would find no partner either.
    finished = states <= {*WITH_RESULT, NodeState.NO_PARTNER}
    if not published or not finished or (destination and clock.interrupted):
        say(f"To finish: {_resume_command(fleet, given, destination)}")
    if states & WITH_RESULT:
        sought = "slow nodes" if ledger.work.pairs else "bad cards"
        say(f"To name the {sought}: {shlex.join(['flopwatt', 'outliers', _argument(given)])}")
    return 130 if clock.interrupted else int(states != {NodeState.DONE} or not published)


def _states(ledger: FleetLedger) -> set[NodeState]:
    return {each.state for each in (*ledger.nodes.values(), *ledger.pairs.values())}


def _publish(fleet: Fleet, given: Path, destination: Destination) -> bool:
    ledger = fleet.ledger
    paths = [
        path for name in ledger.jobs for path in read_node_files(given, name, ledger.work).complete
    ]
    return publish_files(paths, destination)


def _argument(folder: Path) -> str:
    """`Path` drops the `./` that keeps a leading dash from being read as an option."""
    return f"./{folder}" if str(folder).startswith("-") else str(folder)


def _resume_command(fleet: Fleet, given: Path, destination: Destination | None) -> str:
    words = ["flopwatt", "fleet", "-o", _argument(given), "--resume"]
    if fleet.ledger.work.metered:
        words += ["--meter", "COMMAND"]
    if destination:
        words += ["--publish", "--store", destination.store, *destination.flags]
    return shlex.join(words)


_LOCK = ".fleet.lock"


@contextmanager
def locked_folder(fleet: Fleet, *, resumed: bool) -> Iterator[None]:
    """Lock the folder against another `fleet`, and save the ledger.

    It is saved before any job is submitted, so that --resume can find every job.
    """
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
    if not take_lock(descriptor):
        raise UserError(
            f"Another `flopwatt fleet` is working in {folder}.", "Let it finish, or stop it first."
        )

"""`flopwatt fleet`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from flopwatt.commands.options import (
    Format,
    FormatOption,
    MeterOption,
    NoEnergyOption,
    PublishOption,
    PublishStoreOption,
    RoundsOption,
    SelectionOptions,
    TagOption,
    ThreadsOption,
    TimeoutOption,
    with_option_groups,
)
from flopwatt.commands.parsing import parse_max_drop, parse_tags, positive_count, whole_number
from flopwatt.commands.publishing import AnonymizeOption, destination_of
from flopwatt.commands.store_options import InstanceCredentialsOption
from flopwatt.schema.errors import UserError
from flopwatt.schema.quantities import parse_duration


@with_option_groups
def fleet(
    *,
    output: Annotated[
        str,
        Option(
            "-o", "--output", metavar="FOLDER", help="For the run files. All nodes must see it."
        ),
    ],
    what: Annotated[
        str | None,
        Argument(metavar="WHAT", help="As for `run`. Default: quick, or link with --pairs."),
    ] = None,
    partition: Annotated[
        str | None, Option(metavar="P", help="Every node of this Slurm partition.")
    ] = None,
    nodes: Annotated[
        list[str] | None, Option(metavar="LIST", help="These nodes, such as 'n[01-16],n20'.")
    ] = None,
    pairs: Annotated[
        bool, Option("--pairs", help="Test the network: run a collective on two nodes at a time.")
    ] = False,
    partners: Annotated[
        int | None,
        Option(
            parser=positive_count, metavar="N", help="How many others each node meets. Default: 3."
        ),
    ] = None,
    soak: Annotated[
        str | None, Option(metavar="TIME", help="After the run, soak each node for this long.")
    ] = None,
    max_drop: Annotated[
        str | None, Option(metavar="PERCENT", help="Fail a soak that slows by more, such as 20%.")
    ] = None,
    account: Annotated[str | None, Option(metavar="NAME", help="The account to charge.")] = None,
    gpus: Annotated[
        int | None,
        Option(
            parser=whole_number, metavar="N", help="GPUs on each node. Default: all that it has."
        ),
    ] = None,
    time: Annotated[
        str | None,
        Option(
            "--time",
            metavar="TIME",
            help="A job's limit, such as 2h or 2:00:00. Default: the partition's.",
        ),
    ] = None,
    wait: Annotated[str, Option(metavar="TIME", help="How long a job may stay queued.")] = "1h",
    python: Annotated[
        str | None, Option(metavar="PATH", help="The nodes' Python. Default: this one.")
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Run only the jobs that have no result in FOLDER.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Print a job's script, and stop.")] = False,
    select: SelectionOptions,
    rounds: RoundsOption = None,
    threads: ThreadsOption = None,
    timeout: TimeoutOption = None,
    meter: MeterOption = None,
    no_energy: NoEnergyOption = False,
    tag: TagOption = None,
    publish: PublishOption = False,
    store: PublishStoreOption = None,
    anonymize: AnonymizeOption = False,
    instance_credentials: InstanceCredentialsOption = False,
    form: FormatOption = Format.TEXT,
) -> None:
    """Run on every node of a Slurm cluster, in one exclusive job each, or on pairs of nodes.

    \b
    Examples:
      flopwatt fleet --partition gpu -o accept
      flopwatt fleet standard --nodes 'n[01-08]' --device cuda --soak 30m --time 2h -o accept
      flopwatt fleet --pairs --partition gpu --device cuda -o network
      flopwatt fleet -o accept --resume
    """
    from flopwatt.commands.fleet_folder import FleetWork, JobSettings
    from flopwatt.core.runner.request import Request
    from flopwatt.core.runner.signals import stops_as_interrupts
    from flopwatt.features.fleet.clock import Clock
    from flopwatt.features.fleet.slurm import Slurm
    from flopwatt.features.fleet.steps import carry_out, prepare, print_job
    from flopwatt.output.streams import say

    for name, value in (("-o", output), ("WHAT", what)):
        if value is not None and not value.strip():
            raise UserError(f"{name} is empty.", "Check the variable that it came from.")
    if max_drop is not None and soak is None and not resume:
        raise UserError("--max-drop applies only to a soak.", "Add --soak 10m, or leave it out.")
    # On resuming, an empty WHAT means the one that the fleet began with.
    what = what or ("" if resume else "link" if pairs else "quick")
    request = Request(
        selection=select.selection(what),
        rounds=rounds,
        threads=threads,
        timeout_s=timeout,
        tags=parse_tags(tag),
        energy=not no_energy,
        meter=meter,
    )
    work = FleetWork(
        selection=request.selection,
        rounds=rounds,
        threads=threads,
        timeout_s=timeout,
        tags=request.tags,
        energy=request.energy,
        metered=meter is not None,
        soak_s=None if soak is None else parse_duration(soak, "--soak", "10m"),
        max_drop=parse_max_drop(max_drop),
        directory=str(Path.cwd()),
        pairs=pairs,
        partners=partners,
    )
    placement = JobSettings(
        partition=partition,
        nodes=",".join(nodes) if nodes else None,
        account=account,
        gpus=gpus,
        time=time,
        python=python,
    )
    wait_s = parse_duration(wait, "--wait", "30m")
    destination = destination_of(publish, store, anonymize, instance_credentials)
    slurm, folder = Slurm(), Path(output)
    try:
        with stops_as_interrupts():
            plan = prepare(folder, work, placement, meter, slurm, resume=resume, dry_run=dry_run)
            if destination and not dry_run:
                destination.check()
    except KeyboardInterrupt:
        say("Interrupted before any job was submitted.")
        raise typer.Exit(130) from None
    if dry_run:
        print_job(plan, form)
    else:
        raise typer.Exit(carry_out(plan, folder, slurm, Clock(), wait_s, destination, form, resume))

"""The steps that `run`, `soak`, `load` and `tune` share: plan, measure, print, publish and exit."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flopwatt.commands.options import (
    ExplainOption,
    Format,
    FormatOption,
    PublishOption,
    PublishStoreOption,
)
from flopwatt.commands.publishing import (
    AnonymizeOption,
    Destination,
    destination_of,
    publish_measured,
)
from flopwatt.commands.store_options import InstanceCredentialsOption

if TYPE_CHECKING:
    from flopwatt.output.document import Document
    from flopwatt.output.results import View
    from flopwatt.schema.run import Run

INTERRUPTED = 130
_NOTHING_MEASURED = "Interrupted before anything was measured."


@dataclass(frozen=True, kw_only=True)
class DriverOptions:
    """The options that decide what is done with a plan and with its run."""

    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Print the plan and about how long it takes, and stop."),
    ] = False
    publish: PublishOption = False
    store: PublishStoreOption = None
    anonymize: AnonymizeOption = False
    instance_credentials: InstanceCredentialsOption = False
    form: FormatOption = Format.TEXT
    explain: ExplainOption = False

    def destination(self) -> Destination | None:
        return destination_of(self.publish, self.store, self.anonymize, self.instance_credentials)


@dataclass(frozen=True, kw_only=True)
class PlannedCommand:
    """What a command gives the driver once it has made its plan."""

    notes: Sequence[str]
    path: Path | None
    # The plan for --dry-run, as JSON and as a document.
    plan_data: Callable[[], object]
    plan_document: Callable[[], Document]
    # Measures, shows progress and saves. An interrupted run is returned as not `complete`.
    measure: Callable[[], Run]
    views: Sequence[View] = ()
    # Lines that say what else was saved.
    saved: Callable[[Run], list[str]] = lambda _: []
    # Lines that say why the command fails. They are printed after the table.
    failures: Callable[[Run], list[str]] = lambda _: []


def drive(plan: Callable[[], PlannedCommand], options: DriverOptions) -> None:
    """Carry out a measuring command, and exit with its status."""
    from flopwatt.core.runner.signals import stops_as_interrupts
    from flopwatt.output.streams import say

    destination = options.destination()
    try:
        with stops_as_interrupts():
            if destination and not options.dry_run:
                destination.check()
            command = plan()
    except KeyboardInterrupt:
        say(_NOTHING_MEASURED)
        raise typer.Exit(INTERRUPTED) from None
    say(*command.notes)
    if options.dry_run:
        options.form.print(command.plan_data, command.plan_document)
    else:
        raise typer.Exit(_measure(command, options, destination))


def _measure(
    command: PlannedCommand, options: DriverOptions, destination: Destination | None
) -> int:
    from flopwatt.output.run import whole_data, whole_document
    from flopwatt.output.streams import say

    run, path = command.measure(), command.path
    say("")
    if not run.complete and not any(result.ok or result.failed for result in run.results):
        say(_NOTHING_MEASURED)
        return INTERRUPTED
    options.form.print(
        lambda: whole_data(run), lambda: whole_document(run, command.views, options.explain)
    )
    if not run.complete:
        say(f"Interrupted. The results so far are in {path}")
        return INTERRUPTED
    failures = command.failures(run)
    say(*command.saved(run), f"Saved to {path}", *failures)
    published = path is None or destination is None or publish_measured(path, destination)
    return int(run.failed or bool(failures) or not published)

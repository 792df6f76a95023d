"""`flopwatt devices` and `flopwatt list`."""

from typing import Annotated

import typer

from flopwatt.commands.options import Format, FormatOption


def devices(
    as_json: Annotated[bool, typer.Option("--json", help="The same as --format json.")] = False,
    form: FormatOption = Format.TEXT,
) -> None:
    """Show the machine, its accelerators, targets and power sensors, and what else to install."""
    from flopwatt.core.power.polling import Polling
    from flopwatt.core.runner.cards import card_statuses, with_build_flags
    from flopwatt.core.runner.discovery import discover
    from flopwatt.core.runner.machine import describe_machine
    from flopwatt.features.inventory.view import devices_data, devices_document

    with Polling() as polling:
        machine = describe_machine()
        reports = with_build_flags(machine, discover())
        found = machine, reports, card_statuses(machine, reports), polling.reports()
    form = Format.JSON if as_json else form
    form.print(lambda: devices_data(*found), lambda: devices_document(*found))


def listing(form: FormatOption = Format.TEXT) -> None:
    """List the workloads, their parameters, and the suites."""
    from flopwatt.core.runner.discovery import list_catalogue
    from flopwatt.features.inventory.view import catalogue_document

    catalogue = list_catalogue()
    form.print(lambda: catalogue, lambda: catalogue_document(catalogue))

"""`flopwatt devices`."""

from typing import Annotated

import typer

from flopwatt.commands.options import Format, FormatOption


def devices(
    as_json: Annotated[bool, typer.Option("--json", help="The same as --format json.")] = False,
    form: FormatOption = Format.TEXT,
) -> None:
    """Show the machine, its accelerators, targets and power sensors, and what else to install."""
    from flopwatt.core.power.polling import Polling
    from flopwatt.core.runner.discovery import discover
    from flopwatt.core.runner.machine import describe_machine
    from flopwatt.core.runner.standing import standings
    from flopwatt.features.inventory.view import devices_data, devices_document
    from flopwatt.output.streams import print_document, print_json

    with Polling() as polling:
        machine, reports = describe_machine(), discover()
        found = machine, reports, standings(machine, reports), polling.reports()
    if as_json or form is Format.JSON:
        print_json(devices_data(*found))
    else:
        print_document(devices_document(*found), markdown=form is Format.MARKDOWN)

"""`flopwatt list`."""

from flopwatt.commands.options import Format, FormatOption


def listing(form: FormatOption = Format.TEXT) -> None:
    """List the workloads, their parameters, and the suites."""
    from flopwatt.core.runner.discovery import list_catalogue
    from flopwatt.features.inventory.view import catalogue_document
    from flopwatt.output.streams import print_document, print_json

    catalogue = list_catalogue()
    if form is Format.JSON:
        print_json(catalogue)
    else:
        print_document(catalogue_document(catalogue), markdown=form is Format.MARKDOWN)

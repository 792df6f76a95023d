"""`flopwatt cache`."""

from typing import Annotated

import typer

from flopwatt.commands.options import Format, FormatOption


def cache(
    clear: Annotated[
        bool, typer.Option("--clear", help="Remove them, and nothing else in the folder.")
    ] = False,
    form: FormatOption = Format.TEXT,
) -> None:
    """List the converted models that are kept between runs, or remove them.

    FLOPWATT_CACHE chooses their folder.
    """
    from flopwatt.features.cache.view import cache_document
    from flopwatt.models import cache

    folder, entries = str(cache.root()), cache.clear() if clear else cache.entries()
    form.print(
        lambda: {"folder": folder, "removed" if clear else "entries": entries},
        lambda: cache_document(folder, entries, removed=clear),
    )

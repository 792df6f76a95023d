"""What the commands that use a store have in common."""

import os
from typing import Annotated

from typer import Option

from flopwatt.schema.errors import UserError

STORE_VARIABLE = "FLOPWATT_STORE"

AnonymousOption = Annotated[
    bool, Option("--anonymous", help="Read a public bucket, with no credentials.")
]
InstanceCredentialsOption = Annotated[
    bool,
    Option("--instance-credentials", help="Allow asking the cloud's metadata service for keys."),
]


def default_store() -> str | None:
    return os.environ.get(STORE_VARIABLE, "").strip() or None


def store_or_default(store: str | None) -> str:
    """The store that was named, or else the one in FLOPWATT_STORE."""
    if store is None:
        store = default_store()
    if store is None:
        raise UserError(
            "No store is named.",
            f"Name one, such as s3://BUCKET/PREFIX or a folder, or set {STORE_VARIABLE}.",
        )
    return store

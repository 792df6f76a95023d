"""Makes obstore's client for a bucket. Nothing is sent until the client is used."""

import os
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from obstore.exceptions import BaseError
from obstore.store import AzureStore, GCSStore, S3Store

from flopwatt.schema.errors import UserError
from flopwatt.store.address import Address
from flopwatt.store.credentials.aws import aws_login
from flopwatt.store.credentials.azure import azure_login
from flopwatt.store.credentials.google import google_login
from flopwatt.store.credentials.login import Access, Login, Variables, environment

if TYPE_CHECKING:
    from obstore.store import ObjectStore

# The last retry starts within 5 + 1 s and waits at most 6 s, so a failure is reported in 15 s.
RETRY_S = 5.0
SILENCE_S = 6.0
_MAX_BACKOFF_S = 1.0
# The wait for an answer includes the upload, so it allows for a connection this slow.
_UPLOAD_BYTES_PER_S = 100_000
# These variables are hidden from obstore, which might otherwise sign in with other credentials.
_ITS_OWN = ("AWS_", "GOOGLE_", "AZURE_", "SERVICE_ACCOUNT", "IDENTITY_ENDPOINT")
_LOGINS = {"s3": aws_login, "gs": google_login, "az": azure_login}
_CLIENTS: dict[str, Callable[..., "ObjectStore"]] = {
    "s3": S3Store,
    "gs": GCSStore,
    "az": AzureStore,
}


def log_in(address: Address, access: Access, variables: Variables) -> Login:
    return _LOGINS[address.scheme](access, variables)


def connect(address: Address, login: Login, upload_bytes: int = 0) -> "ObjectStore":
    options: dict[str, Any] = {
        "allow_http": (login.endpoint or "").lower().startswith("http:"),
        "connect_timeout": timedelta(seconds=4),
        "read_timeout": timedelta(seconds=SILENCE_S + upload_bytes // _UPLOAD_BYTES_PER_S),
        "timeout": timedelta(hours=1),
    }
    retries = {
        "max_retries": 10,
        "retry_timeout": timedelta(seconds=RETRY_S),
        "backoff": {
            "init_backoff": timedelta(seconds=0.1),
            "max_backoff": timedelta(seconds=_MAX_BACKOFF_S),
            "base": 2,
        },
    }
    hidden: dict[str, str | None] = {n: None for n in os.environ if n.upper().startswith(_ITS_OWN)}
    if address.scheme == "gs":
        # obstore reads gcloud's file even when given a token, and fails on an unsupported kind.
        hidden |= {"HOME": None, "APPDATA": None}
    try:
        with environment(hidden):
            return _CLIENTS[address.scheme](
                address.bucket,
                prefix=address.prefix or None,
                config=dict(login.config),
                client_options=options,
                retry_config=retries,
                credential_provider=login.provider,
            )
    except (BaseError, ValueError, OSError):
        raise UserError(
            f"The credentials from {login.origin}, or the settings for {address}, are malformed.",
            "Copy them again from where they were issued.",
        ) from None

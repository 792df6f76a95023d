"""Parses a store's URL or folder name."""

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from flopwatt.schema.errors import UserError

# A scheme has at least two letters, since a single letter is a Windows drive.
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://(.*)", re.DOTALL)
# A bucket's name can become part of a host name, so its characters are limited.
_BUCKET = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")
_FORMS = "Write s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX or a folder's path."


@dataclass(frozen=True)
class Address:
    scheme: str
    bucket: str
    prefix: str

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.prefix}".rstrip("/")


def is_url(text: str) -> bool:
    return _URL.match(text) is not None


def parse_store(text: str) -> Address | Path:
    """A bucket's address or a folder. Errors do not repeat a URL, which may hold a secret."""
    if not text.strip() or not text.isprintable():
        raise UserError("The store's name is empty, or is not plain text.", _FORMS)
    match = _URL.match(text.strip())
    if match is None:
        if re.match(r"(s3|gs|az|file|https?):", text, re.IGNORECASE):
            raise UserError("The store's URL needs two slashes after its colon.", _FORMS)
        return _folder(text)
    scheme, rest = match[1].lower(), match[2]
    bucket, _, prefix = rest.partition("/")
    if scheme == "file":
        if bucket not in ("", "localhost") or "/" not in rest:
            raise UserError("A file:// URL cannot name a host.", "Write file:///FULL/PATH.")
        return _folder(unquote(prefix if re.match(r"[A-Za-z]:", prefix) else f"/{prefix}"))
    if scheme not in ("s3", "gs", "az"):
        raise UserError(
            f"A store cannot be at a {scheme}:// URL.",
            f"{_FORMS} The address of an S3-compatible server goes in AWS_ENDPOINT_URL.",
        )
    if "@" in bucket or ":" in bucket or "?" in rest or "#" in rest:
        raise UserError(
            "A store's URL cannot hold a user, a password, a port or a query.",
            "Name only the bucket and prefix. Put keys in variables such as AWS_SECRET_ACCESS_KEY "
            "or AZURE_STORAGE_SAS_TOKEN, and a server's address in AWS_ENDPOINT_URL.",
        )
    if not _BUCKET.fullmatch(bucket):
        raise UserError("The store's URL has no valid bucket name.", _FORMS)
    prefix = prefix.rstrip("/")
    if prefix and {"", ".", ".."} & set(prefix.split("/")):
        raise UserError("The store's prefix has an empty part, `.` or `..`.", _FORMS)
    return Address(scheme, bucket, prefix)


def _folder(text: str) -> Path:
    if "\0" in text:
        raise UserError("The store's path is not plain text.", _FORMS)
    try:
        return Path(text).expanduser()
    except RuntimeError:  # there is no such user, so `~name` is an ordinary folder name
        return Path(text)

"""The access that the user allows, the login passed to obstore, and checks shared by all clouds."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from flopwatt.schema.errors import UserError

Variables = Mapping[str, str]
OTHER_WAYS = (
    "On a cloud machine with an identity of its own, add --instance-credentials; "
    "to read a public bucket, add --anonymous."
)


@dataclass(frozen=True)
class Access:
    anonymous: bool = False
    instance_credentials: bool = False

    def __post_init__(self) -> None:
        if self.anonymous and self.instance_credentials:
            raise UserError(
                "--anonymous uses no credentials, not even the instance's.",
                "Leave out either it or --instance-credentials.",
            )


@dataclass(frozen=True)
class Login:
    # For messages: where the credentials came from.
    origin: str
    config: Mapping[str, str] = field(repr=False)
    provider: Callable[[], object] | None = field(default=None, repr=False)
    # The server, where it is not the cloud's own.
    endpoint: str | None = None


def first(variables: Variables, *names: str) -> str | None:
    """The first variable that is set and not empty. CI systems leave a missing secret empty."""
    for name in names:
        if value := variables.get(name, "").strip():
            if value.encode(errors="replace").decode() != value:
                raise UserError(f"{name} is not valid text.", "Set it again, in UTF-8.")
            return value
    return None


def settings(variables: Variables, **names: str) -> dict[str, str]:
    """The options that are set, each from the first of its space-separated variables."""
    return {key: value for key in names if (value := first(variables, *names[key].split()))}


def token(value: str, origin: str) -> str:
    """Check a value for an HTTP header, since obstore panics on a control character there."""
    if not (value.isascii() and value.isprintable()):
        raise UserError(
            f"A value in {origin} has a line break or another character that it cannot have.",
            "Copy it again from where it was issued.",
        )
    return value


def endpoint(url: str | None, origin: str) -> str | None:
    """A server's URL, checked to be safe to print."""
    if url is None:
        return None
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not (valid and url.isascii() and url.isprintable()) or set(url) & set('@?#<>"`{}|\\^ '):
        raise UserError(
            f"The endpoint in {origin} is not a plain http:// or https:// URL.",
            "Write it as https://HOST:PORT, with no user, password or query.",
        )
    return url.rstrip("/")


def home(variables: Variables) -> Path:
    return Path(first(variables, "HOME", "USERPROFILE") or os.path.expanduser("~"))  # noqa: PTH111


def readable(path: str, origin: str) -> str:
    """Check that a file can be read.

    The error omits the path, since people put the key itself there by mistake.
    """
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):  # noqa: PTH113
        raise UserError(
            f"{origin} does not name a file that can be read.",
            "Set it to the file's path, or unset it.",
        )
    return path


@contextmanager
def environment(changes: Mapping[str, str | None]) -> Iterator[None]:
    """Set variables, or with None unset them, for a library that reads them by itself."""

    def apply(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in changes}
    apply(changes)
    try:
        yield
    finally:
        apply(before)

"""Credentials for Google Cloud Storage."""

import json
import os
from pathlib import Path

from flopwatt.schema.bounded import MB, SizeLimit, read_bounded
from flopwatt.schema.errors import UserError
from flopwatt.store.credentials.login import (
    OTHER_WAYS,
    Access,
    Login,
    Variables,
    endpoint,
    first,
    home,
    readable,
    token,
)

_FILES = ("GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT_PATH", "GOOGLE_APPLICATION_CREDENTIALS")


def google_login(access: Access, variables: Variables) -> Login:
    url = endpoint(first(variables, "GOOGLE_BASE_URL"), "GOOGLE_BASE_URL")
    origin, config = _credentials(access, variables)
    return Login(origin, config | ({"base_url": url} if url else {}), endpoint=url)


def _credentials(access: Access, variables: Variables) -> tuple[str, dict[str, str]]:
    if access.anonymous:
        return "--anonymous", {"skip_signature": "true"}
    for name in ("GOOGLE_BEARER_TOKEN", "GOOGLE_OAUTH_ACCESS_TOKEN"):
        if value := first(variables, name):
            return name, {"bearer_token": token(value, name)}
    if key := first(variables, "GOOGLE_SERVICE_ACCOUNT_KEY"):
        return "GOOGLE_SERVICE_ACCOUNT_KEY", {"service_account_key": key}
    for name in _FILES:
        if path := first(variables, name):
            return name, _from_file(readable(path, name))
    usual = Path(first(variables, "APPDATA") or home(variables) / ".config") / "gcloud"
    file = Path(
        first(variables, "CLOUDSDK_CONFIG") or usual, "application_default_credentials.json"
    )
    if os.path.isfile(file):  # noqa: PTH113
        return str(file), _from_file(str(file))
    if access.instance_credentials:
        return "this machine's service account", {}
    raise UserError(
        "There are no credentials for Google Cloud Storage.",
        "Set GOOGLE_APPLICATION_CREDENTIALS to a key file, or run "
        f"`gcloud auth application-default login`. {OTHER_WAYS}",
    )


def _from_file(path: str) -> dict[str, str]:
    try:
        kind = json.loads(read_bounded(Path(path), SizeLimit("a key file", MB), path))["type"]
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        kind = None
    if kind == "service_account":
        return {"service_account": path}
    if kind == "authorized_user":
        return {"application_credentials": path}
    raise UserError(
        f"{path} is neither a service account's key nor a user's login.",
        "Name such a file. For federated or impersonated identities, set "
        "GOOGLE_BEARER_TOKEN=$(gcloud auth print-access-token).",
    )

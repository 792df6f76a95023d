"""Credentials for Azure Blob Storage."""

import re

from flopwatt.schema.errors import UserError
from flopwatt.store.credentials.login import (
    OTHER_WAYS,
    Access,
    Login,
    Variables,
    endpoint,
    first,
    readable,
    settings,
    token,
)

_CONNECTION = "AZURE_STORAGE_CONNECTION_STRING"
# Any one of these is enough. Each row is obstore's option, its variables, and its name in a
# connection string.
_SECRETS = (
    (
        "account_key",
        ("AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_KEY", "AZURE_STORAGE_ACCESS_KEY"),
        "accountkey",
    ),
    ("sas_key", ("AZURE_STORAGE_SAS_TOKEN", "AZURE_STORAGE_SAS_KEY"), "sharedaccesssignature"),
    ("token", ("AZURE_STORAGE_TOKEN",), None),
)


def azure_login(access: Access, variables: Variables) -> Login:
    pairs = (part.partition("=") for part in (first(variables, _CONNECTION) or "").split(";"))
    parts = {name.strip().lower(): value.strip() for name, _, value in pairs if value.strip()}
    account = first(variables, "AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT")
    account = account or parts.get("accountname")
    if not account or not re.fullmatch("[a-z0-9]+", account):
        raise UserError(
            "An az:// store needs its storage account's name.",
            "Set AZURE_STORAGE_ACCOUNT_NAME, in small letters and digits.",
        )
    url = first(variables, "AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT") or parts.get("blobendpoint")
    if not url and (suffix := parts.get("endpointsuffix")):
        url = f"https://{account}.blob.{suffix}"
    url = endpoint(url, f"AZURE_STORAGE_ENDPOINT or {_CONNECTION}")
    origin, config = _credentials(access, variables, parts)
    config |= {"account_name": account} | ({"endpoint": url} if url else {})
    return Login(origin, config, endpoint=url)


def _credentials(
    access: Access, variables: Variables, parts: Variables
) -> tuple[str, dict[str, str]]:
    if access.anonymous:
        return "--anonymous", {"skip_signature": "true"}
    for option, names, part in _SECRETS:
        for name in names:
            if value := first(variables, name):
                return name, {option: token(value, name)}
        if part and part in parts:
            return _CONNECTION, {option: token(parts[part], _CONNECTION)}
    application = settings(
        variables,
        client_id="AZURE_STORAGE_CLIENT_ID AZURE_CLIENT_ID",
        tenant_id="AZURE_STORAGE_TENANT_ID AZURE_TENANT_ID",
        authority_host="AZURE_STORAGE_AUTHORITY_HOST AZURE_AUTHORITY_HOST",
    )
    for option in ("federated_token_file", "client_secret"):
        name = f"AZURE_{option.upper()}"
        if value := first(variables, name):
            # With one of them missing, obstore would turn to the metadata service.
            if not {"client_id", "tenant_id"} <= application.keys():
                raise UserError(
                    f"{name} needs both AZURE_CLIENT_ID and AZURE_TENANT_ID.", "Set all three."
                )
            proof = value if option == "client_secret" else readable(value, name)
            return name, application | {option: proof}
    if (first(variables, "AZURE_USE_AZURE_CLI") or "").lower() in ("true", "1", "yes", "on"):
        return "`az login`", {"use_azure_cli": "true"}
    if access.instance_credentials:
        return "this machine's managed identity", settings(
            variables,
            client_id="AZURE_STORAGE_CLIENT_ID AZURE_CLIENT_ID",
            msi_endpoint="AZURE_MSI_ENDPOINT IDENTITY_ENDPOINT",
            object_id="AZURE_OBJECT_ID",
            msi_resource_id="AZURE_MSI_RESOURCE_ID",
        )
    raise UserError(
        "There are no credentials for Azure.",
        "Set AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_TOKEN; or AZURE_CLIENT_ID and "
        "AZURE_TENANT_ID with AZURE_CLIENT_SECRET or AZURE_FEDERATED_TOKEN_FILE; or "
        f"AZURE_USE_AZURE_CLI=true after `az login`. {OTHER_WAYS}",
    )

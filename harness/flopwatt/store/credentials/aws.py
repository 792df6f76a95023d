"""Credentials for S3 and compatible servers, in the order that AWS's own tools use.

Keys in a profile are read here, since obstore reads no profile and boto3 is optional.
"""

import configparser
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

from flopwatt.schema.errors import UserError
from flopwatt.store.credentials.login import (
    OTHER_WAYS,
    Access,
    Login,
    Variables,
    endpoint,
    environment,
    first,
    home,
    readable,
    settings,
    token,
)

_PAIR = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
_PASSED_ON = (
    "virtual_hosted_style_request",
    "server_side_encryption",
    "sse_kms_key_id",
    "sse_bucket_key_enabled",
    "request_payer",
    "checksum_algorithm",
    "s3_express",
)
_SIGN_INS = ("role_arn", "sso_session", "sso_start_url", "login_session")
# How long obstore may use a set of keys. botocore renews keys 15 minutes before they expire, so the
# provider's default of 30 minutes would be too long.
_LIFETIME = timedelta(minutes=10)


@dataclass(frozen=True)
class AwsProfile:
    name: str
    # Whether AWS_PROFILE chose it, as opposed to being the default.
    named: bool
    sections: Mapping[str, Mapping[str, str]] = field(repr=False)

    def __str__(self) -> str:
        return f"the AWS profile {self.name!r}"

    @property
    def exists(self) -> bool:
        return f"profile {self.name}" in self.sections

    @property
    def values(self) -> Mapping[str, str]:
        return self.sections.get(f"profile {self.name}", {})

    @property
    def needs_boto(self) -> bool:
        by_process = "credential_process" in self.values and "aws_access_key_id" not in self.values
        return by_process or any(key in self.values for key in _SIGN_INS)

    @property
    def endpoint(self) -> str | None:
        services = self.sections.get(f"services {self.values.get('services')}", {})
        own = re.search(r"^[ \t]*endpoint_url\s*=\s*(\S+)", services.get("s3", ""), re.MULTILINE)
        return own[1] if own else self.values.get("endpoint_url") or None

    @property
    def needs_instance(self) -> bool:
        """Whether its chain of roles starts at a metadata service."""
        values = self.values
        for _ in self.sections:  # a chain may loop
            if values.get("credential_source", "environment").lower() != "environment":
                return True
            values = self.sections.get(f"profile {values.get('source_profile')}", {})
        return False


def aws_login(access: Access, variables: Variables) -> Login:
    profile = read_profile(variables)
    url = first(variables, "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
    url = endpoint(url or profile.endpoint, "AWS_ENDPOINT_URL" if url else str(profile))
    region = first(variables, "AWS_REGION", "AWS_DEFAULT_REGION") or profile.values.get("region")
    if region and not re.fullmatch(r"[\w-]+", region, re.ASCII):
        raise UserError("The AWS region is not valid.", "Set AWS_REGION to one such as eu-west-1.")
    config = settings(variables, **{key: f"AWS_{key.upper()}" for key in _PASSED_ON})
    config |= {"region": region or "us-east-1"} | ({"endpoint": url} if url else {})
    if access.anonymous:
        return Login("--anonymous", config | {"skip_signature": "true"}, endpoint=url)
    if found := _from_variables(variables) or _static(profile):
        return Login(found[0], config | found[1], endpoint=url)
    if profile.needs_boto:
        return Login(str(profile), config, boto_provider(profile, access), url)
    if profile.named and not profile.exists:
        raise UserError(
            f"There is no AWS profile named {profile.name!r}.",
            "Correct or unset AWS_PROFILE; `aws configure list-profiles` lists them.",
        )
    if access.instance_credentials:
        return Login("this machine's role", config | _instance(variables), endpoint=url)
    raise UserError(
        "There are no credentials for S3.",
        f"Set {_PAIR}, or AWS_PROFILE, or AWS_ROLE_ARN and AWS_WEB_IDENTITY_TOKEN_FILE. "
        + OTHER_WAYS,
    )


def _from_variables(variables: Variables) -> tuple[str, dict[str, str]] | None:
    keys = settings(
        variables,
        access_key_id="AWS_ACCESS_KEY_ID",
        secret_access_key="AWS_SECRET_ACCESS_KEY",
        session_token="AWS_SESSION_TOKEN",
    )
    if keys.keys() - {"session_token"}:
        return _PAIR, _complete(keys, _PAIR)
    role = settings(
        variables,
        web_identity_token_file="AWS_WEB_IDENTITY_TOKEN_FILE",
        role_arn="AWS_ROLE_ARN",
        role_session_name="AWS_ROLE_SESSION_NAME",
        endpoint_url_sts="AWS_ENDPOINT_URL_STS",
    )
    if "web_identity_token_file" not in role:
        return None
    if "role_arn" not in role:
        raise UserError(
            "AWS_WEB_IDENTITY_TOKEN_FILE is set, but AWS_ROLE_ARN is not.",
            "Set it to the role that the token may assume.",
        )
    readable(role["web_identity_token_file"], "AWS_WEB_IDENTITY_TOKEN_FILE")
    if sts := endpoint(role.pop("endpoint_url_sts", None), "AWS_ENDPOINT_URL_STS"):
        role["aws_endpoint_url_sts"] = sts
    return "AWS_ROLE_ARN and AWS_WEB_IDENTITY_TOKEN_FILE", role


def _static(profile: AwsProfile) -> tuple[str, dict[str, str]] | None:
    keys = settings(
        profile.values,
        access_key_id="aws_access_key_id",
        secret_access_key="aws_secret_access_key",
        session_token="aws_session_token",
    )
    if profile.needs_boto or not keys:
        return None
    return str(profile), _complete(keys, f"the keys of {profile}")


def _complete(keys: dict[str, str], origin: str) -> dict[str, str]:
    if not {"access_key_id", "secret_access_key"} <= keys.keys():
        raise UserError(f"One of {origin} is missing.", "Set both, or neither.")
    return {key: token(value, origin) for key, value in keys.items()}


def _instance(variables: Variables) -> dict[str, str]:
    return settings(
        variables,
        metadata_endpoint="AWS_EC2_METADATA_SERVICE_ENDPOINT AWS_METADATA_ENDPOINT",
        container_credentials_relative_uri="AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
        container_credentials_full_uri="AWS_CONTAINER_CREDENTIALS_FULL_URI",
        container_authorization_token_file="AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    )


def read_profile(variables: Variables) -> AwsProfile:
    folder = home(variables) / ".aws"
    config = _read(first(variables, "AWS_CONFIG_FILE") or folder / "config")
    keys = _read(first(variables, "AWS_SHARED_CREDENTIALS_FILE") or folder / "credentials")
    sections = {"profile default" if name == "default" else name: config[name] for name in config}
    for name, values in keys.items():
        sections.setdefault(f"profile {name}", {}).update(values)
    chosen = first(variables, "AWS_PROFILE", "AWS_DEFAULT_PROFILE")
    return AwsProfile(chosen or "default", chosen is not None, sections)


def _read(path: str | Path) -> dict[str, dict[str, str]]:
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read(os.path.expanduser(path), encoding="utf-8-sig")  # noqa: PTH111
    except (configparser.Error, UnicodeError):
        # The parser's message quotes the line, which may be a key.
        raise UserError(
            f"{path} is not a valid AWS settings file.",
            "Give it a [section] for each profile, with `name = value` lines.",
        ) from None
    names = {name: " ".join(re.sub("[\"']", "", name).split()) for name in parser.sections()}
    return {tidy: dict(parser[name]) for name, tidy in names.items()}


def boto_provider(profile: AwsProfile, access: Access) -> Callable[[], object]:
    """Sign in now, so that a failure is reported as the profile's and not as the bucket's."""
    if profile.needs_instance and not access.instance_credentials:
        raise UserError(
            f"The role of {profile} is assumed with credentials from the metadata service.",
            "Add --instance-credentials to allow that, or choose another AWS_PROFILE.",
        )
    try:
        from botocore.config import Config
        from botocore.session import Session
        from obstore.auth.boto3 import Boto3CredentialProvider
    except ImportError:
        raise UserError(
            f"Signing in with {profile} needs boto3.",
            "Run `pip install boto3`, or `eval $(aws configure export-credentials --format env)`.",
        ) from None

    def failure(error: Exception) -> UserError:
        # Show only the error's type: its text may quote a credential process's output.
        return UserError(
            f"Cannot sign in with {profile} ({type(error).__name__}).",
            "Run `aws sso login` if it uses SSO; `aws sts get-caller-identity` tells more.",
        )

    quiet = {} if access.instance_credentials else {"AWS_EC2_METADATA_DISABLED": "true"}
    try:
        with environment(quiet):
            session = Session(profile=profile.name)
            # The mode `auto` asks the metadata service for the region.
            session.set_config_variable("defaults_mode", "legacy")
            session.set_default_client_config(
                Config(connect_timeout=3, read_timeout=5, retries={"total_max_attempts": 2})
            )
            if not access.instance_credentials:
                for lookup in ("container-role", "iam-role"):
                    session.get_component("credential_provider").remove(lookup)
            provider = Boto3CredentialProvider(session, ttl=_LIFETIME)
            provider()
    except Exception as error:  # botocore lets through whatever a process or a parser raises
        raise failure(error) from None
    return provider

"""Decisions are inspected. The few requests carry static keys, and go to loopback."""

import json
import os
import sys

import pytest

from flopwatt.schema.errors import UserError
from flopwatt.store import connect
from flopwatt.store.address import Address
from flopwatt.store.bucket import Access, StoreError, open_store
from support.loopback import serving
from support.s3 import forget_clouds

KEYS = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "hunter2"}
APPLICATION = {"AZURE_CLIENT_ID": "c", "AZURE_TENANT_ID": "t"}


@pytest.fixture
def decide(tmp_path, monkeypatch):
    forget_clouds(monkeypatch)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("APPDATA", raising=False)
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "account")
    (tmp_path / ".aws").mkdir()
    (tmp_path / "token").write_text("t")

    def decide(scheme, variables=(), **access):
        address = Address(scheme, "bucket", "")
        return connect.log_in(address, Access(**access), {**os.environ, **dict(variables)})

    return decide


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_with_no_credentials_only_a_flag_opens_a_store(decide, scheme):
    unusable = {"AWS_ACCESS_KEY_ID": "", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI": "/role"}
    with pytest.raises(UserError, match=r"no credentials.*\nSet .*--instance-credentials") as error:
        decide(scheme, unusable | APPLICATION)
    assert error.value.status == 2
    assert decide(scheme, KEYS, anonymous=True).config["skip_signature"] == "true"
    assert "this machine" in decide(scheme, instance_credentials=True).origin


@pytest.mark.parametrize(
    ("scheme", "variables", "options"),
    [
        ("s3", KEYS | {"AWS_SESSION_TOKEN": "s"}, "access_key_id secret_access_key session_token"),
        (
            "s3",
            {"AWS_WEB_IDENTITY_TOKEN_FILE": "token", "AWS_ROLE_ARN": "arn"},
            "web_identity_token_file role_arn",
        ),
        ("gs", {"GOOGLE_BEARER_TOKEN": "hunter2"}, "bearer_token"),
        ("az", {"AZURE_STORAGE_KEY": "aGk="}, "account_key"),
        ("az", {"AZURE_STORAGE_CONNECTION_STRING": "AccountKey=aGk=;"}, "account_key"),
        ("az", {"AZURE_STORAGE_SAS_TOKEN": "sig=hunter2"}, "sas_key"),
        ("az", APPLICATION | {"AZURE_CLIENT_SECRET": "s"}, "client_id tenant_id client_secret"),
        (
            "az",
            APPLICATION | {"AZURE_FEDERATED_TOKEN_FILE": "token"},
            "client_id tenant_id federated_token_file",
        ),
    ],
)
def test_obstore_gets_what_was_decided_and_no_more(decide, monkeypatch, scheme, variables, options):
    login = decide(scheme, variables, instance_credentials=True)
    assert login.config.keys() - {"region", "account_name"} == set(options.split())
    assert "hunter2" not in repr(login)
    stray = {"AZURE_CREDENTIAL_TYPE": "stray", "AWS_TOKEN": "stray", "GOOGLE_BASE_URL": "stray"}
    for name, value in stray.items():
        monkeypatch.setenv(name, value)
    given = connect.connect(Address(scheme, "bucket", ""), login).config
    assert set(given.values()) == {"bucket", *login.config.values()}
    assert stray.items() <= os.environ.items()


@pytest.mark.parametrize(
    ("scheme", "variables", "said"),
    [
        ("s3", {"AWS_SECRET_ACCESS_KEY": "hunter2"}, "is missing"),
        ("s3", KEYS | {"AWS_SESSION_TOKEN": "hunter2\nx"}, "line break"),
        ("s3", KEYS | {"AWS_ENDPOINT_URL": "http://me:hunter2@127.0.0.1"}, "no user"),
        ("s3", {"AWS_WEB_IDENTITY_TOKEN_FILE": "token"}, "AWS_ROLE_ARN is not"),
        ("s3", {"AWS_PROFILE": "absent"}, "no AWS profile"),
        ("s3", {"AWS_CONFIG_FILE": "token"}, "not a valid AWS settings file"),
        ("gs", {"GOOGLE_APPLICATION_CREDENTIALS": '{"key": "hunter2"}'}, "does not name a file"),
        ("gs", {"GOOGLE_APPLICATION_CREDENTIALS": "token"}, "neither"),
        ("az", {"AZURE_CLIENT_SECRET": "hunter2"}, "AZURE_TENANT_ID"),
        ("az", {"AZURE_STORAGE_ACCOUNT_NAME": ""}, "account's name"),
    ],
)
def test_half_set_credentials_are_refused(decide, scheme, variables, said):
    with pytest.raises(UserError, match=said) as error:
        decide(scheme, variables, instance_credentials=True)
    assert "hunter2" not in str(error.value)


def test_a_static_profile_needs_no_boto3(decide, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore.session", None)
    (tmp_path / ".aws/credentials").write_text(
        "[lab]\naws_access_key_id=a\naws_secret_access_key=%"
    )
    (tmp_path / ".aws/config").write_text(
        "[profile lab]\nregion=eu-west-1\nendpoint_url=http://127.0.0.1:1\n[default]\nsso_session=s"
    )
    assert decide("s3", {"AWS_PROFILE": "lab"}).config == {
        "access_key_id": "a",
        "secret_access_key": "%",
        "region": "eu-west-1",
        "endpoint": "http://127.0.0.1:1",
    }
    assert decide("s3", KEYS).config["access_key_id"] == "id"
    with pytest.raises(UserError, match="pip install boto3"):
        decide("s3")


def test_a_role_that_starts_at_the_instance_needs_the_flag(decide, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore.session", None)
    (tmp_path / ".aws/config").write_text(
        "[default]\nrole_arn=a\nsource_profile=b\n"
        "[profile b]\nrole_arn=b\ncredential_source=Ec2InstanceMetadata"
    )
    with pytest.raises(UserError, match="Add --instance-credentials"):
        decide("s3")


def test_a_credential_process_signs_requests(decide, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    (tmp_path / "keys").write_text('{"Version": 1, "AccessKeyId": "MINE", "SecretAccessKey": "s"}')
    (tmp_path / ".aws/config").write_text("[default]\ncredential_process=cat keys")
    assert decide("s3").provider()["access_key_id"] == "MINE"
    assert "Credential=MINE/" in refused_request("s3", "AWS_ENDPOINT_URL", monkeypatch)
    (tmp_path / "keys").write_text("hunter2")
    with pytest.raises(UserError, match="Cannot sign in") as error:
        decide("s3")
    assert "hunter2" not in str(error.value)


def test_a_profile_that_yields_no_keys_does_not_fall_back_to_metadata(
    decide, tmp_path, monkeypatch
):
    asked = []

    def metadata(request):
        asked.append(request.path)
        request.answer(404, b"")

    # With no account and role, botocore passes over SSO and tries its later sources.
    (tmp_path / ".aws/config").write_text(
        "[default]\nsso_session=s\n[sso-session s]\nsso_region=r\nsso_start_url=http://127.0.0.1:1"
    )
    with serving(metadata) as url:
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", url)
        monkeypatch.delenv("AWS_EC2_METADATA_DISABLED", raising=False)
        with pytest.raises(UserError, match="Cannot sign in"):
            decide("s3")
        assert not asked
        with pytest.raises(UserError, match="Cannot sign in"):
            decide("s3", instance_credentials=True)
        assert asked


def test_googles_files(decide, tmp_path):
    usual = tmp_path / ".config/gcloud/application_default_credentials.json"
    usual.parent.mkdir(parents=True)
    usual.write_text(json.dumps({"type": "authorized_user"}))
    assert decide("gs").config == {"application_credentials": str(usual)}
    (tmp_path / "key").write_text(json.dumps({"type": "service_account", "private_key": "hunter2"}))
    login = decide("gs", {"GOOGLE_APPLICATION_CREDENTIALS": "key"})
    assert login.config == {"service_account": "key"}
    with pytest.raises(UserError, match="malformed") as error:
        connect.connect(Address("gs", "bucket", ""), login)
    assert "hunter2" not in str(error.value)


def refused_request(scheme, variable, monkeypatch):
    """What a create sent to a server that refuses it and echoes it."""
    seen = []

    def echo(request):
        seen.append(f"{request.path}\n{request.headers}")
        request.answer(403, seen[0].encode())

    with serving(echo) as url:
        monkeypatch.setenv(variable, url)
        bucket = open_store(f"{scheme}://bucket/team")
        assert url in bucket._client.config.values()
        with pytest.raises(StoreError, match="refused the credentials") as error:
            bucket.create("k", b"data")
    assert "hunter2" not in str(error.value)
    return seen[0]


@pytest.mark.parametrize(
    ("scheme", "variable", "secret", "condition"),
    [
        ("gs", "GOOGLE_BASE_URL", "GOOGLE_BEARER_TOKEN", "x-goog-if-generation-match: 0"),
        ("az", "AZURE_STORAGE_ENDPOINT", "AZURE_STORAGE_SAS_TOKEN", "if-none-match: *"),
    ],
)
def test_a_secret_is_sent_and_never_shown(decide, monkeypatch, scheme, variable, secret, condition):
    monkeypatch.setenv(secret, "sig=hunter2")
    sent = refused_request(scheme, variable, monkeypatch)
    assert "sig=hunter2" in sent and condition in sent

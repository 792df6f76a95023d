"""Adds runs to a store, each as one object that is never changed."""

import contextlib
import os
import secrets
import shlex
import tempfile
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from flopwatt.schema.anonymize import anonymize
from flopwatt.schema.errors import UserError
from flopwatt.schema.files import decode_run, encode_run
from flopwatt.schema.run import Run
from flopwatt.store.bucket import Bucket, StoreError
from flopwatt.store.credentials.login import Variables, first, home
from flopwatt.store.keys import ROOT, id_part, key_of, parse_key

# How many keys are searched for the same id under another suite, hardware or time: 20 requests.
_SEARCHED = 20_000


class ConflictError(StoreError):
    """The store works, but holds another run with this id."""


@dataclass(frozen=True, kw_only=True)
class Upload:
    name: str
    id: str
    key: str
    data: bytes
    anonymized: bool = False


def prepare(name: str, data: bytes, pseudonym_key: bytes | None = None) -> Upload:
    """Check a run file's bytes. They are stored unchanged, or anonymized if a key is given."""
    run = decode_run(data, name)
    if not run.complete:
        raise UserError(
            f"{name} is an incomplete run, and a published run cannot be changed.",
            f"A {run.noun} cannot be resumed: run `flopwatt {run.kind}` again, to its end."
            if not run.is_bench
            else f"Finish it first: flopwatt run --resume {shlex.quote(name)}",
        )
    if pseudonym_key is not None:
        run = anonymize(run, pseudonym_key)
        data = encode_run(run)
    return Upload(name=name, id=run.id, key=key_of(run), data=data, anonymized=bool(pseudonym_key))


def check_store(bucket: Bucket) -> None:
    """Check that the store answers and accepts the credentials.

    This only lists, since a trial write could never be deleted.
    """
    next(bucket.list(f"{ROOT}/--"), None)


class Publisher:
    def __init__(self, bucket: Bucket) -> None:
        self.bucket = bucket
        self._keys: dict[str, set[str]] = {}
        for entry in islice(bucket.list(ROOT), _SEARCHED):
            if key := parse_key(entry.key):
                self._keys.setdefault(key.id, set()).add(entry.key)

    def publish(self, upload: Upload) -> bool:
        """Whether the run was added. False if the store already has it."""
        taken = self._keys.setdefault(id_part(upload.id), set())
        if taken and upload.key not in taken:
            raise self._conflict(upload, min(taken))
        # A listed key is not written to, as some servers ignore the create-only condition.
        added = not taken and self.bucket.create(upload.key, upload.data)
        taken.add(upload.key)
        if not added and (stored := self.bucket.get(upload.key)) != upload.data:
            run = self._stored_run(upload, stored)
            # An earlier release wrote its anonymized copy without the fields added since.
            if not (upload.anonymized and encode_run(run) == upload.data):
                raise self._conflict(upload, upload.key)
        return added

    def _stored_run(self, upload: Upload, stored: bytes) -> Run:
        try:
            return decode_run(stored, f"{self.bucket.url}/{upload.key}")
        except UserError as error:
            raise ConflictError(
                f"{upload.name} cannot be published, since the object with its id is damaged: "
                f"{error.cause}",
                "flopwatt never replaces an object. Remove that one from the store, "
                "and publish again.",
            ) from None

    def _conflict(self, upload: Upload, key: str) -> ConflictError:
        return ConflictError(
            f"{upload.name} differs from the run published with its id, {self.bucket.url}/{key}.",
            "A published run cannot be changed. If the file was edited, or --anonymize differs "
            "from the first time, publish it to another store or measure again.",
        )


KEY_VARIABLE = "FLOPWATT_ANONYMIZE_KEY"
_SHORTEST = 16


def pseudonym_key(variables: Variables) -> bytes:
    """The key for `--anonymize`, which never leaves this machine.

    It comes from the variable, or from a file that is created on first use.
    """
    remedy = f"Set {KEY_VARIABLE} to a random text, such as `openssl rand -hex 16` prints."
    folder = Path(first(variables, "XDG_CONFIG_HOME") or home(variables) / ".config", "flopwatt")
    file = folder / "anonymize.key"
    given = first(variables, KEY_VARIABLE)
    try:
        key = given.encode() if given else _kept(file)
    except OSError as error:
        raise UserError(f"Cannot keep a key in {file}: {error.strerror}.", remedy) from None
    if len(key) < _SHORTEST:
        origin = KEY_VARIABLE if given else file
        raise UserError(f"The key in {origin} is under {_SHORTEST} characters.", remedy)
    return key


def _kept(file: Path) -> bytes:
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=file.parent) as draft:
            draft.write(secrets.token_hex(16).encode() + b"\n")
            draft.flush()
            # If several publishers start together, all use the key that was written first.
            with contextlib.suppress(FileExistsError):
                os.link(draft.name, file)
    return file.read_bytes().strip()

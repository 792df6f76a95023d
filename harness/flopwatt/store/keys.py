"""The key under which a run is stored: `runs/SUITE/HARDWARE/TIME_ID.json`.

Stores outlive releases, so a run's key must never change. Keys use only characters that no URL,
shell or file system treats specially, and no two differ by case alone.
"""

import hashlib
import re
import unicodedata
from dataclasses import dataclass
from datetime import UTC, datetime

from flopwatt.schema.errors import UserError
from flopwatt.schema.folders import started_utc
from flopwatt.schema.run import Run

ROOT = "runs"
DEPTH = 4
# This leaves room for the time and a temporary suffix in a file name's 255 bytes.
_LONGEST = 96
_HINT = 32
_DIGEST = 32

# Neither pattern allows `--`, which marks a digest, so a plain name never equals an encoded one.
_PLAIN_NAME = re.compile(r"[a-z0-9]+(?:[-_.][a-z0-9]+)*")
_PLAIN_ID = re.compile(r"[0-9]{8}T[0-9]{6}Z(?:-[a-z0-9]+)+")
# Windows treats these names as devices, with any extension.
_DEVICE = re.compile(r"(?:con|prn|aux|nul|com[0-9]|lpt[0-9])(?:\..*)?")
_NAME = r"[a-z0-9][-_.a-z0-9]*"
_KEY = re.compile(
    rf"{ROOT}/({_NAME})/({_NAME})/([0-9]{{8}}T[0-9]{{6}}Z)_([a-z0-9][-a-z0-9TZ]*)\.json"
)


@dataclass(frozen=True, kw_only=True)
class Key:
    """The parts of a run's key. Names are as `name_part` and `id_part` write them."""

    suite: str
    hardware: str
    started: datetime
    id: str


def key_of(run: Run) -> str:
    try:
        time = started_utc(run).astimezone(UTC)
    except OverflowError:
        raise UserError(
            f"Run {run.id!r} has an impossible start time.", "Restore the file as it was written."
        ) from None
    stamp = f"{time.year:04}{time:%m%dT%H%M%S}Z"
    folder = f"{ROOT}/{name_part(run.suite)}/{name_part(run.machine.hardware)}"
    return f"{folder}/{stamp}_{id_part(run.id)}.json"


def parse_key(key: str) -> Key | None:
    """None for a key that is not laid out as a run's."""
    match = _KEY.fullmatch(key)
    if match is None:
        return None
    try:
        started = datetime.fromisoformat(match[3])
    except ValueError:
        return None
    return Key(suite=match[1], hardware=match[2], started=started, id=match[4])


def name_part(name: str) -> str:
    """A suite's or a hardware's name as it is written in a key."""
    plain = len(name) <= _LONGEST and _PLAIN_NAME.fullmatch(name) and not _DEVICE.fullmatch(name)
    return name if plain else _encoded(name)


def id_part(run_id: str) -> str:
    """A run's id as it is written in a key."""
    plain = len(run_id) <= _LONGEST and _PLAIN_ID.fullmatch(run_id)
    return run_id if plain else _encoded(run_id)


def _encoded(text: str) -> str:
    """A readable hint, followed by a digest that makes the name unique."""
    # Unicode 3.2's tables are frozen, so every Python gives the same hint.
    letters = unicodedata.ucd_3_2_0.normalize("NFKD", text[: 8 * _HINT]).encode("ascii", "ignore")
    hint = "-".join(re.findall(r"[a-z0-9]+", letters.decode().lower()))[:_HINT].rstrip("-")
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:_DIGEST]
    return f"{hint or 'x'}--{digest}"

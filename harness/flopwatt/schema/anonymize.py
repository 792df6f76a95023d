"""Replaces host names, serial numbers and UUIDs with pseudonyms.

A pseudonym is keyed, because a plain hash of a name such as `node7` is soon guessed.
"""

import hmac
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from flopwatt.schema.accelerator import is_placeholder
from flopwatt.schema.run import NODE_TAG, Run

_PSEUDONYM = re.compile(r"(?:host|anon)-[0-9a-f]{12}")
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_SERIAL = r"(?P<label>\b(?:serial(?:[ _-]?(?:number|no\.?))?|s/n|sn)[\s:=#'\"]+)"
_SERIAL += r"(?P<serial>(?=[\w-]*\d)\w[\w-]{3,})"
# What follows a host's short name in its full one. `node7.toml` is not such a name.
_DOMAIN = r"(?:(?:\.[a-z0-9-]+){2,}|\.local|\.lan|\.internal)?"
# As a library names a peer in its errors: IPv4 in brackets or before a port, or IPv6 before one.
_IPV4 = r"(?:\d{1,3}\.){3}\d{1,3}"
_ADDRESS = rf"(?<![\w.])(?:{_IPV4}(?=\]|[:<]\d|, \d)|(?<=\[)[0-9a-f:]*:[0-9a-f:]+(?=\]:\d))"
_HOST_TAG = re.compile(r"(?:.*[-_.])?(?:host|node|machine|runner|server|fqdn)(?:[-_]?name)?", re.I)
_SERIAL_TAG = re.compile(r"serial|uuid|(?:^|[-_.])(?:sn|s/n)$", re.I)
# These fields describe hardware and runtimes. Host names are not replaced in them, since a host may
# be called `h100` or `cpu`.
_FIXED_NAMES = """
    id started finished hardware cpu architecture instruction_sets governor vendor kind kinds model
    name device_name pci device_pci pci_id driver status backend backends device devices precision
    precisions sensor source scope method fingerprint plan_digest commit governor_driver
    energy_preference original_fingerprint revision samples_digest objective library link
"""
_FIXED = frozenset(_FIXED_NAMES.split())
# These fields say what was measured, and are used to match runs.
_MEASURED_NAMES = "suite case original workload params options what variants keyword code"
_MEASURED = frozenset(_MEASURED_NAMES.split())
# Their keys are the user's text, not field names.
_MAPPINGS = frozenset(("tags", "software", "params", "defaults", "options", "environment"))


def anonymize(run: Run, key: bytes) -> Run:
    """With one key, a name always gets the same pseudonym, so cards still match their results."""
    masker = _Masker(run, key)
    fields = masker.record(msgspec.to_builtins(run))
    if (node := run.tags.get(NODE_TAG)) and fields["tags"].get(NODE_TAG) == node:
        # The node's name was too short to search for in text, but must still be replaced here.
        fields["tags"][NODE_TAG] = masker.pseudonym("host", node)
    return msgspec.convert(fields, Run)


class _Masker:
    def __init__(self, run: Run, key: bytes) -> None:
        self._key = key
        # Values such as `node=1` and `serial=true` identify nothing, and occur in unrelated text.
        tags = [(name, value) for name, value in run.tags.items() if len(value) > 2]
        hosts = [run.machine.host, *(value for name, value in tags if _HOST_TAG.fullmatch(name))]
        serials = [v for name, v in tags if _SERIAL_TAG.search(name) and re.search(r"\d", v)]
        self._ids = {
            spelling: self.pseudonym("anon", core)
            for core in map(_core, _real([*_uuids(run), *serials]))
            for spelling in (core, core.replace("-", ""))
            if spelling
        }
        # A rank's node has one pseudonym in every run, whichever of its nodes wrote that.
        nodes = _real([rank.node for result in run.results for rank in result.ranks])
        self._hosts = {node: self.pseudonym("host", node) for node in nodes}
        for host in (*_real(hosts), *nodes):
            pseudonym = self._hosts.setdefault(host, self.pseudonym("host", host))
            if (short := host.partition(".")[0]) and not short.isdigit():
                self._hosts.setdefault(short, pseudonym)
        # A host called `gemm` or `512` must not change what a case is called.
        words = {
            word.lower()
            for result in (*run.results, *run.roof_results)
            for word in (result.workload, result.precision, result.backend, *result.params)
        }
        distinct = [h for h in self._hosts if h not in words and len(h) > 2 and not h.isdigit()]
        long_ids = [name for name in self._ids if len(name) > 7]
        self._in_fixed = _pattern(long_ids, [])
        self._in_measured = _pattern(long_ids, distinct)
        self._in_text = _pattern(list(self._ids), list(self._hosts), addresses=bool(nodes))

    def record(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: self._value(value, name) for name, value in fields.items()}

    def _value(self, value: Any, field: str) -> Any:
        if isinstance(value, str):
            pattern = self._in_measured if field in _MEASURED else self._in_text
            return (self._in_fixed if field in _FIXED else pattern).sub(self._replacement, value)
        if isinstance(value, list | tuple):
            return value if field == "samples_s" else [self._value(item, field) for item in value]
        if isinstance(value, dict) and field == "tags":
            return {self._value(k, field): self._value(v, field) for k, v in value.items()}
        if isinstance(value, dict) and field == "snippet":
            # Its `machine` holds settings under the user's names, unlike the run's.
            return self.record(value) | {"machine": self._value(value["machine"], "options")}
        if isinstance(value, dict) and field == "tuning":
            # Its `defaults` is a record, unlike a result's.
            return self.record(value) | {"defaults": self._value(value["defaults"], "best")}
        if isinstance(value, dict) and field in _MAPPINGS:
            return {name: self._value(item, "params") for name, item in value.items()}
        return self.record(value) if isinstance(value, dict) else value

    def _replacement(self, match: re.Match[str]) -> str:
        if match["done"]:
            return match[0]
        if match["host"]:
            return self._hosts.get(match["host"].lower()) or self.pseudonym("host", match["host"])
        name = (match["serial"] or match[0]).lower()
        # Keep a placeholder UUID: a pseudonym would make it look like a real one.
        if is_placeholder(name):
            return match[0]
        return (match["label"] or "") + self._ids.get(name, self.pseudonym("anon", name))

    def pseudonym(self, kind: str, name: str) -> str:
        if _PSEUDONYM.fullmatch(name):
            return name
        digest = hmac.new(self._key, name.lower().encode(), "sha256").hexdigest()
        return f"{kind}-{digest[:12]}"


def _uuids(run: Run) -> Iterator[str | None]:
    for card in run.machine.accelerators:
        yield from (card.uuid, *(part.uuid for part in card.slices))
    for source in run.sources:
        yield from source.uuids
    yield from (result.device_uuid for result in (*run.results, *run.roof_results))
    yield from (rank.device_uuid for result in run.results for rank in result.ranks)


def _real(names: list[str] | list[str | None]) -> list[str]:
    return [name.strip().lower() for name in names if name and name.strip()]


def _core(name: str) -> str:
    """A UUID without NVIDIA's prefix, which some libraries omit and which marks a MIG slice."""
    return re.sub(r"^(?:gpu|mig)-(?=.)", "", name)


def _pattern(ids: list[str], hosts: list[str], *, addresses: bool = False) -> re.Pattern[str]:
    def any_of(names: list[str]) -> str:
        return "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"

    words = f"(?:{any_of(ids)})|(?P<host>{any_of(hosts)}){_DOMAIN}"
    patterns = f"{_UUID}|{_SERIAL}|{_ADDRESS}" if addresses else f"{_UUID}|{_SERIAL}"
    return re.compile(
        rf"(?P<done>{_PSEUDONYM.pattern})|{patterns}|(?<![a-z0-9])(?:{words})(?![a-z0-9])",
        re.IGNORECASE,
    )

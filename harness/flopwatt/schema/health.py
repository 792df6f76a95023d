"""What a run shows about the state of its machine."""

from msgspec import Struct


class Finding(Struct, frozen=True, kw_only=True):
    """Something that is wrong with the machine."""

    # Such as `thermal` or `narrow-link`. Match on this: the sentences may change.
    name: str
    # A device's slot or a card's address, where it concerns one.
    device: str | None = None
    # A sentence without its full stop.
    problem: str
    remedy: str


class Unchecked(Struct, frozen=True, kw_only=True):
    """A fault that the run could not have shown."""

    name: str
    devices: tuple[str, ...] = ()
    reason: str


class Health(Struct, frozen=True, kw_only=True):
    findings: tuple[Finding, ...] = ()
    unchecked: tuple[Unchecked, ...] = ()

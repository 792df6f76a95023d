"""What `find_outliers` returns. A gap is `value / peers' value - 1`: below zero for a slow card."""

from enum import StrEnum

from msgspec import Struct

# The smallest group that can show what is normal, counting the device itself.
LEAST_PEERS = 5


class Kind(StrEnum):
    WRONG = "wrong"
    ABSENT = "absent"
    SLOW = "slow"
    FADING = "fading"
    POWER_HUNGRY = "power-hungry"


class Subject(StrEnum):
    """What the members of a group are. A node has several devices, and one of each other kind."""

    DEVICE = "device"
    # Ranks that worked together within one node.
    RANKS = "group of ranks"
    # A node's way to the others, as runs on pairs of nodes show it.
    NETWORK = "network connection"


class Contrast(Struct, frozen=True, kw_only=True):
    """A fact in which a device is unlike most of its peers."""

    name: str
    value: str
    peers: str


class Finding(Struct, frozen=True, kw_only=True):
    """One problem with one device, or with a node's ranks or network."""

    kind: Kind
    node: str
    # The slot, such as `cuda:3`. Null for a lost card whose number another has taken over.
    device: str | None = None
    uuid: str | None = None
    pci: str | None = None
    # The `GroupVerdict.name`.
    group: str
    # The case that shows it best, and its `backend:device`.
    case: str | None = None
    target: str | None = None
    # The gap in that case. For `fading`, it compares the share of the burst rate that is kept.
    gap: float | None = None
    value: float | None = None
    peers_value: float | None = None
    # The unit of the two values: `calls/s`, `W`, `drop` (a fraction) or `cards`.
    unit: str | None = None
    # How many devices were compared, with this one. For `absent`, how many nodes.
    peers: int = 0
    # The finding as a clause, with its figures.
    detail: str
    differences: tuple[Contrast, ...] = ()
    # Such as `other-load` and `noisy`, on any result of the device. `detail` names them too.
    warnings: tuple[str, ...] = ()
    # Those of the result in `case`, such as a model's conversion.
    options: dict[str, str] = {}
    # For a node's network: the nodes with which it showed the fault.
    partners: tuple[str, ...] = ()
    # For the fault of a pair, for which neither node is blamed. `node` is then both, as `a,b`.
    pair: tuple[str, ...] = ()


class Check(Struct, frozen=True, kw_only=True):
    """Whether a group was judged for one kind of finding."""

    kind: Kind
    judged: bool
    peers: int
    # Why not.
    reason: str | None = None


class CaseColumn(Struct, frozen=True, kw_only=True):
    """A case that several devices ran under the same conditions."""

    case: str
    # `bench` or `soak`.
    kind: str = "bench"
    backend: str
    options: dict[str, str] = {}
    peers: int
    median_calls_per_s: float
    # For several ranks: their slot within a node, such as `cuda:0+3`, or their kind across nodes.
    among: str | None = None


class DeviceRow(Struct, frozen=True, kw_only=True):
    """A device's rates against its peers' medians."""

    node: str
    device: str
    uuid: str | None = None
    # The gap over all its cases together.
    gap: float | None = None
    # One for each of `GroupVerdict.columns`; null where it has no figure.
    gaps: tuple[float | None, ...] = ()
    # Under soak: 1 - settled / burst.
    drop: float | None = None
    # Its findings.
    kinds: tuple[Kind, ...] = ()


class GroupVerdict(Struct, frozen=True, kw_only=True):
    """The devices of one model, in nodes of one CPU model."""

    # Unique in the verdict.
    name: str
    model: str
    cpu: str
    nodes: int
    devices: int
    checks: tuple[Check, ...] = ()
    columns: tuple[CaseColumn, ...] = ()
    rows: tuple[DeviceRow, ...] = ()
    # What `devices` counts.
    subject: Subject = Subject.DEVICE


class Omission(Struct, frozen=True, kw_only=True):
    """Something that was not judged, and why. It does not count as a finding."""

    what: str
    reason: str
    # The nodes that it concerns.
    nodes: tuple[str, ...] = ()


class SharedFailure(Struct, frozen=True, kw_only=True):
    """A case that so many devices fail that no one of them is to blame."""

    group: str
    case: str
    backend: str
    status: str
    # The reason that the first device gave.
    reason: str | None = None
    devices: int
    # How many ran the case. In a network's group, this and `devices` count pairs.
    peers: int
    nodes: tuple[str, ...] = ()


class FleetVerdict(Struct, frozen=True, kw_only=True):
    runs: int
    nodes: int
    devices: int
    findings: tuple[Finding, ...] = ()
    shared_failures: tuple[SharedFailure, ...] = ()
    groups: tuple[GroupVerdict, ...] = ()
    left_out: tuple[Omission, ...] = ()
    # By case: the labels that cast doubt on it, such as `made-up inputs: x_lens=1000` or `noisy`.
    caveats: dict[str, tuple[str, ...]] = {}
    # Sentences on runs that were left out, and on hosts that count as one machine.
    notes: tuple[str, ...] = ()

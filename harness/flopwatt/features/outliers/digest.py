"""A small summary of each run, so that a thousand runs fit in memory."""

import math
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from flopwatt.analysis.grouping import grouped
from flopwatt.features.outliers.records import Subject
from flopwatt.output.caveats import CHANGES_DATA, MADE_UP, caveats
from flopwatt.schema.accelerator import Accelerator, card_of, unique_uuids, with_unique_uuids
from flopwatt.schema.cautions import Caution, disturbances, name_of
from flopwatt.schema.power import Scope
from flopwatt.schema.result import NO_LINK, Result, Status
from flopwatt.schema.run import NODE_TAG, Machine, Run, Selection
from flopwatt.schema.soak import Fade

CPU = "cpu"
NETWORK = "network"
LATENCY = "latency"
# A part of `Machine.hardware` such as `-8x-h200`.
_CARDS = re.compile(r"-\d+x-")


class DeviceTask(NamedTuple):
    """What was asked of a device."""

    case: str
    kind: str
    backend: str
    options: tuple[tuple[str, str], ...]
    # The devices of a case of several ranks. Cards 0 and 1 may be better linked than 0 and 7.
    among: str = ""


class RunConditions(NamedTuple):
    """How a task ran. Figures are compared only where all of this is equal."""

    fingerprint: str | None
    threads: int | None
    emulated: bool
    method: str | None


class DeviceReading(Struct, frozen=True, gc=False):
    """A result's figures. Only an `ok` one has any."""

    task: DeviceTask
    conditions: RunConditions
    slot: str
    status: str
    reason: str | None = None
    calls_per_s: float | None = None
    calls_per_s_high: float | None = None
    # The latency of a single call, and its lower bound.
    latency_s: float | None = None
    latency_low_s: float | None = None
    watts: float | None = None
    sensor: str | None = None
    soak_s: float | None = None
    fade: Fade | None = None
    caveats: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    # What carried the data between ranks.
    link: str | None = None

    @property
    def failed(self) -> bool:
        return self.status not in (Status.OK, Status.SKIPPED)


class FleetDevice(Struct, kw_only=True):
    """A card, a MIG slice or a node's CPUs, whichever backends ran on it. Or see `subject`."""

    slot: str
    name: str
    # Null where the driver did not tell it.
    model: str | None
    uuid: str | None = None
    pci: str | None = None
    card: Accelerator | None = None
    sliced: bool = False
    # The software versions of the newest run that used this device.
    software: dict[str, str] = {}
    readings: dict[DeviceTask, DeviceReading] = {}
    subject: Subject = Subject.DEVICE

    @property
    def is_accelerator(self) -> bool:
        return self.subject is Subject.DEVICE and self.model != CPU

    @property
    def place(self) -> str:
        """A key for the device's position in its node, which survives replacing the card."""
        return (self.uuid if self.sliced else self.pci or self.uuid) or self.slot


class AcrossNodes(Struct, frozen=True, kw_only=True):
    """A run's results on several nodes. They are no figures of the node that wrote the run."""

    # In order of rank, so the first is the one that the run describes.
    nodes: tuple[str, ...]
    count: int
    alike: bool
    network: FleetDevice


class RunDigest(Struct, frozen=True, kw_only=True):
    id: str
    started: datetime
    finished: datetime
    complete: bool
    host: str
    tag: str | None
    machine: Machine
    # The CPU's model.
    cpu: str
    # Equal for runs that selected the same kinds of device. Null if the run named single devices or
    # did not finish, since cards without a result are then expected.
    selection_key: tuple[object, ...] | None
    devices: tuple[FleetDevice, ...]
    across: AcrossNodes | None = None

    @property
    def uuids(self) -> frozenset[str]:
        return frozenset(device.uuid for device in self.devices if device.uuid)


def digest(run: Run, known: dict[object, object]) -> RunDigest:
    """Summarise a run. `known` caches the values that many nodes repeat, to save memory."""
    cards = tuple(with_unique_uuids(run.machine.accelerators))
    run = replace(run, machine=replace(run.machine, accelerators=cards))
    unique = unique_uuids((r.device_uuid, r.device_pci) for r in run.results)
    by_target: dict[tuple[str, str | None, str | None, str | None], list[Result]] = {}
    for r in (r for r in run.results if not r.is_joint):
        uuid = r.device_uuid if r.device_uuid in unique else None
        by_target.setdefault((r.device, uuid, r.device_pci, r.device_name), []).append(r)
    devices: dict[str, FleetDevice] = {}
    # Results with no UUID or PCI address join the device that another backend found in the same
    # slot.
    for (slot, uuid, pci, name), results in sorted(
        by_target.items(), key=lambda entry: not (entry[0][1] or entry[0][2])
    ):
        device = _device(run, slot, uuid, pci, name)
        if not (uuid or pci):
            device = next((d for d in devices.values() if d.slot == slot), device)
        device = devices.setdefault(device.place, device)
        for result in results:
            if result.status != Status.UNSUPPORTED:
                reading = _reading(run, result, known)
                device.readings[reading.task] = reading
    across = _across_nodes(run, known)
    found = [*devices.values(), *_groups_of_ranks(run, known)]
    selection = run.settings.selection or Selection()
    # The first task of a job may see only some of its node's cards.
    whole = run.complete and not across and not any(":" in device for device in selection.devices)
    return RunDigest(
        id=run.id,
        started=_aware(run.started),
        finished=_aware(run.finished or run.started),
        complete=run.complete,
        host=run.machine.host,
        tag=run.tags.get(NODE_TAG) or None,
        machine=run.machine,
        cpu=_cpu_model(run.machine),
        selection_key=(run.suite, selection.backends, selection.devices) if whole else None,
        devices=tuple(device for device in found if device.readings or not across),
        across=across,
    )


def _groups_of_ranks(run: Run, known: dict[object, object]) -> Iterator[FleetDevice]:
    """One for each kind of device, with all that its ranks did together within the node."""
    within = (r for r in run.results if r.is_joint and r.nodes == 1)
    for kind, results in grouped(within, lambda result: result.device_kind).items():
        names = (r.device_name for r in results if r.device_name)
        name = "CPU" if kind == CPU else next(names, kind)
        if readings := _joint_readings(run, results, known):
            yield FleetDevice(
                slot=f"{kind} ranks",
                name=name,
                model=f"ranks on {name}",
                software=run.software,
                readings=readings,
                subject=Subject.RANKS,
            )


def _across_nodes(run: Run, known: dict[object, object]) -> AcrossNodes | None:
    results = [result for result in run.results if result.nodes > 1]
    if not results:
        return None
    nodes = dict.fromkeys(rank.node for r in results for rank in r.ranks if rank.node)
    warnings = {name_of(warning) for result in results for warning in result.warnings}
    return AcrossNodes(
        nodes=tuple(nodes),
        count=max(len(nodes), *(result.nodes for result in results)),
        alike=name_of(Caution.UNLIKE_NODES) not in warnings,
        network=FleetDevice(
            slot=NETWORK,
            name=NETWORK,
            model=NETWORK,
            software=run.software,
            readings=_joint_readings(run, results, known),
            subject=Subject.NETWORK,
        ),
    )


def _joint_readings(
    run: Run, results: list[Result], known: dict[object, object]
) -> dict[DeviceTask, DeviceReading]:
    readings = (_reading(run, r, known) for r in results if r.status != Status.UNSUPPORTED)
    return {reading.task: reading for reading in readings}


def _aware(time: datetime) -> datetime:
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def _cpu_model(machine: Machine) -> str:
    if machine.cpu is None:
        return _CARDS.split(machine.hardware)[0]
    # A hypervisor may give every generation one name. `hardware` then has family and model.
    generation = re.search(r"-(f\d+m\d+)(?:-|$)", machine.hardware)
    return f"{machine.cpu} ({generation[1]})" if generation else machine.cpu


def _device(
    run: Run, slot: str, uuid: str | None, pci: str | None, name: str | None
) -> FleetDevice:
    if slot == CPU:
        return FleetDevice(slot=slot, name="CPU", model=CPU, software=run.software)
    card = card_of(run.machine.accelerators, uuid, pci)
    part = next((s for s in card.slices if s.uuid == uuid), None) if card else None
    sliced = part is not None or (uuid or "").startswith("MIG-")
    # If the card has no name, use the machine's hardware key, so that two models stay apart.
    make_up = " and ".join(_CARDS.split(run.machine.hardware)[1:])
    name = name or (card.name if card else f"{make_up} {slot.partition(':')[0]}".strip())
    model = card.model if card and not card.reason else None
    if sliced:
        name = (part.name if part else None) or name
        if "MIG" not in name:
            size = f" {part.memory_bytes / 2**30:.0f} GiB" if part and part.memory_bytes else ""
            name = f"{name} MIG{size}"
        model = f"slice {name}"
    elif card:
        uuid, pci = card.uuid or uuid, card.pci or pci
    return FleetDevice(
        slot=slot,
        name=name,
        model=model,
        uuid=uuid,
        pci=pci,
        card=card,
        sliced=sliced,
        software=run.software,
    )


def _reading(run: Run, result: Result, known: dict[object, object]) -> DeviceReading:
    rate, high, method = _rate(result) if result.ok else (None, None, None)
    threads = result.ran.threads if result.ran else None
    if result.device == CPU:
        threads = threads or run.threads_of(result)
    among = result.device_kind if result.nodes > 1 else result.device if result.is_joint else ""
    task = DeviceTask(
        result.case, result.kind, result.backend, tuple(sorted(result.options.items())), among
    )
    conditions = RunConditions(result.fingerprint, threads, result.emulated, method)
    task, conditions = known.setdefault(task, task), known.setdefault(conditions, conditions)  # type: ignore[assignment]
    if not result.ok:
        return DeviceReading(task, conditions, result.device, result.status, result.reason)
    if result.no_link and result.is_joint:
        return DeviceReading(task, conditions, result.device, Status.OK, link=NO_LINK)
    watts, sensor = (None, None) if result.is_joint else _power(run, result)
    soak = result.soak
    latency = None if soak else result.latency_s
    return DeviceReading(
        task,
        conditions,
        result.device,
        Status.OK,
        calls_per_s=rate,
        calls_per_s_high=high,
        latency_s=_positive(latency.median) if latency else None,
        latency_low_s=latency.low if latency else None,
        watts=watts,
        sensor=sensor,
        soak_s=_positive(soak.duration_s) if soak else None,
        fade=soak.fade if soak else None,
        caveats=_data_caveats(result),
        warnings=disturbances(result.warnings),
        link=result.ran.link if result.ran else None,
    )


def _data_caveats(result: Result) -> tuple[str, ...]:
    wanted = tuple(caveat.label for caveat in (MADE_UP, CHANGES_DATA) if caveat.applies(result))
    return tuple(label for label in caveats(result) if label.startswith(wanted)) if wanted else ()


def _rate(result: Result) -> tuple[float | None, float | None, str | None]:
    """Calls a second, their upper bound, and the method.

    A sustained rate is preferred, since it reveals a card that overheats.
    """
    if result.soak and result.soak.fade:
        return _positive(result.soak.fade.settled_calls_per_s), None, "soak"
    if sustained := result.throughput:
        if rate := _positive(sustained.calls_per_s):
            return rate, sustained.calls_per_s_high, sustained.method
        if (flops := _positive(sustained.flops_per_s)) and result.work.flops:
            return _positive(flops / result.work.flops), None, sustained.method
    if (latency := result.latency_s) and _positive(latency.median):
        return _positive(1 / latency.median), 1 / latency.low if latency.low else None, LATENCY
    return None, None, None


def _power(run: Run, result: Result) -> tuple[float | None, str | None]:
    """The watts and their sensor, if the source covers this device and nothing else."""
    energy = result.energy
    if energy is None or energy.scope != (Scope.PACKAGE if result.device == CPU else Scope.DEVICE):
        return None, None
    source = next((s for s in run.sources if s.name == energy.source), None)
    if source and source.shared:
        return None, None
    # One CPU's source may include its memory, and another's not.
    covers = f" {source.covers}" if source and result.device == CPU else ""
    return _positive(energy.watts), f"{energy.sensor}{covers}" if covers else energy.sensor


def _positive(value: float | None) -> float | None:
    return value if value is not None and 0 < value < math.inf else None

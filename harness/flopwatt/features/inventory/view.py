"""What this installation can run, and on what: the documents of `devices` and `list`."""

from collections.abc import Sequence

from flopwatt.backends.base import ANY_KEY, Device
from flopwatt.core.plan.records import BackendReport, Catalogue, Listing
from flopwatt.core.runner.cards import CardStatus
from flopwatt.output.cards import card_facts, size
from flopwatt.output.document import Block, Document, Facts, Heading, Notes
from flopwatt.output.labels import pairs
from flopwatt.schema.run import Machine
from flopwatt.sensors.poller import SensorReport

_NO_DEVICE = "it found no device that it can use"


def devices_document(
    machine: Machine,
    reports: Sequence[BackendReport],
    cards: Sequence[CardStatus] = (),
    sensors: Sequence[SensorReport] = (),
) -> Document:
    targets, absent = [], []
    for report in reports:
        for device in report.devices:
            parts = [device.name, size(device.memory_bytes), pairs(report.versions, " ")]
            targets.append((f"{report.name}:{device.slot}", ", ".join(filter(None, parts))))
            targets += [("", line) for line in _abilities(device)]
        if not report.devices:
            absent.append((report.name, report.problem or _NO_DEVICE))
            if report.remedy:
                absent.append(("", report.remedy))
    blocks: list[Block] = [Heading("Machine"), Facts(_machine(machine))]
    for status in cards:
        blocks += [Heading(status.card.name), Facts(_card(status))]
    blocks.append(Heading("Targets"))
    blocks.append(Facts(targets) if targets else Notes(["None: no backend could be loaded."]))
    if sensors:
        blocks += [Heading("Power sensors"), Facts(_sensors(sensors))]
    if notes := [(report.name, note) for report in reports for note in report.notes]:
        blocks += [Heading("Notes"), Facts(notes)]
    if absent:
        blocks += [Heading("Absent backends"), Facts(absent)]
    return blocks


def devices_data(
    machine: Machine,
    reports: Sequence[BackendReport],
    cards: Sequence[CardStatus] = (),
    sensors: Sequence[SensorReport] = (),
) -> object:
    targets = [
        {
            "target": f"{report.name}:{device.slot}",
            "backend": report.name,
            "device": device.slot,
            "device_name": device.name,
            "device_uuid": device.uuid,
            "device_pci": device.pci,
            "memory_bytes": device.memory_bytes,
            "precisions": device.precisions,
            "options": device.options,
            "model_options": device.model_options,
            "versions": report.versions,
        }
        for report in reports
        for device in report.devices
    ]
    absent = [
        {"backend": report.name, "reason": report.problem or _NO_DEVICE, "remedy": report.remedy}
        for report in reports
        if not report.devices
    ]
    states = [
        {
            "name": status.card.name,
            "uuid": status.card.uuid,
            "pci": status.card.pci,
            "targets": status.targets,
            "reason": status.reason,
            "remedy": status.remedy,
        }
        for status in cards
    ]
    notes = [{"backend": report.name, "note": note} for report in reports for note in report.notes]
    return {
        "machine": machine,
        "cards": states,
        "targets": targets,
        "notes": notes,
        "absent": absent,
        "sensors": [source for report in sensors for source in report.sources],
        "absent_sensors": [
            {
                "sensor": report.name,
                "source": absence.source and absence.source.name,
                "present": absence.present,
                "reason": absence.reason,
                "remedy": absence.remedy,
            }
            for report in sensors
            for absence in report.absences
        ],
    }


def _sensors(reports: Sequence[SensorReport]) -> list[tuple[str, str]]:
    lines, no_hardware = [], []
    for report in reports:
        for source in report.sources:
            kind = "energy counter" if source.counter else "power"
            text = f"{source.covers}; {source.scope} scope, {kind} every {source.period_s:.3g} s"
            lines.append((source.name, text))
        fixable = [absence for absence in report.absences if absence.present]
        for absence in fixable:
            name = absence.source.name if absence.source else report.name
            lines.append((name, f"not read: {absence.reason}"))
            if absence.remedy:
                lines.append(("", absence.remedy))
        if not report.sources and not fixable:
            no_hardware.append(report.name)
    if no_hardware:
        lines.append(("no hardware", ", ".join(no_hardware)))
    if not any(report.sources for report in reports):
        lines.append(("", "`flopwatt run --meter COMMAND` reads a smart plug or another meter."))
    return lines


def _abilities(device: Device) -> list[str]:
    options = [
        "any of the runtime's" if key == ANY_KEY else f"{key}={'|'.join(option.choices) or 'VALUE'}"
        for key, option in device.options.items()
    ]
    needs = [f"its option {device.chosen_by}"] if device.chosen_by else []
    lines = {"runs only with": needs, "precisions": device.precisions, "options": options}
    return [f"{name}: {', '.join(values)}" for name, values in lines.items() if values]


def _card(status: CardStatus) -> list[tuple[str, str]]:
    state = {
        "targets": ", ".join(status.targets),
        "left out" if status.targets else "not used": status.reason,
        "remedy": status.remedy,
        # For an unused card, this would only repeat the "not used" line.
        "not read": status.card.reason if status.targets else None,
    }
    return card_facts(status.card) + [(name, text) for name, text in state.items() if text]


def _machine(machine: Machine) -> list[tuple[str, str]]:
    cores = {
        "usable": machine.usable_cores,
        "logical": machine.logical_cores,
        "physical": machine.physical_cores,
    }
    facts = {
        "host": machine.host,
        "hardware": machine.hardware,
        "CPU": ", ".join(filter(None, [machine.cpu, machine.architecture])),
        "cores": ", ".join(f"{number} {kind}" for kind, number in cores.items() if number),
        "instructions": " ".join(machine.instruction_sets),
        "cache": size(machine.cache_bytes),
        "memory": size(machine.memory_bytes),
        "OS": machine.os,
        "governor": machine.governor,
    }
    return [(name, text) for name, text in facts.items() if text]


def catalogue_document(catalogue: Catalogue) -> Document:
    return [
        Heading("Workloads"),
        _listings(catalogue.workloads),
        Heading("Suites"),
        _listings(catalogue.suites),
        Notes(["Run one with `flopwatt run NAME`; set or sweep a parameter with `-p m=64,128`."]),
    ]


def _listings(listings: Sequence[Listing]) -> Block:
    lines = []
    for listing in listings:
        text = f"failed to load: {listing.problem}" if listing.problem else listing.summary
        lines.append((listing.name, text))
        if listing.parameters:
            lines.append(("", pairs(listing.parameters)))
    return Facts(lines) if lines else Notes(["None."])

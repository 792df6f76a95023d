"""A UUID that is a placeholder, or that two cards share, matches nothing, also in older runs."""

import pytest
from msgspec.structs import replace

from flopwatt import Device, Source
from flopwatt.analysis.energy import sources_for
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.matrix import combine
from flopwatt.core.plan.records import Target
from flopwatt.features.outliers.verdict import find_outliers
from flopwatt.features.soak.choice import group_by_device
from flopwatt.hardware.pci import pci_cards
from flopwatt.schema.accelerator import Accelerator, card_of
from flopwatt.schema.anonymize import anonymize
from flopwatt.schema.run import Machine, Selection
from support.fleets import fleet, pci_of
from support.hardware import plug

NO_SERIAL = "58580000-0000-0000-0000-000000000000"
UUIDS = pytest.mark.parametrize("uuid", [NO_SERIAL, "0" * 16, "5b2a7c11d09e4f63"])


@UUIDS
def test_a_card_and_its_sensor_are_found_by_address(uuid):
    card = Accelerator(vendor="AMD", name="RX", model="rx", uuid=uuid)
    cards = [replace(card, pci=pci_of(n)) for n in (0, 1)]
    assert card_of(cards, uuid, pci_of(1)) is cards[1]
    assert card_of(cards, uuid, None) is None
    source = Source(name="", sensor="amd", scope="device", covers="", counter=True, period_s=0.1)
    sources = [replace(source, uuids=(uuid,), pci=pci_of(n)) for n in (0, 1)]
    assert sources_for("rocm", uuid, pci_of(1), sources)[0] is sources[1]


@UUIDS
def test_the_census_records_none(tmp_path, uuid):
    for number, own in enumerate((uuid, uuid, "77aa0c11d09e4f63")):
        plug(tmp_path, pci_of(number), "1002:744c", "amdgpu", files={"unique_id": own})
    uuids = [card.uuid for card in pci_cards(tmp_path / "sys", tmp_path)]
    assert uuids == [None, None, "77aa0c11d09e4f63"]


def test_a_soak_loads_each_card():
    devices = [Device(slot=f"rocm:{n}", uuid=NO_SERIAL) for n in (0, 1)]
    targets = [Target(backend="torch", device=device) for device in devices]
    machine = Machine(host="h", hardware="h", memory_bytes=2**40)
    items = combine(expand(Selection(what="soak")).cases, targets, machine, {})
    assert len(group_by_device(items, ())) == 2


def stamped(run, uuid, on_cards):
    cards = tuple(replace(card, uuid=on_cards) for card in run.machine.accelerators)
    results = tuple(replace(result, device_uuid=uuid) for result in run.results)
    return replace(run, machine=replace(run.machine, accelerators=cards), results=results)


@UUIDS
@pytest.mark.parametrize("in_census", [False, True])
def test_outliers_names_the_slow_card(uuid, in_census):
    runs = fleet(cases=3, slow={(1, 2): 0.3})
    verdict = find_outliers([stamped(run, uuid, uuid if in_census else None) for run in runs])
    found = [(f.kind, f.node, f.pci, f.uuid) for f in verdict.findings]
    assert found == [("slow", "gpu0001", pci_of(2), None)]


def test_a_placeholder_gets_no_pseudonym_to_pass_for_a_card():
    (run,) = fleet(nodes=1, cards=1, cases=1)
    assert anonymize(stamped(run, NO_SERIAL, None), b"key").results[0].device_uuid == NO_SERIAL

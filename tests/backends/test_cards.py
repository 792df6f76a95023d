import ctypes
from dataclasses import replace
from types import SimpleNamespace

import pytest

from flopwatt.backends import cards
from flopwatt.backends.cards import Card

NAMES = (b"NVIDIA H100", b"NVIDIA A100 MIG 1g.10gb")
ADDRESSES = (b"0000:5E:00.0", b"00000000:3B:00.0")


def writes(value):
    def function(pointer, *arguments):
        pointer.contents.value = value(*arguments)
        return 0

    return function


def fills(value):
    def function(buffer, *arguments):
        data = value(arguments[-1])
        ctypes.memmove(buffer, data, len(data))
        return 0

    return function


def cuda(**changes):
    # Handles are not ordinals.
    functions = {
        "cuInit": lambda flags: 0,
        "cuDeviceGetCount": writes(lambda: 2),
        "cuDeviceGet": writes(lambda ordinal: ordinal + 10),
        "cuDeviceGetName": fills(lambda card: NAMES[card - 10]),
        "cuDeviceGetAttribute": writes(lambda key, card: {38: 50 << 20, 75: 9, 76: 0}[key]),
        "cuDeviceGetUuid_v2": fills(lambda card: bytes([0, card] * 8)),
        "cuDeviceGetPCIBusId": fills(lambda card: ADDRESSES[card - 10]),
        "cuDeviceTotalMem_v2": writes(lambda card: 80 << 30),
    }
    return lambda name: SimpleNamespace(**functions | changes)


def absent(name):
    raise OSError(name)


def test_cuda_cards_come_from_the_driver():
    whole, part = cards.cuda_cards(cuda())
    assert whole == Card(
        ordinal=0,
        name="NVIDIA H100",
        uuid="GPU-000a000a-000a-000a-000a-000a000a000a",
        pci="0000:5e:00.0",
        memory_bytes=80 << 30,
        cache_bytes=50 << 20,
        capability=(9, 0),
    )
    assert (part.uuid[:4], part.pci) == ("MIG-", "0000:3b:00.0")


def test_rocm_cards_come_from_whichever_library_loads():
    hip = SimpleNamespace(
        hipInit=lambda flags: 0,
        hipGetDeviceCount=writes(lambda: 1),
        hipDeviceGetName=fills(lambda card: b"MI300X"),
        hipDeviceGetUuid=fills(lambda card: bytes(range(16))),
        hipDeviceGetPCIBusId=fills(lambda card: b"0000:dc:00.0"),
        hipDeviceTotalMem=writes(lambda card: 192 << 30),
    )
    [card] = cards.rocm_cards(lambda name: hip if name.endswith(".6") else absent(name))
    assert (card.name, card.pci, card.memory_bytes) == ("MI300X", "0000:dc:00.0", 192 << 30)
    assert cards.in_slots("rocm", [card])[0][1].environment == {}


def test_no_driver_or_no_card_is_no_error():
    assert cards.cuda_cards(absent) == cards.rocm_cards(absent) == []
    assert cards.cuda_cards(cuda(cuInit=lambda flags: 100)) == []


def test_a_failing_driver_is_an_error():
    with pytest.raises(RuntimeError, match="999"):
        cards.cuda_cards(cuda(cuDeviceGetName=lambda *_: 999))


def test_slots_follow_pci_order_and_a_card_is_found_under_any_number():
    found = cards.cuda_cards(cuda())
    (card, device), (other, _) = cards.in_slots("cuda", found)
    assert (card.ordinal, device.slot) == (1, "cuda:0")
    assert device.environment == {"CUDA_VISIBLE_DEVICES": card.uuid}
    assert cards.find([other, replace(card, ordinal=7)], device).ordinal == 7
    with pytest.raises(RuntimeError, match="not visible"):
        cards.find([other], device)


def test_a_uuid_outranks_a_shared_address():
    card = Card(ordinal=0, name="slice", uuid="MIG-a", pci="0000:3b:00.0")
    [(_, device)] = cards.in_slots("cuda", [card])
    assert cards.where(replace(card, uuid=None), device) == "cuda:0"
    assert cards.where(replace(card, uuid="MIG-b"), device) == "slice (MIG-b)"


NO_SERIAL = "58580000-0000-0000-0000-000000000000"
ZEROS = "00000000-0000-0000-0000-000000000000"


@pytest.mark.parametrize("uuid", [NO_SERIAL, ZEROS, "GPU-shared"])
def test_cards_with_one_uuid_are_told_apart_by_address(uuid):
    found = [Card(ordinal=n, name="RX", uuid=uuid, pci=f"0000:0{n + 1}:00.0") for n in (0, 1)]
    _, (_, second) = cards.in_slots("rocm", found)
    assert (second.uuid, second.environment) == (None, {})
    # A process that saw only this card could not know that its UUID is shared.
    [(_, alone)] = cards.in_slots("rocm", found[1:])
    for device in (second, alone):
        assert cards.find(found, device).ordinal == 1
        assert cards.where(found[1], device) == device.slot != cards.where(found[0], device)
        with pytest.raises(RuntimeError, match="not visible"):
            cards.find(found[:1], device)


@pytest.mark.parametrize("uuid", [NO_SERIAL, ZEROS, f"GPU-{ZEROS}"])
def test_a_placeholder_is_no_uuid_even_on_the_only_card(uuid):
    [(card, device)] = cards.in_slots("rocm", [Card(ordinal=0, name="RX", uuid=uuid)])
    assert (card.uuid, device.uuid, device.environment) == (None, None, {})


def test_cards_that_share_both_uuid_and_address_are_never_guessed():
    twins = [Card(ordinal=n, name="MI300X", uuid="shared", pci="0000:01:00.0") for n in (0, 1)]
    with pytest.warns(UserWarning, match="left out"):
        assert cards.in_slots("rocm", twins) == []
    [(_, device)] = cards.in_slots("rocm", twins[1:])
    with pytest.raises(RuntimeError, match="cannot be told from another card"):
        cards.find(twins, device)

"""`transfer`, from the plan to the check of what arrived."""

from dataclasses import replace

import pytest

from flopwatt.backends.base import CPU, Device, Unsupported
from flopwatt.backends.built_in import declared
from flopwatt.core.measure.timing import call_once
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.catalogue import catalogue
from flopwatt.core.plan.matrix import combine
from flopwatt.core.plan.records import Item, Target
from flopwatt.core.runner.setup import ready
from flopwatt.schema.errors import UserError
from flopwatt.schema.run import Machine, Selection

torch = pytest.importorskip("torch")
jax = pytest.importorskip("jax")

from flopwatt.backends.torch import backend  # noqa: E402
from support.jax_standins import HOPPER, pose_as  # noqa: E402
from support.torch_devices import Accelerator  # noqa: E402

EVERY_KIND = pytest.mark.parametrize(
    ("direction", "pinned"), [(d, p) for d in ("to_device", "to_host") for p in (True, False)]
)


class Linked(Accelerator):
    """A copy lands only when the device is waited for."""

    def __init__(self, kind, monkeypatch, pins=True):
        super().__init__(kind, monkeypatch)
        self.pins, self.pinned, self.copies, self.ends = pins, {}, [], set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.Tensor.pin_memory:
            # Kept alive, so that no other buffer takes its address.
            self.pinned[args[0].data_ptr()] = args[0]
            return args[0]
        if function is torch.Tensor.is_pinned:
            return self.pins and args[0].data_ptr() in self.pinned
        if function is torch.Tensor.copy_:
            self.ends.add(tuple(tensor.data_ptr() for tensor in args))
            self.copies.append([tensor.numpy() for tensor in args])
            return args[0]
        return super().__torch_function__(function, types, args, kwargs)

    def _synchronize(self, device=None):
        while self.copies:
            destination, source = self.copies.pop()
            destination[:] = source


def case_of(**params):
    sweeps = {name: (value,) for name, value in {"mib": 1, **params}.items()}
    (case,) = expand(Selection(what="transfer", params=sweeps)).cases
    return case


def prepared(name, device, **params):
    made = ready(Item(case=case_of(**params), target=Target(backend=name, device=device)), 1, b"")
    return next(made.prepare()), made.proof


def test_it_is_listed_and_counts_each_byte_once():
    (listing,) = (w for w in catalogue().workloads if w.name == "transfer")
    assert listing.parameters == {"mib": "256", "direction": "to_device", "pinned": "true"}
    case = case_of(mib=3)
    assert case.id == "transfer(mib=3,direction=to_device,pinned=true)"
    assert (case.work.bytes, case.work.flops) == (3 * 2**20, None)


def test_a_wrong_direction_is_named():
    with pytest.raises(UserError, match="direction"):
        case_of(direction="up")


def test_only_accelerators_of_torch_and_jax_are_planned():
    card = Device(slot="cuda:0")
    pairs = [("torch", card), ("jax", card), ("torch", CPU), ("onnxruntime", card)]
    targets = [Target(backend=name, device=declared(name, [d])[0]) for name, d in pairs]
    items = combine([case_of()], targets, Machine(host="h", hardware="h"), {})
    assert [item.skip for item in items[:2]] == [None, None]
    assert "needs an accelerator" in items[2].skip and "torch and jax" in items[3].skip
    assert {item.skip_status for item in items[2:]} == {"unsupported"}


@EVERY_KIND
def test_torch_copies_between_the_same_buffers_and_waits(direction, pinned, monkeypatch):
    with Linked("cuda", monkeypatch) as link:
        call, proof = prepared("torch", backend.devices()[1], direction=direction, pinned=pinned)
        for _ in range(2):
            outcome = proof.check(call, call_once(call))
            assert (outcome.status, outcome.ran.emulated) == ("ok", False)
        hasty = proof.check(call, call_once(replace(call, wait=None)))
    assert hasty.status == "wrong" and "bytes differ" in hasty.reason
    ((destination, source),) = link.ends
    assert set(link.pinned) == (
        {source if direction == "to_device" else destination} if pinned else set()
    )


@pytest.mark.parametrize(("kind", "words"), [("cuda", "is not pinned"), ("mps", "no pinned")])
def test_memory_that_is_not_pinned_is_not_timed_as_pinned(kind, words, monkeypatch):
    with Linked(kind, monkeypatch, pins=False), pytest.raises(Unsupported, match=words):
        prepared("torch", backend.devices()[1])


@EVERY_KIND
def test_jax_copies_and_waits_for_every_copy(direction, pinned, monkeypatch):
    (card,) = pose_as(monkeypatch, "cuda", [HOPPER])
    call, proof = prepared("jax", card, direction=direction, pinned=pinned)
    copy = call_once(call)
    assert proof.check(call, copy).status == "ok"
    on_host = "pinned_host" if pinned else "unpinned_host"
    assert copy.sharding.memory_kind == ("device" if direction == "to_device" else on_host)

    pending = []

    class Copy:
        def __init__(self, *_, **__):
            pending.append(self)

        def block_until_ready(self):
            pending.remove(self)

    monkeypatch.setattr(jax, "device_put", Copy)
    handles = [call.run() for _ in range(5)]
    assert len(pending) == 2
    call.wait(handles[-1])
    assert not pending

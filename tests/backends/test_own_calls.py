"""Waiting for, fetching and placing a user's own call."""

import subprocess
import sys
from dataclasses import dataclass

import jax
import pytest
import torch

from flopwatt.backends.calls import CallDevice, prepared_call


@dataclass
class Box:
    value: object


def test_plain_python_loads_no_runtime():
    code = (
        "import sys; from flopwatt.core.runner import setup; from flopwatt.backends import calls\n"
        "call = calls.prepared_call(lambda: [1, object()]); call.fetch(call.run())\n"
        "assert not {'torch', 'jax'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_nested_outputs_are_fetched_in_order_and_the_cpu_needs_no_wait():
    x = torch.ones(2, dtype=torch.bfloat16, requires_grad=True)
    call = prepared_call(lambda: {"z": Box(x * 2), "a": (3, None, "text")})
    assert call.wait is None
    assert [array.tolist() for array in call.fetch(call.run())] == [3, [2, 2]]
    assert call.inspect().device == "cpu"


def holding_itself(value):
    ring = [value]
    ring.append({"ring": ring})
    return ring


def test_a_container_may_hold_itself_or_come_twice():
    ring = holding_itself(3)
    call = prepared_call(lambda: (ring, ring))
    assert [array.tolist() for array in call.fetch(call.run())] == [3, 3]


def test_jax_work_that_the_call_keeps_to_itself_is_waited_for():
    x, state = jax.numpy.ones((256, 256)), {}
    assert prepared_call(lambda: None).wait is None
    call = prepared_call(lambda: state.update(y=x @ x))
    assert any(array is state["y"] for array in call.wait(call.run()))


@pytest.mark.parametrize("wrap", [lambda y: y, lambda y: {"y": [y]}, Box, holding_itself])
def test_jax_is_waited_for_however_its_arrays_are_held(wrap, monkeypatch):
    x = jax.numpy.ones(2)
    call = prepared_call(lambda: wrap(x))
    waited = []
    monkeypatch.setattr(type(x), "block_until_ready", lambda array: waited.append(array))
    call.wait(call.run())
    assert [array is x for array in waited] == [True]


@pytest.mark.parametrize(
    ("output", "allocated", "device", "unproved"),
    [
        (None, 0, "cuda:1", True),
        (torch.ones(1), 512, "cuda:1", True),
        (torch.ones(1), 0, "cpu", False),
        (torch.ones(1, device="meta"), 512, "meta", False),
    ],
)
def test_a_card_is_waited_for_and_placement_claims_only_what_is_shown(
    monkeypatch, output, allocated, device, unproved
):
    waited = []
    monkeypatch.setattr(torch.cuda, "synchronize", waited.append)
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda index: allocated)
    site = CallDevice(backend="torch", slot="cuda:1", native=torch.device("cuda", 1))
    call = prepared_call(lambda: output, site)
    call.wait(call.run())
    assert waited == [1, 1]
    assert (call.inspect().device, call.inspect().placement_unproved) == (device, unproved)
    assert call.profile is not None

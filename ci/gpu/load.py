"""A whole request costs the resident call, plus its bytes at the rate of the link."""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from pairs import by_hand, report

from flopwatt import plugins
from flopwatt.graph.data import output_dtype, source_dtype
from flopwatt.measure.serving import served
from flopwatt.measure.timing import call_once
from flopwatt.plan.cases import expand
from flopwatt.plan.records import Item, Target
from flopwatt.plan.workloads import build
from flopwatt.runner.machine import usable_cores
from flopwatt.runner.setup import evaluate, ready
from flopwatt.schema.result import Param, Status
from flopwatt.schema.run import Selection

# Tens of megabytes a request, so that launches are a small part of what is added.
CASES: dict[str, dict[str, Param]] = {"gemm": dict.fromkeys("mnk", 4096), "yolo": {"batch": 16}}
MODES = {"torch": ({"mode": "eager"}, {"mode": "graph"}), "jax": ({},), "onnxruntime": ({},)}
# Nothing crosses faster than from pinned memory. Eager launches can hide behind an upload.
LEAST, LEAST_EAGER = 0.8, 0.25
# Of pinned copies for PyTorch. The others copy from pageable memory, and allocate their outputs.
MOST_PINNED, MOST_PAGEABLE = 1.25, 3.0
SECONDS = 0.3


def link_s(up: int, down: int, *, pinned: bool) -> float:
    """The time of plain copies of that many bytes."""
    hosts = [torch.zeros(size, dtype=torch.uint8, pin_memory=pinned) for size in (up, down)]
    cards = [host.cuda() for host in hosts]

    def copies() -> None:
        cards[0].copy_(hosts[0], non_blocking=True)
        hosts[1].copy_(cards[1], non_blocking=True)
        torch.cuda.synchronize()

    return by_hand(copies, SECONDS, 5)


def compare(item: Item, reference: bytes) -> bool:
    case, mode = item.case, item.options.get("mode")
    name = " ".join(filter(None, [case.id, item.target.backend, mode]))
    made = ready(item, usable_cores(), reference, serve=True)
    call = next(made.prepare())
    request, whole = served(call, on_cpu=False)
    outcome = made.proof.check(request, request.run())
    if outcome.status != Status.OK or not whole:
        return report(f"{name}: is ok", 0, 1, outcome.reason or "no transfers", least=True)
    _, graph = build(case)
    up = sum(s.tensor.size for s in graph.inputs) * source_dtype(graph, case.precision).itemsize
    down = sum(t.size for t in graph.outputs) * output_dtype(graph, case.precision).itemsize
    resident = by_hand(partial(call_once, call), SECONDS, 5)
    added = by_hand(request.run, SECONDS, 5) - resident
    pinned, pageable = link_s(up, down, pinned=True), link_s(up, down, pinned=False)
    note = f"{resident * 1e3:.2f} + {added * 1e3:.2f} ms for {(up + down) / 1e6:.0f} MB"
    note += f"; by hand {pinned * 1e3:.2f} pinned, {pageable * 1e3:.2f} pageable"
    least = LEAST_EAGER if mode == "eager" else LEAST
    like, most = (pinned, MOST_PINNED) if mode else (pageable, MOST_PAGEABLE)
    return all(
        [
            report(f"{name}: added / pinned copies", added / pinned, least, note, least=True),
            report(f"{name}: added / like copies", added / like, most),
        ]
    )


def targets() -> Iterator[Target]:
    for name in MODES:
        try:
            backend: Any = plugins.registered(plugins.BACKENDS)[name].load()
        except ImportError:
            print(f"{name} is left out: it is not installed")
            continue
        if cards := [device for device in backend.devices() if device.kind == "cuda"]:
            yield Target(backend=name, device=cards[0])
        else:
            print(f"{name} is left out: it sees no card")


def main() -> bool:
    found, met = list(targets()), []
    if not found:
        sys.exit("No backend sees a card.")
    for what, params in CASES.items():
        sweeps = {name: (value,) for name, value in params.items()}
        (case,) = expand(Selection(what=what, params=sweeps, precisions=("fp16",))).cases
        reference = evaluate(case, usable_cores())
        for target in found:
            for options in MODES[target.backend]:
                met.append(compare(Item(case=case, target=target, options=options), reference))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())

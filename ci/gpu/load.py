"""A whole request costs the resident call, plus its bytes at the rate of the link."""

import internals
import torch
from context import context, on_card, sized
from goals import at_least, at_most, attempt, conclude
from loops import DEVICE, counts, synchronize
from pairs import by_hand

# Tens of megabytes a request, so that launches are a small part of what is added.
CASES = sized(
    {"gemm": dict.fromkeys("mnk", 4096), "yolo": {"batch": 16}},
    {"gemm": dict.fromkeys("mnk", 64), "yolo": {"size": 32}},
)
MODES = {"torch": ("eager", "graph")}
# Nothing crosses faster than from pinned memory. Eager launches can hide behind an upload.
LEAST, LEAST_EAGER = 0.8, 0.25
# Of pinned copies for PyTorch. The others copy from pageable memory, and allocate their outputs.
MOST_PINNED, MOST_PAGEABLE = 1.25, 3.0
SECONDS = sized(0.3, 0.0)


def link_s(up: int, down: int, *, pinned: bool) -> float:
    """The time of plain copies of that many bytes."""
    pin = pinned and on_card()
    hosts = [torch.zeros(size, dtype=torch.uint8, pin_memory=pin) for size in (up, down)]
    cards = [host.to(DEVICE) for host in hosts]

    def copies() -> None:
        cards[0].copy_(hosts[0], non_blocking=True)
        hosts[1].copy_(cards[1], non_blocking=True)
        synchronize()

    return by_hand(copies, SECONDS, 5)


def compare(name: str, ready: internals.Ready, mode: str | None) -> None:
    (up, down), wait = ready.link_bytes, ready.call.wait or (lambda _: None)
    resident = by_hand(lambda: wait(ready.call.run()), SECONDS, 5)
    added = by_hand(ready.request.run, SECONDS, 5) - resident
    pinned, pageable = link_s(up, down, pinned=True), link_s(up, down, pinned=False)
    note = f"{resident * 1e3:.2f} + {added * 1e3:.2f} ms for {(up + down) / 1e6:.0f} MB"
    note += f"; by hand {pinned * 1e3:.2f} pinned, {pageable * 1e3:.2f} pageable"
    least = LEAST_EAGER if mode == "eager" else LEAST
    like, most = (pinned, MOST_PINNED) if mode else (pageable, MOST_PAGEABLE)
    at_least(f"{name}: added / pinned copies", added / pinned, least, note)
    at_most(f"{name}: added / like copies", added / like, most)


def main() -> None:
    backend, device = context().backends[0], context().device
    for workload, params in CASES.items():
        for mode in MODES.get(backend, (None,)):
            name = " ".join(filter(None, [workload, backend, mode]))
            options = {"mode": mode} if mode else {}
            with attempt(name):
                ready = internals.prepare(
                    backend, device, workload, params, "fp16", options, serve=True
                )
                if counts(name, ready):
                    compare(name, ready, mode)


if __name__ == "__main__":
    conclude(main)

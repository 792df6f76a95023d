"""A .pt2 file is right on the card, eagerly and as a graph, and as fast as a loop by hand."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import encoder
import torch
from context import on_card, sized
from goals import at_most, attempt, conclude, holds, quotient
from loops import DEVICE, DTYPES, Loop, repeat, synchronize
from pairs import by_hand
from runs import device_s, no_device_time, results_of, run, trouble
from torch.export.passes import move_to_device_pass

SIZE = sized(
    {"layers": 4, "width": 768, "batch": 8, "length": 256},
    {"layers": 1, "width": 64, "batch": 2, "length": 8},
)
PRECISIONS = ("fp32", "bf16")
MODES = ("eager", "graph") if on_card() else ("eager",)
# The two sides are different processes at different times, so this is wider than `make bench`'s.
MOST = 1.1


def loop(file: Path, precision: str, mode: str) -> Loop:
    program = move_to_device_pass(torch.export.load(file), DEVICE)
    # The card's attention gives other strides than those that the views were traced with.
    for node in program.graph.find_nodes(op="call_function", target=torch.ops.aten.view.default):
        node.target = torch.ops.aten.reshape.default
    (ids,), _ = program.example_inputs
    call = partial(program.module().to(DTYPES[precision]), ids.to(DEVICE))
    if mode == "eager":
        return call
    repeat(call, 3)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    # The graph does not keep the weights alive.
    graph.call = call
    return graph.replay


@torch.no_grad()
def latency_by_hand(file: Path, precision: str, mode: str) -> float:
    call = loop(file, precision, mode)
    return by_hand(lambda: (call(), synchronize()), sized(0.5, 0), 5)


def main() -> None:
    torch.backends.cudnn.allow_tf32 = False
    modes = " ".join(f"--option torch.mode={mode}" for mode in MODES)
    options = f"--precision {','.join(PRECISIONS)} {modes} --rounds 1 --no-energy"
    with TemporaryDirectory() as folder:
        file = encoder.save(Path(folder), **SIZE)
        results = results_of(run("exported", file, options))
        found = {(r.precision, r.options.get("mode", "eager")): r for r in results}
        for precision, mode in ((precision, mode) for precision in PRECISIONS for mode in MODES):
            name, ours = f"{file.name} {precision} {mode}", found.get((precision, mode))
            native = not trouble(ours) and not ours.emulated
            holds(f"{name}: is ok", native, trouble(ours) or f"error {ours.relative_error:.1e}")
            holds(f"{name}: has device time", device_s(ours) > 0, no_device_time(ours))
            with attempt(f"{name} by hand"):
                hand_s = latency_by_hand(file, precision, mode)
                ours_s = None if trouble(ours) else ours.latency_s.median
                note = trouble(ours) or f"by hand {hand_s * 1e3:.2f} ms"
                at_most(f"{name} / hand-written loop", quotient(ours_s, hand_s), MOST, note)


if __name__ == "__main__":
    conclude(main)

"""The collectives and a data-parallel step on NCCL: as a single rank, and on all the cards."""

import subprocess
import sys
from pathlib import Path

import internals
from context import context, on_card, sized
from goals import at_least, attempt, conclude, holds
from runs import flags, no_energy, results_of, run, title, trouble, users_variables

from flopwatt import Result
from flopwatt.forms.collective.operations import OPERATIONS
from flopwatt.schema.result import NO_LINK

SUITE = Path(__file__).with_suffix(".toml")
BLOCK = {"tokens": 64, "width": 256, "heads": 4, "kv_heads": 2, "mlp": 512, "step": "train"}
# Twice any card's memory. More would mean that the timer did not wait for the card.
MOST_BYTES_PER_S = 16e12
# With one rank these work in place, and so move nothing.
IN_PLACE = ("all_reduce", "broadcast")


def count_cards() -> int:
    """In another process, since this one sees a single card."""
    code = "from flopwatt.backends.cards import cuda_cards; print(len(cuda_cards()))"
    command, variables = [sys.executable, "-c", code], users_variables(every_card=True)
    return int(subprocess.check_output(command, env=variables))


def judge(result: Result) -> None:
    name = f"{title(result)} on {result.device}"
    holds(f"{name}: is ok", result.ok, trouble(result))
    if not result.ok:
        return
    ran, alone = result.ran, len(result.ranks) == 1
    named = ran.library.startswith("NCCL 2." if on_card() else "gloo")
    linked = ran.link is not None and (ran.link == NO_LINK) == alone
    holds(f"{name}: names its library and link", named and linked, f"{ran.library}, {ran.link}")
    holds(f"{name}: has energy", not no_energy(result), no_energy(result))
    if result.workload in OPERATIONS and not (alone and result.workload in IN_PLACE):
        rate = result.work.bytes / result.latency_s.median
        holds(f"{name}: was waited for", rate < MOST_BYTES_PER_S, f"{rate / 1e9:.3g} GB/s")


def collectives(name: str, ranks: int) -> None:
    options = f"--rounds 1 -p ranks={ranks} {sized('', '-p bytes=1KiB')}"
    results = results_of(run(name, SUITE, options, every_card=ranks > 1))
    at_least(f"{name}: collectives run", len({r.workload for r in results}), len(OPERATIONS))
    for result in results:
        judge(result)


def single_rank_step(mode: str) -> None:
    """No run does this: there, one rank is the plain step."""
    options = {"mode": mode}
    ready = internals.prepare(
        "torch", context().device, "transformer", BLOCK, "bf16", options, as_rank=True
    )
    library = ready.call.inspect().library
    note = ready.fault or library
    holds(f"data-parallel step, {mode}, one rank: is ok", bool(library) and not ready.fault, note)


def main() -> None:
    collectives("nccl-one", 1)
    if (ranks := count_cards() if on_card() else 2) > 1:
        collectives("nccl-all", ranks)
        options = f"--rounds 1 --precision bf16 {flags(BLOCK)} -p ranks={ranks}"
        results = results_of(run("nccl-training", "transformer", options, every_card=True))
        at_least("nccl-training: results", len(results), 1)
        for result in results:
            judge(result)
    else:
        print("There is one card, so no link is measured.")
    # DDP reads its own layout back from the card, which a rehearsal's driver answers with zeros.
    for mode in sized(("eager", "compile"), () if on_card() else ("eager",)):
        with attempt(f"data-parallel step, {mode}"):
            single_rank_step(mode)


if __name__ == "__main__":
    conclude(main)

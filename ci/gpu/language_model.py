"""An 8B model decodes at most of the card's measured bandwidth, and has joules a token."""

from pathlib import Path
from tempfile import TemporaryDirectory

import tiny_decoder
from context import context, on_card, sized
from goals import at_least, conclude, figure, holds, quotient
from runs import energy_note, joules, results_of, run, trouble

from flopwatt import Result

LEAST_SHARE = 0.6
ELEMENTS = sized(2**28, 2**12)
# A trial leaves out the compiler, which the rehearsal tries in a step of its own.
MODES = sized(("graph", "compile"), ("graph",)) if on_card() else ("eager",)


def bytes_per_s(result: Result | None) -> float:
    return figure(None if trouble(result) else result.throughput.bytes_per_s)


def main() -> None:
    copied = run("language_model-copy", "copy", f"-p n={ELEMENTS} --rounds 1 --no-energy")
    bandwidth, shares = bytes_per_s(next(iter(results_of(copied)), None)), []
    with TemporaryDirectory() as folder:
        tiny = context().trial and tiny_decoder.save(Path(folder), "llama")
        what, model = (tiny, "") if tiny else ("causal_lm", "-p model=llama-3-8b")
        for mode in MODES:
            options = f"--option torch.mode={mode} {model} -p phase=decode -p depth=128 -p batch=1"
            made = run(f"language_model-{mode}", what, f"{options} --precision bf16 --rounds 1")
            ours = next((r for r in results_of(made) if r.work.unit == "tokens"), None)
            note = trouble(ours)
            if not note:
                shares.append(quotient(bytes_per_s(ours), bandwidth))
                note = f"{ours.throughput.items_per_s:.1f} tokens/s, {shares[-1]:.0%} of bandwidth"
            holds(f"8B decode, {mode}: is ok", not trouble(ours) and not ours.emulated, note)
            holds(f"8B decode, {mode}: has joules a token", joules(ours) > 0, energy_note(ours))
    note = f"copy reaches {bandwidth / 1e9:,.0f} GB/s"
    at_least("8B decode, best share of bandwidth", max(shares, default=None), LEAST_SHARE, note)


if __name__ == "__main__":
    conclude(main)

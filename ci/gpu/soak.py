"""A short soak of the default case, beside a plain loop and NVML's counter read by hand."""

import nvml_by_hand
from context import sized
from goals import at_least, at_most, conclude, figure, gap, holds, quotient
from loops import gemm_loop
from runs import energy_note, flags, joules, results_of, run, trouble

from flopwatt import Result

OPTIONS = sized("--duration 30s", f"--duration 3s {flags(dict.fromkeys('mnk', 64))}")


def judge(result: Result) -> None:
    soak, why = result.soak, trouble(result)
    busy = quotient(sum(soak.trace.busy_s), soak.duration_s) if soak else None
    at_least("soak, share of the time under load", busy, 0.97, why)
    at_least("soak, checks of the outputs", soak and soak.checks, 3, why)
    hand = nvml_by_hand.measure(gemm_loop(int(result.params["m"]), result.precision))
    settled, note = None, why
    if soak and (fade := soak.fade):
        settled = fade.settled_calls_per_s
        note = f"{figure(settled):.1f} calls/s; burst {figure(fade.burst_calls_per_s):.1f}, "
        note += f"from {fade.drop_began_s} s, {fade.cause or fade.reason}"
    note += f"; by hand {hand.calls_per_s:.1f}"
    at_most("soak, settled rate: gap to a loop", gap(settled, hand.calls_per_s), 0.03, note)
    apart, note = gap(joules(result), hand.joules_per_call), f"{energy_note(result)}; {hand.note}"
    at_most("soak, joules a call: gap to the counter", apart, 0.03, note)


def main() -> None:
    results = results_of(run("soak", "soak", OPTIONS, command="soak"))
    holds("soak, loads one device", len(results) == 1, " ".join(r.case for r in results))
    for result in results[:1]:
        judge(result)


if __name__ == "__main__":
    conclude(main)

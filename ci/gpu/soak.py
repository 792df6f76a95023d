"""A short soak of the default case, beside a plain loop and NVML's counter read by hand."""

import sys

from energy import by_hand
from pairs import report
from runs import run

DURATION = "30s"


def main() -> bool:
    made = run("soak", "soak", f"--duration {DURATION} --backend torch", command="soak")
    (result,) = made.results
    soak, energy = result.soak, result.energy
    fade = soak.fade if soak else None
    if not (soak and fade and fade.settled_calls_per_s and energy and energy.joules_per_call):
        sys.exit(f"No figures: {result.reason or fade or energy}")
    if result.case != "gemm(m=8192,n=8192,k=8192)/bf16" or result.device_uuid is None:
        sys.exit(f"The loop by hand is for a larger card: this one was given {result.case}.")
    joules, watts = by_hand(result.device_uuid)
    rate = watts / joules
    rates = f"{fade.settled_calls_per_s:.1f} calls/s, by hand {rate:.1f}; burst "
    rates += f"{fade.burst_calls_per_s}, from {fade.drop_began_s} s, {fade.cause or fade.reason}"
    energies = f"{energy.joules_per_call:.4f} J at {energy.watts} W, by hand {joules:.4f} J"
    rate_gap, joules_gap = fade.settled_calls_per_s / rate - 1, energy.joules_per_call / joules - 1
    busy = sum(soak.trace.busy_s) / soak.duration_s
    return all(
        [
            report("soak, settled rate: gap to a loop", abs(rate_gap), 0.03, rates),
            report("soak, joules a call: gap to the counter", abs(joules_gap), 0.03, energies),
            report("soak, share of the time under load", busy, 0.97, least=True),
            report("soak, checks of the outputs", soak.checks, 3, least=True),
        ]
    )


if __name__ == "__main__":
    sys.exit(not main())

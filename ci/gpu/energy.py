"""A run's joules a call beside 20 s of NVML's counter read by hand, and what polling costs."""

from concurrent.futures import ThreadPoolExecutor

import internals
import nvml_by_hand
from context import context, sized
from goals import at_most, attempt, conclude, gap
from loops import gemm_loop
from polling_cost import MOST_SHARE
from runs import energy_note, flags, joules, no_energy, results_of, run

SIZE, ROUNDS, SHARE_S = sized((8192, 2, 8), (64, 1, 0.2))


def main() -> None:
    shape = flags(dict.fromkeys("mnk", SIZE))
    made = run("energy", "gemm", f"{shape} --precision bf16 --rounds {ROUNDS}")
    result, call = next(iter(results_of(made)), None), gemm_loop(SIZE)
    sources = [source for source in made.sources if source.scope != "package"] if made else []
    with ThreadPoolExecutor() as pool:
        # Beside the load, since GPU time is dear.
        share = sources and pool.submit(internals.poller_share, sources, context().meter, SHARE_S)
        with attempt("the counter by hand"):
            hand = nvml_by_hand.measure(call)
            apart = gap(joules(result), hand.joules_per_call)
            note = f"{energy_note(result)}; {hand.note}"
            at_most(f"gemm {SIZE}, joules a call: gap to the counter", apart, 0.02, note)
    with attempt("the poller"):
        taken, note = (share.result(), "") if share else (None, no_energy(result))
        at_most("poller with NVML, share of a core", taken, MOST_SHARE, note)
    nvml_by_hand.record(call, f"gemm_bf16_{SIZE}")


if __name__ == "__main__":
    conclude(main)

"""flopwatt's own speed goals: `make bench`, or `make bench ARGS="torch jax"` for some of them.

The words after `llm`, `llamacpp`, `gguf-kl` or `tune` are its own, as in
`make bench ARGS="llm openvino int4 decode"`.
"""

import os
import subprocess
import sys
from pathlib import Path

from flopwatt.core.runner.machine import usable_cores
from flopwatt.core.workers.worker import environment

BACKENDS = ("numpy", "torch", "onnxruntime", "openvino", "jax")
BENCHMARKS = {
    "commands": ["commands.py"],
    "refusals": ["refusals.py"],
    "live_gate": ["live_gate.py"],
    "live_ranking": ["live_ranking.py"],
    **{name: ["overhead.py", name] for name in BACKENDS},
    # A script named copy.py would hide the standard library's module from all the others.
    "copy": ["bandwidth.py"],
    "collectives": ["collectives.py"],
    "low-bit": ["low_bit.py"],
    "models": ["model.py"],
    "litert": ["litert.py"],
    "llm": ["llm.py"],
    "llamacpp": ["llamacpp.py"],
    "gguf-kl": ["gguf_kl.py"],
    "turns": ["turns.py"],
    "energy": ["energy.py"],
    "load-overhead": ["load_overhead.py"],
    "load-model": ["load_model.py"],
    "tune": ["tune.py"],
    "diff": ["diff.py"],
    "report": ["report.py"],
    "outliers": ["outliers.py"],
    "store": ["store.py"],
    "many-runs": ["many_runs.py"],
    "error-rates": ["error_rates.py"],
    "outlier-rates": ["outlier_rates.py"],
    "step-rates": ["step_rates.py"],
    "tune-rates": ["tune_rates.py"],
    "ranking-rates": ["ranking_rates.py"],
    "release-runtimes": ["release.py", "runtimes"],
    "release-commands": ["release.py", "commands"],
}


# Too long for every run.
ON_REQUEST = (
    "gguf-kl",
    "live_gate",
    "live_ranking",
    "llamacpp",
    "llm",
    "load-model",
    "low-bit",
    "many-runs",
    "models",
    "outlier-rates",
    "ranking-rates",
    "release-runtimes",
    "release-commands",
    "tune-rates",
    "tune",
)
WITH_WORDS = ("llm", "llamacpp", "gguf-kl", "tune")


def main(names: list[str]) -> int | str:
    last = next((at + 1 for at, name in enumerate(names) if name in WITH_WORDS), len(names))
    names, words = names[:last], names[last:]
    if not set(names) <= set(BENCHMARKS):
        return f"Choose from: {' '.join(BENCHMARKS)}"
    # Both sides of every comparison run as a worker does.
    variables = {**os.environ, **environment(usable_cores())}
    missed = False
    for name in names or [name for name in BENCHMARKS if name not in ON_REQUEST]:
        script, *arguments = BENCHMARKS[name]
        arguments += words if name in WITH_WORDS else []
        command = [sys.executable, str(Path(__file__).with_name(script)), *arguments]
        missed |= subprocess.run(command, env=variables, check=False).returncode != 0
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

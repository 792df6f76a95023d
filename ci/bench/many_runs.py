"""The memory and time of the commands that read 1,000 runs of 80 results, as a folder and a store.

`many_runs.py FOLDER` only writes the runs, and leaves them there.
"""

import os
import subprocess
import sys
import time
from datetime import timedelta
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import NamedTuple

from pairs import in_turns, report, report_no_slower
from release import RELEASE, ROOT, Side, install_release

from flopwatt.analysis.stats import median_with_bounds

MACHINES, NIGHTS, RESULTS = 4, 250, 80
# Distinct measurements of each case. The nights take them in turn, so no two in a row are equal.
VARIANTS = 23
PAIRS = 3
MOST_MB = 300
DIFF_S = 2
# `{}` is the folder or the store.
COMMANDS = {
    "diff": "diff {} new.json",
    "diff --history": "diff {} --history",
    "compare": "compare {}",
    "export": "export {} -o out.csv --overwrite",
    "report": "report {} -o out.html",
}


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def write_runs(top: Path) -> None:
    """Nightly runs in `folder`, the same files in `store`, and the next night's as `new.json`."""
    # Imported here, since a child's peak memory starts at its parent's.
    import numpy as np
    from msgspec.structs import replace

    from flopwatt import read_run
    from flopwatt.analysis.summary import summarize
    from flopwatt.analysis.trace import POINTS
    from flopwatt.schema.files import encode_run
    from flopwatt.schema.power import Energy, Source, Trace
    from flopwatt.schema.result import Memory, Result, Round
    from flopwatt.store.keys import key_of

    rng = np.random.default_rng(0)
    reference = read_run(ROOT / "results/reference/standard-epyc-2c.json")
    sensor = {"sensor": "rapl", "scope": "package"}
    source = Source(name="rapl", covers="1 CPU package", counter=True, period_s=0.001, **sensor)

    def metered(old: Round, median: float) -> Round:
        watts = rng.normal(90, 2)
        figures = {"joules_per_call": watts * median, "watts": watts, "idle_watts": watts / 3}
        samples = np.array(old.samples_s) * median / old.median_s
        return replace(
            old,
            median_s=median,
            calls_per_s=1 / median,
            prepare_s=old.prepare_s * rng.lognormal(0, 0.1),
            first_call_s=old.first_call_s * rng.lognormal(0, 0.1),
            memory=Memory(host_bytes=4096 * int(rng.normal(15_000, 100))),
            energy=Energy(source="rapl", method="counter slope", **figures, **sensor),
            trace=Trace(
                time_s=tuple(np.linspace(-1, 3, POINTS).round(2).tolist()),
                watts=tuple(rng.normal(watts, 2, POINTS).round(1).tolist()),
            ),
            samples_s=tuple(samples.round(9).tolist()),
        )

    def again(old: Result) -> Result:
        if not old.ok:
            return old
        level = old.latency_s.median * rng.lognormal(0, 0.01)
        rounds = tuple(metered(each, level * rng.lognormal(0, 0.01)) for each in old.rounds)
        return summarize(replace(old, rounds=rounds))

    variants = [tuple(map(again, reference.results[:RESULTS])) for _ in range(VARIANTS)]
    (top / "folder").mkdir(parents=True)
    for number in range(MACHINES * NIGHTS + 1):
        night, machine = divmod(number, MACHINES)
        started = reference.started + timedelta(days=night - NIGHTS, minutes=machine)
        hardware = f"{reference.machine.hardware}-{machine}"
        run = replace(
            reference,
            id=f"{started:%Y%m%dT%H%M%SZ}-{number:08x}",
            started=started,
            finished=started + timedelta(minutes=7),
            git=replace(reference.git, commit=f"{night:04x}" * 10),
            machine=replace(reference.machine, host=f"node{machine}", hardware=hardware),
            sources=(source,),
            results=variants[number % VARIANTS],
        )
        file = top / (f"folder/{run.id}.json" if night < NIGHTS else "new.json")
        file.write_bytes(encode_run(run))
        if night < NIGHTS:
            published = top / "store" / key_of(run)
            published.parent.mkdir(parents=True, exist_ok=True)
            published.hardlink_to(file)


def cost(side: Side, command: str, top: Path) -> Cost:
    arguments = [sys.executable, "-m", "flopwatt", *command.split()]
    with TemporaryFile() as said:
        start = time.perf_counter()
        child = subprocess.Popen(
            arguments, cwd=top, env=os.environ | side, stdout=subprocess.DEVNULL, stderr=said
        )
        _, child.returncode, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        if child.returncode:
            said.seek(0)
            sys.exit(f"`flopwatt {command}` failed: {said.read().decode()[-500:]}")
    # Linux counts kilobytes, and macOS bytes.
    return Cost(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)


def goals(name: str, place: str, top: Path, release: Side) -> list[bool]:
    command, what = COMMANDS[name].format(place), f"{name} of a {place}"
    ours = partial(cost, {}, command, top)
    if "--history" in command:
        # The release's nearest command that reads every run.
        command = COMMANDS["compare"].format(place)
    pairs = list(in_turns(ours, partial(cost, release, command, top), PAIRS))
    seconds, low, high = median_with_bounds([new.seconds for new, _ in pairs])
    peak, before = (max(each.megabytes for each in side) for side in zip(*pairs, strict=True))
    met = [
        report(f"{what}, MB", peak, MOST_MB, f"{seconds:.1f} s; {RELEASE}: {before:.0f} MB"),
        report_no_slower(f"{what} / {RELEASE}", [new.seconds / old.seconds for new, old in pairs]),
    ]
    if name == "diff":
        interval = f"{low:.2f} to {high:.2f}, {PAIRS} runs"
        met.append(report(f"{what}, seconds", seconds, DIFF_S, interval))
    return met


def main() -> bool:
    with TemporaryDirectory() as scratch:
        top = Path(scratch)
        subprocess.run([sys.executable, __file__, top], check=True)
        release = install_release(top)
        met = [goals(n, place, top, release) for n in COMMANDS for place in ("folder", "store")]
    return all(map(all, met))


if __name__ == "__main__":
    sys.exit(write_runs(Path(sys.argv[1])) if sys.argv[1:] else not main())

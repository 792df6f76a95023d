"""`flopwatt tune` beside a full grid and benchmark_app: `tune.py [MODEL] [-p NAME=N]`.

MODEL is an ONNX file, a .pt2 file, or a Hugging Face encoder as a folder or an `hf:` name.
"""

import argparse
import math
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from commands import FLOPWATT
from model import DEFAULT_MODEL, input_flags
from overhead import benchmark_app_output
from pairs import Ratio, ratio, report, report_ratio

from flopwatt import read_run
from flopwatt.analysis.stats import median_with_bounds
from flopwatt.backends.quiet import silence_telemetry
from flopwatt.commands.options import RecordingOptions, SelectionOptions
from flopwatt.core.plan.records import Case
from flopwatt.core.plan.workloads import load_form
from flopwatt.core.runner.runner import Runner
from flopwatt.features.tune.machine.trials import MachineTrials
from flopwatt.features.tune.planning import plan_tune
from flopwatt.features.tune.question import Question
from flopwatt.features.tune.search.goal import Goal
from flopwatt.schema.tune import Objective, Setting

# With three ways to use two cores, these make a grid that can be measured several times over.
BACKENDS, BATCHES = "onnxruntime,openvino", "batch=1,2,4,8"
LEAST_SHARE_OF_BEST, MOST_OF_BUDGET = 0.95, 1.1
APP_SECONDS = 2


def rates(trials: MachineTrials, settings: Sequence[Setting], fresh: bool) -> dict[Setting, float]:
    taken = trials.take(settings, fresh=fresh, until_s=trials.now() + 600)
    if failed := [setting for setting in settings if taken.get(setting) is None]:
        sys.exit(f"No figures for {failed[0]}")
    return {setting: figures.items_per_s for setting, figures in taken.items()}


def repeats(seconds: float) -> Iterator[int]:
    """At least two, and then for as long as another should end in time."""
    began, count = time.monotonic(), 0
    while count < 2 or (time.monotonic() - began) * (count + 1) / count < seconds:
        yield count
        count += 1


def best_of_grid(trials: MachineTrials, settings: Sequence[Setting], seconds: float) -> Setting:
    """Every setting in every round, in a new order each time. Nothing is dropped."""
    rounds = [
        rates(trials, random.Random(count).sample(settings, len(settings)), fresh=False)
        for count in repeats(seconds)
    ]
    medians = {s: statistics.median(each[s] for each in rounds) for s in settings}
    print(f"The grid: {len(settings)} settings, {len(rounds)} rounds. Items a second:")
    for setting in sorted(settings, key=medians.__getitem__, reverse=True):
        print(f"  {medians[setting]:9.4g}  {label(setting)}", flush=True)
    return max(settings, key=medians.__getitem__)


def label(setting: Setting) -> str:
    sizes = {"batch": setting.batch, "threads": setting.threads, "instances": setting.instances}
    return " ".join([setting.backend, *(f"{k}={v}" for k, v in (sizes | setting.options).items())])


def app_flags(model: str, case: Case, folder: Path) -> list[str]:
    """The model and inputs of that case, with the streams and threads left to the app's hint."""
    inputs, file = load_form(case.form).timed_inputs(case), model
    if case.form != "onnx":
        import hand_torch

        file = str(folder / "model.onnx")
        hand_torch.model(model, inputs, 1, export_to=file)
    return [file, "-hint", "throughput", "-t", str(APP_SECONDS), *input_flags(inputs, folder)]


def app_rate(flags: Sequence[str], batch: int) -> float:
    """From its count of calls, since its own FPS guesses the batch from the inputs' layouts."""
    printed = benchmark_app_output(*flags)
    calls = int(re.findall(r"Count:\s+(\d+)", printed)[-1])
    return calls * batch / float(re.findall(r"Duration:\s+([\d.]+) ms", printed)[-1]) * 1e3


def show(name: str, found: Ratio, note: str = "") -> None:
    print(f"{'':<6} {name:<52} {found.median:>9.4g}  {'':<9} {found.note}{note}", flush=True)


def goals(asked: argparse.Namespace, folder: Path) -> Iterator[bool]:
    params, backends = asked.p or [BATCHES], asked.backend
    flags = ["--backend", backends, "--device", "cpu", "--no-energy", *(f"-p{p}" for p in params)]
    flags += ["--budget", str(asked.budget), "-o", str(folder / "tune.json")]
    began = time.monotonic()
    subprocess.run([*FLOPWATT, "tune", asked.model, *flags], check=True)
    took_s = time.monotonic() - began
    run = read_run(folder / "tune.json")
    choice, defaults, gain = run.best, run.tuning.defaults, run.tuning.gain

    select = SelectionOptions(param=params, backend=[backends], device=["cpu"])
    record = RecordingOptions(no_energy=True, output=str(folder / "grid.json"))
    question = Question(objective=Objective.THROUGHPUT, budget_s=asked.budget)
    plan = plan_tune(record.request(select.selection(asked.model), None, None), question)
    with Runner(plan.base, tuple) as runner:
        trials = MachineTrials(plan.base, runner, plan.items, Goal(question.objective, None), {})
        with closing(trials):
            best = best_of_grid(trials, plan.space.settings, asked.grid)
            trials.close()
            rivals = list(dict.fromkeys([choice, best, defaults]))
            rounds = [rates(trials, rivals, fresh=True) for _ in repeats(asked.turns)]

            def against(rival: Setting) -> Ratio:
                ratios = [each[choice] / each[rival] for each in rounds]
                return Ratio(*median_with_bounds(ratios), len(rounds))

            print(f"The choice: {label(choice)}\nThe grid's best: {label(best)}")
            yield report("tune, time / budget", took_s / asked.budget, MOST_OF_BUDGET)
            same = "; they are one setting" if choice == best else ""
            name = "tune, its choice / the grid's best"
            yield report_ratio(name, against(best), LEAST_SHARE_OF_BEST, same, least=True)
            said = gain and f"{gain.ratio:.3f}, {gain.low or 0:.3f} to {gain.high or math.inf:.3f}"
            note = f"; tune said: {said or run.tuning.gain_reason}"
            show("tune, its choice / the defaults", against(defaults), note)

            # Between its trials, the choice's workers are frozen.
            app = app_flags(asked.model, plan.items[choice].case, folder)
            theirs = partial(app_rate, app, choice.batch)

            def ours() -> float:
                taken = (rates(trials, [choice], fresh=False) for _ in repeats(APP_SECONDS))
                return statistics.fmean(each[choice] for each in taken)

            name = "tune, its choice / benchmark_app -hint throughput"
            show(name, ratio(ours, theirs, asked.pairs), f"; both at batch {choice.batch}")


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    parser.add_argument("-p", action="append", help=f"default: {BATCHES}")
    parser.add_argument("--backend", default=BACKENDS)
    parser.add_argument("--budget", type=float, default=120, help="seconds for tune")
    parser.add_argument("--grid", type=float, default=150, help="seconds for the grid")
    parser.add_argument("--turns", type=float, default=60, help="seconds for the choice's rivals")
    parser.add_argument("--pairs", type=int, default=5, help="with benchmark_app")
    asked = parser.parse_args()
    silence_telemetry()
    with tempfile.TemporaryDirectory() as folder:
        return all(list(goals(asked, Path(folder))))


if __name__ == "__main__":
    sys.exit(not main())

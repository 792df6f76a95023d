"""A job: sbatch's options, and the script."""

import math
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from flopwatt.commands.fleet_folder import (
    FleetLedger,
    FleetWork,
    JobSettings,
    log_file,
    nodes_of,
    run_file,
    soak_file,
)
from flopwatt.core.plan.sources import find_suite
from flopwatt.features.fleet.slurm import SlurmNode
from flopwatt.schema.errors import UserError
from flopwatt.schema.quantities import parse_duration
from flopwatt.schema.run import NODE_TAG

# Carries the meter's command to the job, which keeps a password out of the script.
METER_VARIABLE = "FLOPWATT_FLEET_METER"
# Left to a site's defaults, each task could be bound to one core, and a task that cannot start
# would leave the others waiting for it.
_STEP = ("--cpu-bind=none", "--kill-on-bad-exit=1")
_SLURM_TIME = re.compile(r"(?:([0-9]{1,4})-)?([0-9]{1,7}(?::[0-9]{1,7}){0,2})")


def time_limit_s(text: str) -> float:
    """From `90m` or from Slurm's notation, in which a bare number is minutes."""
    if not (match := _SLURM_TIME.fullmatch(text.strip())):
        return parse_duration(text, "--time", "90m, 2h or 1:30:00")
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    seconds = int(match[1] or 0) * 86400 + sum(p * u for p, u in zip(parts, units, strict=False))
    # Zero is Slurm's way to ask for no limit.
    return seconds or math.inf


def gpus_per_node(placement: JobSettings, host: SlurmNode) -> int:
    return host.gpus if placement.gpus is None else placement.gpus


def tasks_per_node(placement: JobSettings, host: SlurmNode) -> int:
    """How many of a pair's ranks are on each of its nodes."""
    return max(1, gpus_per_node(placement, host))


def sbatch_options(ledger: FleetLedger, folder: Path, name: str, host: SlurmNode) -> list[str]:
    """sbatch's arguments. #SBATCH lines are avoided, since they have their own quoting rules.

    `host` is any of the job's nodes.
    """
    placement = ledger.placement
    options = [
        f"--job-name={ledger.job_name}",
        f"--nodelist={name}",
        *_size(ledger, name, host),
        *("--exclusive", "--mem=0", "--no-requeue", "--export=ALL"),
        # In a log's path, Slurm reads `%` as the start of a pattern.
        f"--output={str(log_file(folder, name)).replace('%', '%%')}",
        "--open-mode=append",
    ]
    if host.partition:
        options.append(f"--partition={host.partition}")
    if gpus := gpus_per_node(placement, host):
        options.append(f"--gres=gpu:{gpus}")
    if placement.account is not None:
        options.append(f"--account={placement.account}")
    if placement.time is not None:
        seconds = time_limit_s(placement.time)
        options.append(f"--time={0 if seconds == math.inf else math.ceil(seconds / 60)}")
    return [_one_line(option) for option in options]


def _size(ledger: FleetLedger, name: str, host: SlurmNode) -> list[str]:
    """All are given, since the variables of the user's own allocation would fill in the rest."""
    if (nodes := len(nodes_of(name))) == 1:
        return ["--nodes=1"]
    tasks = tasks_per_node(ledger.placement, host)
    return [f"--nodes={nodes}", f"--ntasks={nodes * tasks}", f"--ntasks-per-node={tasks}"]


def job_script(
    ledger: FleetLedger, folder: Path, name: str, host: SlurmNode, files: Sequence[Path]
) -> str:
    """The script that writes `files`: the job's run, its soak, or both."""
    work = ledger.work
    # -P keeps a stray numpy.py in the working folder from being imported.
    program = [ledger.placement.python or sys.executable, "-P", "-m", "flopwatt"]
    if work.pairs:
        program = ["srun", *_size(ledger, name, host), *_STEP, *program]
    # The job records the node that it really ran on, in case Slurm moved it to another.
    from_job = [f'--tag={NODE_TAG}="$SLURMD_NODENAME"']
    if work.metered:
        from_job.append(f'--meter="${METER_VARIABLE}"')

    def line(command: str, path: Path, own: dict[str, object]) -> str:
        words = [*program, command, *_flags(own), *_shared(work), f"--output={path}"]
        return " ".join([*map(_quote, words), *from_job, "--", _quote(work.selection.what)])

    commands = []
    if (path := run_file(folder, name)) in files:
        commands.append(line("run", path, {"rounds": work.rounds or _exact_rounds(work)}))
    if (path := soak_file(folder, name)) in files:
        if commands:
            commands += ["status=$?  # 1 is a failed case", '[ "$status" -le 1 ] || exit "$status"']
        drop = None if work.max_drop is None else f"{100 * work.max_drop:.12g}%"
        commands.append(line("soak", path, {"duration": f"{work.soak_s:.12g}s", "max-drop": drop}))
    *first, last = commands
    lines = ["#!/bin/sh", f"cd {_quote(work.directory)} || exit 2", *first, f"exec {last}"]
    return "".join(f"{text}\n" for text in lines)


def _exact_rounds(work: FleetWork) -> int | None:
    """The rounds of a suite that has a budget. Naming them turns it off, so all nodes do alike."""
    # A suite that cannot be read here is reported by each node.
    with suppress(UserError):
        if (suite := find_suite(work.selection.what)) and suite.budget_s:
            return suite.rounds
    return None


def _shared(work: FleetWork) -> list[str]:
    """The options that `run` and `soak` both take."""
    chosen = work.selection
    sweeps: dict[str, Mapping[str, Sequence[object]]]
    sweeps = {"param": chosen.params, "shape": chosen.shapes, "option": chosen.options}
    lists = {
        "precision": chosen.precisions,
        "backend": chosen.backends,
        "device": chosen.devices,
        "cache": chosen.caches,
        "variant": chosen.variants,
        "value": [f"{name}={text}" for name, text in chosen.values.items()],
        "tag": [f"{key}={value}" for key, value in work.tags.items()],
    }
    return [
        *(f"--{flag}={k}={v}" for flag, by in sweeps.items() for k in by for v in by[k]),
        *(f"--{flag}={value}" for flag, values in lists.items() for value in values),
        *_flags({"inputs": chosen.inputs, "samples": chosen.samples}),
        *_flags({"threads": work.threads, "timeout": work.timeout_s}),
        *([] if chosen.keyword is None else ["-k", chosen.keyword]),
        *(["--slow"] if chosen.slow else []),
        *([] if work.energy else ["--no-energy"]),
    ]


def _flags(values: dict[str, object]) -> list[str]:
    return [f"--{flag}={value}" for flag, value in values.items() if value is not None]


def _quote(text: str) -> str:
    return shlex.quote(_one_line(text))


def _one_line(text: str) -> str:
    """Refuse line breaks: Slurm and site filters read directives even inside quotes."""
    if re.search(r"[\0\n\r\ud800-\udfff]", text):
        raise UserError(
            f"A job cannot be given {text!r}: it has a line break, or is not UTF-8.",
            "Write it as one line of text.",
        )
    return text

"""Slurm's commands: sinfo, sbatch, squeue and scancel. None of them needs accounting."""

import os
import re
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from flopwatt.schema.errors import UserError
from flopwatt.schema.hosts import expand

# A client gives up on a dead controller in about 10 s, but waits far longer for a busy one.
TIMEOUT_S = 60.0
# The user's defaults could hide jobs from squeue, make scancel ask, or make sbatch wait.
_DEFAULTS = ("SBATCH_", "SQUEUE_", "SINFO_", "SCANCEL_")
# What an allocation that `fleet` runs in asked for. A pair's srun would take it as its own request.
_INHERITED = re.compile(
    r"SRUN_|SLURM_(GPU|MEM_|CPU_|(CPUS|NTASKS|TRES)_PER_|DISTRIBUTION|HINT|EXACT)"
)
_KEPT = {f"SBATCH_{name}" for name in ("ACCOUNT", "QOS", "RESERVATION", "TIMELIMIT", "WCKEY")}
# These are not passed on, since a login node's values do not apply to the nodes' cards.
_MASKS = {f"{kind}_VISIBLE_DEVICES" for kind in ("CUDA", "HIP", "ROCR")} | {"ZE_AFFINITY_MASK"}
_TEMPORARY = re.compile(
    r"unable to contact|timed out|zero bytes|connection|communication|temporarily|standby"
    r"|MaxSubmitJob|GrpSubmitJob",
    re.IGNORECASE,
)
# Held jobs count as queued. A job is held if, for example, its reservation ends before it starts.
_QUEUED = {"PENDING", "RESV_DEL_HOLD", "REQUEUE_HOLD", "REQUEUE_FED", "REQUEUED"}
_ENDED = {
    *("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED"),
    *("BOOT_FAIL", "DEADLINE", "SPECIAL_EXIT", "REVOKED"),
}

# Takes a command, its input and extra variables. Returns the exit status, stdout and stderr.
Execute = Callable[[Sequence[str], str, Mapping[str, str]], tuple[int, str, str]]


class SlurmError(Exception):
    """Slurm refused the request."""


class NoAnswerError(SlurmError):
    """A temporary failure. Slurm may answer later, and may even have done what was asked."""


@dataclass(frozen=True)
class SlurmNode:
    name: str
    partition: str
    # Without the marks that follow it, such as `*` for a node that does not respond.
    state: str = "idle"
    reason: str = ""
    gres: str = ""
    cpus: str = ""
    in_default: bool = False
    partition_up: bool = True

    @property
    def gpus(self) -> int:
        return count_gpus(self.gres)

    @property
    def make_up(self) -> str:
        """In words. Only nodes with the same can be paired, or their pairs would not compare."""
        gpus = " ".join(sorted(":".join(kind) for kind in _gpu_kinds(self.gres)))
        return f"partition {self.partition}, {gpus or 'no GPU'}, CPUs: {self.cpus}"

    @property
    def drained(self) -> bool:
        return self.state.startswith("drain")

    @property
    def down(self) -> bool:
        return self.state.startswith(("down", "fail", "inval", "future", "error"))


@dataclass(frozen=True)
class SlurmJob:
    id: int
    # Those that it asked for.
    nodes: frozenset[str]
    state: str
    # As from wait(2): the exit status times 256, or the signal.
    wait_status: int = 0
    reason: str = ""

    @property
    def queued(self) -> bool:
        return self.state in _QUEUED

    @property
    def ended(self) -> bool:
        return self.state in _ENDED

    @property
    def ending(self) -> bool:
        return self.state == "COMPLETING"


def execute(command: Sequence[str], text: str, more: Mapping[str, str]) -> tuple[int, str, str]:
    variables = {
        name: value
        for name, value in os.environ.items()
        if name in _KEPT
        or not (name.startswith(_DEFAULTS) or name in _MASKS or _INHERITED.match(name))
    }
    try:
        done = subprocess.run(
            command,
            input=text.encode(),
            capture_output=True,
            env={**variables, **more},
            timeout=TIMEOUT_S,
            # Shielded from Ctrl-C, since an interrupted sbatch leaves a job with an unknown id.
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        return 1, "", f"{command[0]} timed out after {TIMEOUT_S:g} s"
    except OSError as error:
        return 127, "", f"cannot run {command[0]}: {error.strerror}"
    out, err = (data.decode(errors="replace") for data in (done.stdout, done.stderr))
    return done.returncode, out, err


class Slurm:
    def __init__(self, execute: Execute = execute) -> None:
        self._execute = execute

    def hosts(self) -> list[SlurmNode]:
        """Every node, once for each partition that it is in."""
        fields = "--format=%N|%c|%P|%a|%T|%G|%E"
        text = self._ask(["sinfo", "--noheader", "--Node", "--all", fields])
        return [
            SlurmNode(
                name=name,
                partition=partition.removesuffix("*"),
                state=re.sub(r"[^a-z_]+$", "", state.lower()),
                reason="" if reason == "none" else reason,
                gres=gres,
                cpus=cpus,
                in_default=partition.endswith("*"),
                partition_up=available == "up",
            )
            for name, cpus, partition, available, state, gres, reason in _rows(text, 7)
        ]

    def jobs(self, name: str) -> list[SlurmJob]:
        """All our jobs of that name, in one query. Those that ended minutes ago are left out."""
        fields = "--Format=JobID:|,ReqNodes:|,State:|,exit_code:|,Reason:"
        text = self._ask(["squeue", "--noheader", "--all", "--states=all", *_ours(name), fields])
        return [
            SlurmJob(int(number), _named(nodes), state, int(code) if code.isdecimal() else 0, why)
            for number, nodes, state, code, why in _rows(text, 5)
            if number.isdecimal()
        ]

    def submit(self, options: Sequence[str], script: str, variables: Mapping[str, str]) -> int:
        text = self._ask(["sbatch", "--parsable", *options], script, variables)
        # A site's wrapper may print more, and a federation adds `;CLUSTER`.
        if not (found := re.findall(r"^([0-9]+)(?:;\S+)?\s*$", text, re.MULTILINE)):
            raise NoAnswerError(f"sbatch gave no job id: {text.strip()[:200]!r}")
        return int(found[-1])

    def test_submit(self, options: Sequence[str], script: str) -> None:
        self._ask(["sbatch", "--test-only", *options], script)

    def cancel(self, name: str, ids: Iterable[int], *, only_queued: bool = False) -> None:
        """The name guards against an id that Slurm has since given to another job."""
        # With no id, scancel would take every job that the filters match.
        if numbers := [str(number) for number in sorted(ids)]:
            state = ["--state=PENDING"] if only_queued else []
            self._ask(["scancel", *_ours(name), *state, *numbers])

    def _ask(
        self, command: Sequence[str], text: str = "", variables: Mapping[str, str] | None = None
    ) -> str:
        status, out, err = self._execute(command, text, variables or {})
        if status == 0:
            return out
        lines = (re.sub(r"^\w+: (error|fatal): ", "", line).strip() for line in err.splitlines())
        message = "; ".join(filter(None, lines))[:300] or f"{command[0]} exited with {status}"
        raise (NoAnswerError if _TEMPORARY.search(message) else SlurmError)(message)


def count_gpus(gres: str) -> int:
    """The number of GPUs in a GRES string such as `gpu:a100:4(S:0,1),gpu:t4:2,shard:8`."""
    return sum(int(kind[-1]) if kind[-1].isdecimal() else 1 for kind in _gpu_kinds(gres))


def _gpu_kinds(gres: str) -> list[list[str]]:
    kinds = (item.split(":") for item in re.sub(r"\([^()]*\)", "", gres).split(","))
    return [kind for kind in kinds if kind[0] == "gpu"]


def _named(hosts: str) -> frozenset[str]:
    """Slurm gives `n1,n2` back as `n[1-2]`. An administrator may have cleared a job's list."""
    try:
        return frozenset(expand(hosts))
    except UserError:
        return frozenset()


def _ours(name: str) -> list[str]:
    return [f"--name={name}", f"--user={os.getuid()}"]


def _rows(text: str, width: int) -> list[list[str]]:
    """The last field is free text, which may hold the separator or run over lines."""
    rows = ([field.strip() for field in line.split("|", width - 1)] for line in text.split("\n"))
    return [row for row in rows if len(row) == width]

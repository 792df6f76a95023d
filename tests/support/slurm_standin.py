"""Slurm's four commands in this process, on a clock that only sleeping moves."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from flopwatt.features.fleet.clock import Clock
from flopwatt.schema.result import Rank
from support.records import run_of, save, timed

SILENT = (1, "", "slurm_load_jobs error: Unable to contact slurm controller (connect failure)")


class FakeClock(Clock):
    def __init__(self):
        self.time = 0.0
        self.sleeps = []
        self.events = []

    def now(self):
        return self.time

    def at(self, seconds, action):
        self.events.append((self.time + seconds, action))

    def sleep(self, seconds):
        self.sleeps.append(seconds)
        self.time += seconds
        assert self.time < 1e5, "it would wait for ever"
        for event in [event for event in self.events if event[0] <= self.time]:
            self.events.remove(event)
            event[1]()


@dataclass
class FakeJob:
    id: int
    name: str
    # As --nodelist gave it.
    node: str
    options: dict
    script: str = ""
    variables: dict | None = None
    state: str = "PENDING"
    status: int = 0

    @property
    def files(self):
        words = shlex.split(self.script, comments=True)
        return [Path(word.partition("=")[2]) for word in words if word.startswith("--output=")]

    @property
    def nodes(self):
        return self.node.split(",")

    @property
    def listed(self):
        """As squeue gives its nodes: `n[1,2]`."""
        if len(self.nodes) > 1 and all(re.fullmatch(r"n\d+", node) for node in self.nodes):
            return f"n[{self.node.replace('n', '')}]"
        return self.node

    def write(self, *results, files=None, **fields):
        ranks = tuple(Rank(node=node, device="cpu") for node in self.nodes)
        results = results or [timed(ranks=ranks if len(ranks) > 1 else ())]
        for path in self.files if files is None else files:
            fields = {"tags": {"node": self.nodes[0]}, **fields}
            save(path, run_of(*results, id=f"{path.stem}-{self.id}", **fields))

    def end(self, state="COMPLETED", status=0, log=""):
        self.state, self.status = state, status
        Path(self.options["--output"].replace("%%", "%")).write_text(log)

    def succeed(self):
        self.write()
        self.end()


class FakeSlurm:
    """`plays[node]` is called with each job that is submitted to it. Others succeed in 10 s."""

    def __init__(self):
        self.clock = FakeClock()
        self.nodes = {f"n{i}": "main*|up|idle|gpu:h100:8(S:0-1)|none" for i in (1, 2, 3)}
        self.cpus = {}
        self.jobs = []
        self.plays = {}
        self.calls = []
        # Given a command, may answer in Slurm's place.
        self.intercept = lambda command: None

    def __call__(self, command, text, variables):
        self.calls.append(command)
        if answer := self.intercept(command):
            return answer
        options = dict(word.partition("=")[::2] for word in command[1:])
        return getattr(self, f"_{command[0]}")(options, text, variables)

    def count(self, program):
        return sum(command[0] == program for command in self.calls)

    def _sinfo(self, *_):
        rows = (f"{n.strip()}|{self.cpus.get(n, 64)}|{line}\n" for n, line in self.nodes.items())
        return 0, "".join(rows), ""

    def _sbatch(self, options, script, variables):
        if "--test-only" in options:
            return 0, "", ""
        name, node = options["--job-name"], options["--nodelist"]
        job = FakeJob(100 + self.count("sbatch"), name, node, options, script, dict(variables))
        self.jobs.append(job)
        if play := next(filter(None, map(self.plays.get, job.nodes)), None):
            return play(job) or (0, f"{job.id}\n", "")
        job.state = "RUNNING"
        self.clock.at(10, lambda: job.state == "RUNNING" and job.succeed())
        return 0, f"{job.id}\n", ""

    def _squeue(self, options, *_):
        ours = (job for job in self.jobs if job.name == options["--name"])
        return 0, "".join(f"{j.id}|{j.listed}|{j.state}|{j.status}|Priority\n" for j in ours), ""

    def _scancel(self, options, *_):
        # Being held is a flag on a pending job.
        states = ["PENDING", "RESV_DEL_HOLD"]
        if options.get("--state") != "PENDING":
            states.append("RUNNING")
        for job in self.jobs:
            named = options.get("--name", job.name) == job.name
            if str(job.id) in options and named and job.state in states:
                job.state = "CANCELLED"
        return 0, "", ""

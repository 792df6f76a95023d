"""pytest-benchmark's JSON, read as a run. One file is one process, and so one round."""

import hashlib
import json
import re
from datetime import datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from flopwatt.schema.bounded import TOO_DEEP
from flopwatt.schema.errors import UserError
from flopwatt.schema.privacy import scrub
from flopwatt.schema.result import Energy, Latency, Param, Ran, Result, Round, Status
from flopwatt.schema.run import Git, Machine, Run

SUITE = "pytest-benchmark"
BACKEND = "pytest"
# The file does not say where the work ran, only that the host's clock timed it.
DEVICE = "host"
# The key of `extra_info` under which an exported result keeps its `Origin`.
ORIGIN = "flopwatt_result"
# The upper bound keeps out infinity.
_Amount = Annotated[float, Meta(ge=0, le=1e9)]


class Origin(Struct, frozen=True, kw_only=True):
    """What an exported result must keep to be the same case when it is read back."""

    case: str
    kind: str
    workload: str
    params: dict[str, Param]
    precision: str
    fingerprint: str | None
    backend: str
    device: str
    options: dict[str, str]
    ran: Ran | None
    relative_error: float | None


class _Metered(Struct):
    """What the `flopwatt` fixture adds to `extra_info`."""

    joules_per_call: _Amount
    watts: _Amount | None = None
    energy_sensor: str | None = None
    energy_scope: str | None = None


class _Stats(Struct):
    median: _Amount
    rounds: int = 1


class _Benchmark(Struct):
    fullname: str
    stats: _Stats
    extra_info: dict[str, Any] | None = None


class _Cpu(Struct):
    brand_raw: str | None = None
    count: int | None = None


class _Machine(Struct):
    node: str = ""
    machine: str | None = None
    system: str | None = None
    python_version: str | None = None
    cpu: _Cpu | str | None = None
    # Only an exported file has this.
    flopwatt_hardware: str | None = None


class _Commit(Struct):
    id: str | None = None
    branch: str | None = None
    dirty: bool | None = None


class _File(Struct):
    benchmarks: list[_Benchmark]
    datetime: datetime
    machine_info: _Machine
    commit_info: _Commit | None = None
    version: str | None = None


def is_session(content: object) -> bool:
    return isinstance(content, dict) and {"benchmarks", "machine_info"} <= content.keys()


def session_run(content: object, name: str) -> Run:
    """The run of one file's parsed content; errors call the file `name`."""
    remedy = "Write it again with `pytest --benchmark-json FILE`."
    try:
        file = msgspec.convert(content, _File)
        results = tuple(map(_result, file.benchmarks))
        msgspec.json.encode((results, file.machine_info, file.commit_info))  # finds surrogates
        digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
    except RecursionError:
        raise UserError(f"{name} {TOO_DEEP}.", remedy) from None
    except (msgspec.ValidationError, UnicodeError) as error:
        raise UserError(f"{name} is not a valid pytest-benchmark file: {error}.", remedy) from None
    if len({result.identity for result in results}) < len(results):
        raise UserError(f"{name} has two benchmarks of one name.", "Give each test its own id.")
    software = {"python": file.machine_info.python_version, SUITE: file.version}
    git = _git(file.commit_info or _Commit())
    return Run(
        id=f"{file.datetime:%Y%m%dT%H%M%SZ}-{digest[:8]}",
        started=file.datetime,
        complete=True,
        suite=SUITE,
        tags={"commit": git.commit} if git else {},
        git=git,
        software={package: version for package, version in software.items() if version},
        machine=_machine(file.machine_info),
        results=results,
    )


def _git(info: _Commit) -> Git | None:
    if not info.id or info.id in ("unversioned", "unknown"):
        return None
    named = info.branch not in ("(unknown)", "(detached head)")
    branch = scrub(info.branch) if info.branch and named else None
    return Git(commit=info.id, branch=branch, dirty=info.dirty)


def case_of(test: str) -> str:
    """A test's full name as a case. Its parameters may be paths, and so may hold a user's name."""
    name, bracket, parameters = test.partition("[")
    # A path within the project is left alone, or a user called `test` would rename every test.
    outside = name.startswith(("/", "..")) or name[1:2] == ":"
    return (scrub(name) if outside else name) + bracket + scrub(parameters)


def _machine(info: _Machine) -> Machine:
    cpu = info.cpu if isinstance(info.cpu, _Cpu) else _Cpu()
    words = [cpu.brand_raw or info.machine or "unknown", f"{cpu.count}c" if cpu.count else ""]
    slug = "-".join(re.findall(r"[a-z0-9]+", re.sub(r"\((r|tm)\)", "", " ".join(words).lower())))
    return Machine(
        host=info.node or "unknown",
        hardware=info.flopwatt_hardware or slug,
        cpu=cpu.brand_raw,
        architecture=info.machine,
        logical_cores=cpu.count,
        os=info.system,
    )


def _energy(extra: dict[str, Any]) -> Energy | None:
    if extra.get("energy_sensor") is None or extra.get("joules_per_call") is None:
        return None
    read = msgspec.convert(extra, _Metered)
    return Energy(
        joules_per_call=read.joules_per_call,
        watts=read.watts,
        source=read.energy_sensor,
        sensor=read.energy_sensor,
        scope=read.energy_scope,
    )


def _result(benchmark: _Benchmark) -> Result:
    stats, extra = benchmark.stats, benchmark.extra_info or {}
    energy = _energy(extra)
    case = case_of(benchmark.fullname)
    warnings = [
        warning
        for key in ("flopwatt_warnings", "energy_warnings")
        for warning in msgspec.convert(extra.get(key, ()), tuple[str, ...])
    ]
    result = Result(
        case=case,
        workload=case.partition("[")[0],
        precision="unknown",
        backend=BACKEND,
        device=DEVICE,
        status=Status.OK,
        latency_s=Latency(median=stats.median),
        rounds=(Round(count=stats.rounds, median_s=stats.median, energy=energy),),
        warnings=tuple(dict.fromkeys(warnings)),
    )
    if extra.get("flopwatt_failed"):
        reason = "the test failed after it was timed"
        return replace(result, status=Status.WRONG, reason=reason, latency_s=None, rounds=())
    origin = extra.get(ORIGIN)
    if origin is None:
        return result
    return replace(result, **msgspec.structs.asdict(msgspec.convert(origin, Origin)))

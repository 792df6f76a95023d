"""All that the checks take from flopwatt beyond its public names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from polling_cost import core_share
from single_rank import as_only_rank

from flopwatt import Device, Prepared, Source, Unsupported
from flopwatt.core.measure import sustain
from flopwatt.core.measure.timing import Timer, call_once
from flopwatt.core.measure.whole_request import has_transfers, served
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.records import Item, Target
from flopwatt.core.plan.workloads import load_form
from flopwatt.core.power.polling import Polling
from flopwatt.core.runner import setup
from flopwatt.core.runner.discovery import discover
from flopwatt.core.runner.machine import usable_cores
from flopwatt.core.workers.worker import environment
from flopwatt.forms.graph.form import build
from flopwatt.graph.data import output_dtype, source_dtype
from flopwatt.schema.run import Selection

Params = Mapping[str, int | bool | str]

EMULATED = "it is emulated"

# By the case's id, for a case that is prepared in several modes.
_references: dict[str, bytes] = {}


class Lacking(Unsupported):
    """The device does not have this precision at all."""


@dataclass(frozen=True, kw_only=True)
class Ready:
    """A case that is prepared in this process, and has been compared with its reference."""

    call: Prepared
    # Why its figures would not count.
    fault: str | None
    error: float | None
    flops: int
    bytes: int
    # Where it is served: one whole request, and the bytes that it sends up and down.
    request: Prepared | None = None
    link_bytes: tuple[int, int] = (0, 0)


def find_devices(backends: Sequence[str], kind: str) -> dict[str, Device | str]:
    """Each backend's first device of that kind, or why it has none."""
    return {
        report.name: next(
            (device for device in report.devices if device.kind == kind),
            report.problem or " ".join(report.notes) or f"it has no {kind} device",
        )
        for report in discover(backends)
    }


def worker_variables(device: Device) -> dict[str, str]:
    """What a worker for this device has set before it imports a runtime."""
    return {**environment(usable_cores()), **device.environment}


def prepare(
    backend: str,
    device: Device,
    workload: str,
    params: Params,
    precision: str,
    options: Mapping[str, str] | None = None,
    *,
    serve: bool = False,
    as_rank: bool = False,
) -> Ready:
    """As a worker does. Raises `Unsupported`."""
    sweeps = {name: (value,) for name, value in params.items()}
    (case,) = expand(Selection(what=workload, params=sweeps, precisions=(precision,))).cases
    target = Target(backend=backend, device=device)
    item = Item(case=case, target=target, options=dict(options or {}))
    if reason := load_form(case.form).refusal(item):
        raise Lacking(reason)
    if as_rank:
        item = as_only_rank(item)
    if case.id not in _references:
        _references[case.id] = setup.evaluate(case, usable_cores())
    made = setup.ready(item, usable_cores(), _references[case.id], serve=serve)
    call = next(made.prepare())
    request, whole, link_bytes = None, True, (0, 0)
    if serve:
        request = served(call, on_cpu=device.kind == "cpu")
        whole = has_transfers(request, on_cpu=device.kind == "cpu")
        _, graph = build(case)
        link_bytes = (
            sum(s.tensor.size for s in graph.inputs) * source_dtype(graph, precision).itemsize,
            sum(t.size for t in graph.outputs) * output_dtype(graph, precision).itemsize,
        )
    outcome = made.proof.check(request or call, call_once(request or call))
    faults = {
        f"{outcome.status}: {outcome.reason}": outcome.status != "ok",
        EMULATED: outcome.ran and outcome.ran.emulated,
        "the request leaves out its transfers": not whole,
    }
    return Ready(
        call=call,
        fault=next((fault for fault, found in faults.items() if found), None),
        error=outcome.relative_error,
        flops=case.work.flops or 0,
        bytes=case.work.bytes or 0,
        request=request,
        link_bytes=link_bytes,
    )


def burst_rate(call: Prepared, guess: float) -> float:
    return sustain.burst(call, guess, Timer()).calls_per_s


def sustained_rate(call: Prepared, guess: float) -> float:
    return sustain.sustain(call, guess, Timer()).calls_per_s


def poller_share(sources: Sequence[Source], meter: str | None, seconds: float) -> float:
    """What polling these sources takes of a core."""
    with Polling(["nvml"], meter) as polling:
        return core_share(polling, sources, seconds)

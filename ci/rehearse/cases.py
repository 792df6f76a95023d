"""Prepares every case of the shipped suites for one target, and judges all but the values."""

import math
import re
import tomllib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from single_rank import as_only_rank

from flopwatt import Job, Prepared, plugins
from flopwatt.core.measure.outcome import from_exception
from flopwatt.core.measure.proof import Proof
from flopwatt.core.measure.timing import call_once
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.catalogue import catalogue
from flopwatt.core.plan.matrix import combine
from flopwatt.core.plan.records import Item, Target
from flopwatt.core.plan.workloads import load_form
from flopwatt.core.runner.machine import describe_host
from flopwatt.core.runner.setup import evaluate, ready
from flopwatt.forms.graph.form import build
from flopwatt.forms.llm.records import FORM as LANGUAGE_MODEL
from flopwatt.forms.training.form import TRAINING
from flopwatt.graph.data import generate, source_dtype
from flopwatt.graph.int4 import Int4Weight
from flopwatt.graph.ir import Graph, GraphSource
from flopwatt.graph.linear_weights import int4_weights
from flopwatt.graph.quantizable import is_quantized
from flopwatt.graph.training import step_fingerprint, with_cotangents
from flopwatt.schema.result import Ran, Status
from flopwatt.schema.run import Selection

HERE = Path(__file__).parent
# Nothing was computed, so this stands where a run would say `ok`.
PREPARED = "prepared"


@dataclass(frozen=True)
class Expected:
    """A row of expected.toml. `case` and `reason` are patterns."""

    target: str
    case: str
    status: str
    reason: str
    why: str

    def covers(self, name: str, status: str, reason: str) -> bool:
        found = re.search(self.case, name) and re.search(self.reason, reason)
        return bool(found) and status == self.status


def items_for(target: Target, suite: str | None = None) -> list[Item]:
    """Each once, without those that planning already refuses. `suite` is a file beside this one."""
    shipped = [] if suite else [f"suite:{each.name}" for each in catalogue().suites]
    names = [*shipped, str(HERE / (suite or "extra.toml"))]
    cases = [case for name in names for case in expand(Selection(what=name)).cases]
    return [item for item in combine(cases, [target], describe_host(), {}) if item.skip is None]


def job_of(item: Item) -> Job:
    """With zeros for data, which take no time to make. Only quantising looks at the values."""
    case = item.case
    train, ranges = case.form == TRAINING, None
    _, graph = build(case, step_fingerprint if train else Graph.fingerprint)
    sources = (with_cotangents(graph) if train else graph).sources
    packed = {s.tensor: _int4_zeros(s) for s in int4_weights(graph)}
    dtype = source_dtype(graph, case.precision)
    data = {s.tensor: np.zeros(s.tensor.shape, dtype) for s in sources if s.tensor not in packed}
    if is_quantized(graph, case.precision):
        tensors = [*data, *(node.output for node in graph.nodes)]
        data, ranges = generate(graph, case.precision), {t.id: (-4.0, 4.0) for t in tensors}
    return Job(
        graph=graph,
        data=data,
        packed=packed,
        precision=case.precision,
        device=item.target.device,
        threads=1,
        options={key: value for key, value in item.options.items() if key != "cache"},
        ranges=ranges,
        cold="cache" in item.options,
        train=train,
        serve=not train,
    )


def _int4_zeros(source: GraphSource) -> Int4Weight:
    n, k = source.tensor.shape
    scales = np.zeros((n, k // source.element.group), np.float32)
    return Int4Weight(np.zeros((n, k // 2), np.uint8), scales)


def prepare(item: Item) -> Prepared:
    case = item.case
    if item.process_per_rank:
        item = as_only_rank(item)
    if case.original or not case.has_reference:
        # A user's model is small here, and only its form can make its job.
        if case.form == LANGUAGE_MODEL:
            reference = load_form(case.form).convert(item, 1)
        else:
            reference = evaluate(case, 1) if case.has_reference else b""
        return next(ready(item, 1, reference, serve=bool(case.original)).prepare())
    backend = plugins.registered(plugins.BACKENDS)[item.target.backend].load()
    return backend.prepare(job_of(item))


def exercise(item: Item, call: Prepared | None = None) -> Ran:
    """Makes each kind of call that a run or a load test would."""
    call = call or prepare(item)
    outputs = call.fetch(call_once(call))
    # What makes sure that no run on this driver can say `ok`.
    assert not any(output.any() for output in outputs), "the driver returned data"
    ran = call.inspect()
    if item.copies > 1 and call.replicate:
        call_once(call.replicate())
    for extra in filter(
        None, [call.feed if ran.group_size else None, call.serve, call.device_bytes, call.refill]
    ):
        extra()
    return ran


def outcomes(
    items: Sequence[Item], read_back: Callable[[Item], Ran]
) -> Iterator[tuple[str, str, str]]:
    """Each case's name, status and reason."""
    for item in items:
        name = " ".join([item.case.id, *(f"{k}={v}" for k, v in item.options.items())])
        proof = Proof(
            device=item.target.device.slot,
            precision=item.case.precision,
            error=lambda _: 0,
            tolerance=math.inf,
        )
        try:
            outcome = proof.judge(read_back(item), [])
        except Exception as error:
            outcome = from_exception(error)
        if outcome.status == Status.OK:
            yield name, PREPARED, _described(outcome.ran)
        else:
            yield name, outcome.status, outcome.reason or ""


def _described(ran: Ran) -> str:
    labels = ["emulated"] * ran.emulated + [f"decomposed {op}" for op in ran.decomposed]
    labels += [f"through {ran.library}"] * bool(ran.library)
    labels += [f"by {kernel}" for kernel in ran.kernels[:1]]
    return ", ".join([f"on {ran.device} in {ran.precision}", *labels])


def rehearse(target: Target, read_back: Callable[[Item], Ran] = exercise) -> list[str]:
    """Prints a line for each case, and returns the faults."""
    rows = tomllib.loads((HERE / "expected.toml").read_text())["expected"]
    expected = [Expected(**row) for row in rows if row["target"] == target.name]
    faults, unmet, counts = [], set(expected), Counter[str]()
    for name, status, reason in outcomes(items_for(target), read_back):
        line = f"{status:<12} {target.name} {name}: {reason}"
        print(line, flush=True)
        counts[status] += 1
        covering = {row for row in expected if row.covers(name, status, reason)}
        unmet -= covering
        if status != PREPARED and not covering:
            faults.append(line)
    print(f"{target.name}: {', '.join(f'{n} {status}' for status, n in counts.items())}")
    return faults + [f"{target.name} {row.case} should be {row.status}: {row.why}" for row in unmet]

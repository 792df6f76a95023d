"""The collective workloads, their cases, and the targets that can run them."""

from __future__ import annotations

import dataclasses
import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from flopwatt.backends.built_in import backends_taking
from flopwatt.backends.ranks import COLLECTIVE
from flopwatt.core.plan.form import Form, ParameterSweep, WorkloadSpec, options_text
from flopwatt.core.plan.records import ALL_RANKS, Case, Item
from flopwatt.core.plan.values import convert
from flopwatt.forms.collective.operations import OPERATIONS, Operation
from flopwatt.graph.workload import Parameter
from flopwatt.schema.errors import UserError
from flopwatt.schema.precision import BITS
from flopwatt.schema.quantities import parse_size
from flopwatt.schema.result import Param, Work

if TYPE_CHECKING:
    from flopwatt.backends.base import Backend
    from flopwatt.core.runner.setup import Ready

PRECISIONS = ("fp32", "fp16", "bf16", "fp64")
# Beyond a few thousand, the time to check an output grows with the square of the ranks.
MAX_RANKS = 2**15
# Both are given as text, and are whole numbers in a planned case.
_BYTES, _RANKS = Parameter("bytes", str, "32MiB"), Parameter("ranks", str, "all")


def _spec(operation: Operation) -> WorkloadSpec:
    return WorkloadSpec(
        name=operation.name,
        workload=operation,
        summary=operation.summary,
        parameters=(_BYTES, _RANKS),
    )


all_reduce = _spec(OPERATIONS["all_reduce"])
all_gather = _spec(OPERATIONS["all_gather"])
reduce_scatter = _spec(OPERATIONS["reduce_scatter"])
all_to_all = _spec(OPERATIONS["all_to_all"])
broadcast = _spec(OPERATIONS["broadcast"])
send_recv = _spec(OPERATIONS["send_recv"])


class CollectiveForm(Form):
    def recognise(self, what: object) -> WorkloadSpec | None:
        if isinstance(what, WorkloadSpec) and isinstance(what.workload, Operation):
            return what
        return None

    def expand(self, sweep: ParameterSweep) -> Iterator[Case]:
        # Sizes vary fastest, so that each number of ranks reads as one curve.
        values = {
            parameter.name: tuple(map(parse, sweep.values.get(parameter.name, [parameter.default])))
            for parameter, parse in ((_RANKS, _parse_ranks), (_BYTES, _parse_bytes))
        }
        every = dataclasses.replace(sweep, values=values, keyword="")
        cases = [self._case(case) for case, _ in every.cases()]
        sweep.first_id = _id_with(cases[0], "N")
        if all(map(_too_small, cases)):
            raise UserError(f"{cases[0].id}: {_too_small(cases[0])}.", "Raise `bytes`.")
        return (case for case in cases if _may_match(case, sweep.keyword))

    def _case(self, case: Case) -> Case:
        case = replace(
            case,
            has_reference=False,
            declared_only=True,
            not_served="a collective is no request to serve",
        )
        if isinstance(ranks := case.params[_RANKS.name], int):
            return self.with_ranks(case, ranks)
        # The least that it will need, so that an absurd size is refused before a backend loads.
        return replace(case, ranks=ALL_RANKS, memory_bytes=int(case.params[_BYTES.name]))

    def with_ranks(self, case: Case, ranks: int) -> Case:
        operation = OPERATIONS[case.workload]
        case = replace(
            case,
            id=_id_with(case, ranks),
            params={**case.params, _RANKS.name: ranks},
            ranks=ranks,
            every_pair=operation is send_recv.workload and ranks == 2,
        )
        block = block_elements(case) * _element_bytes(case)
        size = block * operation.blocks(ranks)
        recipe = msgspec.json.encode([COLLECTIVE, operation.name, size, ranks, case.precision])
        bus_bytes = size * operation.bus_factor(ranks) if ranks > 1 else 0.0
        return replace(
            case,
            fingerprint=hashlib.sha256(recipe).hexdigest()[:16],
            work=Work(bytes=size, items=1, ranks=ranks, bus_bytes=bus_bytes),
            # One rank's input and output.
            memory_bytes=block * (operation.input_blocks(ranks) + len(operation.output(0, ranks))),
        )

    def refusal(self, item: Item) -> str | None:
        target, precision = item.target, item.case.precision
        if COLLECTIVE not in target.device.forms:
            others = " and ".join(backends_taking(COLLECTIVE))
            return f"collectives are measured on {others}, not on {target.backend}"
        if precision not in PRECISIONS:
            return f"a collective's elements are one of {', '.join(PRECISIONS)}, not {precision}"
        if item.options:
            return f"{options_text(item)} cannot apply to a collective"
        return _too_small(item.case) or super().refusal(item)

    def ready(
        self, item: Item, backend: Backend, threads: int, reference: bytes, serve: bool
    ) -> Ready:
        from flopwatt.forms.collective import call

        return call.ready(item, backend)


form = CollectiveForm()


def block_elements(case: Case) -> int:
    """As in nccl-tests, `bytes` is rounded down to whole elements in each block."""
    return int(case.params[_BYTES.name]) // _least_bytes(case)


def _least_bytes(case: Case) -> int:
    return _element_bytes(case) * OPERATIONS[case.workload].blocks(case.ranks or 1)


def _element_bytes(case: Case) -> int:
    return max(1, BITS[case.precision] // 8)


def _too_small(case: Case) -> str | None:
    if block_elements(case):
        return None
    each = " for each rank" if OPERATIONS[case.workload].divided else ""
    return f"it needs at least {_least_bytes(case):,} bytes, which is one element{each}"


def _parse_bytes(text: Param | None) -> Param:
    return parse_size(str(text), f"Parameter {_BYTES.name}")


def _parse_ranks(text: Param | None) -> Param:
    if str(text).strip().lower() == _RANKS.default:
        return _RANKS.default
    with suppress(UserError):
        if (ranks := int(convert(Parameter(_RANKS.name, int), str(text)))) <= MAX_RANKS:
            return ranks
    raise UserError(
        f"Parameter ranks cannot be {str(text)[:80]!r}.",
        f"Give a whole number from 1 to {MAX_RANKS:,}, or `all` for every device of a kind.",
    )


def _id_with(case: Case, ranks: Param) -> str:
    return case.id.replace(f"{_RANKS.name}={_RANKS.default}", f"{_RANKS.name}={ranks}")


def _may_match(case: Case, keyword: str) -> bool:
    """Whether -k could choose it, whatever its ranks turn out to be. Planning decides."""
    return any(keyword in _id_with(case, n) for n in ("0", *re.findall(r"\d+", keyword)))

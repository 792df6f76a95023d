"""The batches and precisions that a search adds to the cases that the user named."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from flopwatt.backends.base import CPU
from flopwatt.core.plan.estimate import call_seconds
from flopwatt.core.plan.memory import too_large
from flopwatt.core.plan.records import Case, Item, Target
from flopwatt.core.runner.batches import BatchIndex, batch_of, with_batches
from flopwatt.core.runner.discovery import expand_selection
from flopwatt.core.runner.request import Request
from flopwatt.features.tune.question import Question
from flopwatt.features.tune.space import doubling
from flopwatt.schema.errors import UserError
from flopwatt.schema.precision import LANGUAGE_PRECISIONS, UNSTATED
from flopwatt.schema.run import Machine, Selection
from flopwatt.schema.tune import Objective

_TOP_CPU_BATCH, _TOP_ACCELERATOR_BATCH = 64, 256
# A trial makes several calls, and a search many trials.
_CALLS_IN_BUDGET = 100
# The host runs a user's model at each batch, to describe it and for its reference.
_HOST_CALLS_IN_BUDGET = 40
_MODEL_PRECISIONS = ("fp32", "tf32", "fp16", "bf16", "int8")


@dataclass(frozen=True)
class Widened:
    cases: Sequence[Case]
    notes: Sequence[str]


def with_own_batches(selection: Selection) -> Selection:
    """--shape and --inputs hold a batch too, which a sweep of -p batch must replace."""
    name = next((name for name in selection.params if name.lower() == "batch"), None)
    values = [str(value) for value in selection.params.get(name or "", ())]
    if not (values and (selection.shapes or selection.inputs) and all(map(str.isdecimal, values))):
        return selection
    params = {key: each for key, each in selection.params.items() if key != name}
    return replace(selection, params=params, batches=tuple(map(int, values)))


def widened(
    request: Request, question: Question, items: Sequence[Item], machine: Machine
) -> Widened:
    """The cases of `items`, at each batch and precision that is worth trying."""
    selection, own = request.selection, list({item.case.id: item.case for item in items}.values())
    batches = _batches(selection, question, items, machine)
    precisions = _precisions(request, own[0])
    notes = [] if precisions else _precision_notes(request, own)
    cause = ""
    # A model's batch or precision may prove to be fixed, which leaves the other to search.
    for tried in dict.fromkeys([(batches, precisions), (batches, ()), ((), precisions)]):
        if tried == ((), ()):
            continue
        wider = replace(selection, precisions=tried[1] or selection.precisions)
        try:
            found = expand_selection(
                with_batches(wider, tried[0]) if tried[0] else wider, timeout_s=request.timeout_s
            ).cases
        except UserError as error:
            cause = error.cause
            continue
        if selection.keyword and tried[0]:
            index = BatchIndex(found)
            found = tuple(filter(None, (index.at(case, b) for case in own for b in tried[0])))
        return Widened(found, notes + _fixed(batches, precisions, tried, cause))
    return Widened(own, notes + _fixed(batches, precisions, ((), ()), cause))


def _fixed(
    batches: Sequence[int], precisions: Sequence[str], got: Sequence[Sequence[object]], cause: str
) -> list[str]:
    wanted = {"batch": batches, "precision": precisions}
    lost = [name for (name, want), has in zip(wanted.items(), got, strict=True) if want and not has]
    return [f"The search leaves the {' and the '.join(lost)} unchanged. {cause}"] if lost else []


def _batches(
    selection: Selection, question: Question, items: Sequence[Item], machine: Machine
) -> tuple[int, ...]:
    """Empty where the cases keep their own."""
    own = {item.case.batch for item in items}
    named = "batch" in map(str.lower, selection.params) or "batch" in (selection.keyword or "")
    shaped = bool(selection.shapes) and own != {1}
    if named or shaped or selection.batches or len(own) > 1 or not (batch := own.pop()):
        return ()
    if question.objective is Objective.LATENCY:
        return () if batch == 1 else (1,)
    runnable = [item for item in items if item.skip is None] or items
    top = max(_top_batch(item, question.budget_s, machine) for item in runnable)
    ladder = tuple(sorted({*doubling(top), batch}))
    return ladder if len(ladder) > 1 else ()


def _top_batch(item: Item, budget_s: float, machine: Machine) -> int:
    """The largest that is likely to fit the memory, and to leave time for other trials."""
    case, device, cores = item.case, item.target.device, machine.usable_cores or 1
    on_host = replace(item, target=Target(backend=item.target.backend, device=CPU))

    def suits(batch: int) -> bool:
        times = batch / batch_of(case)
        # A step of decoding is bound by reading the weights, whatever its batch.
        work = replace(case.work, flops=round((case.work.flops or 0) * times))
        held = case.source_bytes + round((case.memory_bytes - case.source_bytes) * times)
        larger = replace(case, work=work, memory_bytes=held)
        host_s = call_seconds(replace(on_host, case=larger), cores) if case.original else 0.0
        return (
            call_seconds(replace(item, case=larger), cores) <= budget_s / _CALLS_IN_BUDGET
            and host_s <= budget_s / _HOST_CALLS_IN_BUDGET
            and (case.own_demand or too_large(larger, device, machine.memory_bytes) is None)
        )

    top = _TOP_CPU_BATCH if device.kind == "cpu" else _TOP_ACCELERATOR_BATCH
    return max(filter(suits, doubling(top)), default=1)


def _precisions(request: Request, case: Case) -> tuple[str, ...]:
    """Empty where the cases keep their own. A limit on fidelity is what admits the lower ones."""
    if request.selection.precisions or request.selection.keyword or not request.fidelity_limits:
        return ()
    return _convertible(case)


def _convertible(case: Case) -> tuple[str, ...]:
    if case.decoder_format == "transformers":
        return tuple(dict.fromkeys((case.precision, *LANGUAGE_PRECISIONS)))
    fixed = case.decoder_format or case.form == "tflite" or case.precision != "fp32"
    return () if fixed else _MODEL_PRECISIONS


def _precision_notes(request: Request, cases: Sequence[Case]) -> list[str]:
    case = cases[0]
    if request.selection.precisions or any(each.precision != case.precision for each in cases):
        return []
    if case.original is None:
        chosen_by_code = case.own_code or case.precision == UNSTATED
        how = "" if chosen_by_code else f"list them, as in --precision {case.precision},bf16"
    elif request.fidelity_limits or not _convertible(case):
        how = ""
    else:
        limit = "--max-kl 0.05" if case.decoder_format else "--min-cosine 0.99"
        how = f"say how close they must stay, as in {limit}, or list them with --precision"
    return [f"Only {case.precision} competes. For other precisions, {how}."] if how else []

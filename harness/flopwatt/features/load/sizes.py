"""Which cases can be served as requests, and the same case at each larger batch."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from flopwatt.core.plan.memory import too_large
from flopwatt.core.plan.records import Case, CaseSet, Item
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Status
from flopwatt.schema.run import Selection

_BATCH = "batch"
COLD = "a load test keeps one copy of the data, so it has no cold caches"
_BATCHED = (
    "Leave --max-batch out, or serve a case that has a `batch` parameter with -p batch=1. An .onnx "
    "file needs a dynamic batch dimension, which --shape and --inputs would fix: set sizes with -p."
)


class Sizes:
    def __init__(
        self, selection: Selection, sizes: Sequence[int], expand: Callable[[Selection], CaseSet]
    ) -> None:
        self._selection, self._sizes, self._expand = selection, sizes[1:], expand
        self._larger: dict[tuple[object, ...], Case] = {}

    def learn(self, found: CaseSet) -> None:
        """Raises `UserError` if no case can be served."""
        first = found.cases[0]
        if all(case.not_served for case in found.cases):
            raise UserError(
                f"{first.id} cannot be put under load: {first.not_served}.",
                "Choose an inference, or time this with `flopwatt run` or `flopwatt soak`.",
            )
        if self._sizes and any(_batch(case) == 1 for case in found.cases):
            self._larger = {_key(case, _batch(case)): case for case in self._expanded(first)}
        if all(map(self._refusal, found.cases)):
            raise UserError(f"{first.id} cannot be served: {self._refusal(first)}.", _BATCHED)

    def of(self, item: Item, host_bytes: int | None) -> tuple[Item, ...]:
        """`item`, then its larger batches. If it cannot be served, only `item`, with the reason."""
        if reason := self._refusal(item.case) or (COLD if "cache" in item.options else None):
            return (replace(item, skip=reason, skip_status=Status.UNSUPPORTED),)
        if item.skip is not None or not self._sizes:
            return (item,)
        cases = [self._larger[_key(item.case, size)] for size in self._sizes]
        held = sum(case.memory_bytes for case in (item.case, *cases))
        if reason := too_large(
            replace(item.case, memory_bytes=held), item.target.device, host_bytes
        ):
            return (replace(item, skip=f"with batches of up to {self._sizes[-1]:,} it {reason}"),)
        return (item, *(replace(item, case=case) for case in cases))

    def _expanded(self, first: Case) -> Sequence[Case]:
        asked, shown = self._selection, {name.lower() for name in first.params}
        # A model's batch may have been set by its axis's own name, which the id does not show.
        params = {
            name: values
            for name, values in asked.params.items()
            if name.lower() != _BATCH and (not first.saved_model or name.lower() in shown)
        }
        params[_BATCH] = tuple(map(str, self._sizes))
        try:
            # -k may name the batch, which the larger cases' ids do not share.
            return self._expand(replace(asked, params=params, keyword=None)).cases
        except UserError as error:
            cause = f"--max-batch cannot set the batch of {asked.what}. {error.cause}"
            raise UserError(cause, _BATCHED) from None

    def _refusal(self, case: Case) -> str | None:
        if case.not_served or not self._sizes:
            return case.not_served
        if _batch(case) != 1:
            return f"--max-batch joins requests of batch 1, and its batch is {_batch(case)}"
        if any(_key(case, size) not in self._larger for size in self._sizes):
            return "it has no `batch` parameter for --max-batch to set"
        return None


def _batch(case: Case) -> int:
    return case.batch or 1


def _key(case: Case, batch: object) -> tuple[object, ...]:
    others = sorted(pair for pair in case.params.items() if pair[0].lower() != _BATCH)
    return (case.workload, case.precision, batch, *others)

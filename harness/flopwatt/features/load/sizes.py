"""Which cases can be served as requests, and the same case at each larger batch."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from flopwatt.core.plan.memory import too_large
from flopwatt.core.plan.records import Case, CaseSet, Item
from flopwatt.core.runner.batches import BatchIndex, batch_of, with_batches
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Status
from flopwatt.schema.run import Selection

COLD = "a load test keeps one copy of the data, so it has no cold caches"
_BATCHED = (
    "Leave --max-batch out, or serve a case that has a `batch` parameter with -p batch=1. A "
    "model's file must have been exported with a dynamic batch."
)


def single_rows(selection: Selection, sizes: Sequence[int]) -> Selection:
    """Where batches are joined, a request is one row of --inputs, however many the file holds."""
    named = "batch" in map(str.lower, selection.params)
    if len(sizes) == 1 or selection.inputs is None or named:
        return selection
    return replace(selection, batches=(1,))


class Sizes:
    def __init__(
        self, selection: Selection, sizes: Sequence[int], expand: Callable[[Selection], CaseSet]
    ) -> None:
        self._selection, self._sizes, self._expand = selection, sizes[1:], expand
        self._larger = BatchIndex(())

    def learn(self, found: CaseSet) -> None:
        """Raises `UserError` if no case can be served."""
        first = found.cases[0]
        if all(case.not_served for case in found.cases):
            raise UserError(
                f"{first.id} cannot be put under load: {first.not_served}.",
                "Choose an inference, or time this with `flopwatt run` or `flopwatt soak`.",
            )
        if self._sizes and any(batch_of(case) == 1 for case in found.cases):
            self._larger = BatchIndex(self._expanded())
        if all(map(self._refusal, found.cases)):
            raise UserError(f"{first.id} cannot be served: {self._refusal(first)}.", _BATCHED)

    def of(self, item: Item, host_bytes: int | None) -> tuple[Item, ...]:
        """`item`, then its larger batches. If it cannot be served, only `item`, with the reason."""
        if reason := self._refusal(item.case) or (COLD if "cache" in item.options else None):
            return (replace(item, skip=reason, skip_status=Status.UNSUPPORTED),)
        if item.skip is not None or not self._sizes:
            return (item,)
        cases = self._cases(item.case)
        held = sum(case.memory_bytes for case in (item.case, *cases))
        if reason := too_large(
            replace(item.case, memory_bytes=held), item.target.device, host_bytes
        ):
            return (replace(item, skip=f"with batches of up to {self._sizes[-1]:,} it {reason}"),)
        return (item, *(replace(item, case=case) for case in cases))

    def _expanded(self) -> Sequence[Case]:
        asked = self._selection
        try:
            return self._expand(with_batches(asked, self._sizes)).cases
        except UserError as error:
            cause = f"--max-batch cannot set the batch of {asked.what}. {error.cause}"
            raise UserError(cause, _BATCHED) from None

    def _cases(self, case: Case) -> list[Case]:
        return [found for size in self._sizes if (found := self._larger.at(case, size))]

    def _refusal(self, case: Case) -> str | None:
        if case.not_served or not self._sizes:
            return case.not_served
        if batch_of(case) != 1:
            return f"--max-batch joins requests of batch 1, and its batch is {batch_of(case)}"
        if len(self._cases(case)) < len(self._sizes):
            return "it has no `batch` parameter for --max-batch to set"
        return None

"""`--keep`: saves the files that were measured, and says which is whose."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from flopwatt.core.plan.records import Item
from flopwatt.core.plan.workloads import load_form
from flopwatt.core.runner import keep_folder
from flopwatt.core.runner.case_worker import CaseFailed
from flopwatt.core.runner.planning import Plan
from flopwatt.core.runner.runner import Runner
from flopwatt.core.workers.notes import tell
from flopwatt.schema.errors import UserError


class ListFiles(Struct, frozen=True):
    item: Item
    reference: bytes

    def perform(self) -> list[str]:
        form = load_form(self.item.case.form)
        return [str(file) for file in form.files(self.item, self.reference)]


def keep(plan: Plan, runner: Runner, items: Sequence[Item]) -> Iterator[tuple[Item, str]]:
    """Each item that has a file, with its `Result.kept`. The user is told of the others."""
    assert plan.keep is not None
    worker = None
    for item in items:
        if worker is None or not worker.alive:
            (worker,) = runner.open([item], watch=False)
        name = keep_folder.name_of(item)
        try:
            files = worker.ask(ListFiles(item, worker.preparation(item).reference))
            yield item, keep_folder.save(list(map(Path, files)), plan.keep, name)
        except CaseFailed as failure:
            tell(f"Cannot keep {name}: {failure.outcome.reason}.")
        except OSError as error:
            cause = f"Cannot keep {name} in {plan.keep}: {error.strerror}."
            if plan.path is not None:
                again = shlex.join(["flopwatt", "run", "--resume", str(plan.path), "--keep", "DIR"])
                raise UserError(cause, f"The results are saved. Finish with `{again}`.") from None
            # With no run file, raising would lose the results.
            tell(cause)

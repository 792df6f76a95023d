"""`--keep`: saves the files that were measured, and says which is whose."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from flopwatt.core.plan.records import Item
from flopwatt.core.plan.workloads import load_form
from flopwatt.core.runner import keep_folder
from flopwatt.core.runner.case_worker import CaseFailed
from flopwatt.core.runner.runner import Runner
from flopwatt.core.workers.notes import tell


class ListFiles(Struct, frozen=True):
    item: Item
    reference: bytes

    def perform(self) -> list[str]:
        form = load_form(self.item.case.form)
        return [str(file) for file in form.files(self.item, self.reference)]


def keep(folder: Path, runner: Runner, items: Sequence[Item]) -> Iterator[tuple[Item, str]]:
    """Each item that is kept, with its `Result.kept`. A failure is told, and costs no result."""
    worker = None
    for item in items:
        if worker is None or not worker.alive:
            (worker,) = runner.open([item], watch=False)
        name = keep_folder.name_of(item)
        try:
            files = worker.ask(ListFiles(item, worker.preparation(item).reference))
            if files:
                yield item, keep_folder.save(list(map(Path, files)), folder, name)
        except CaseFailed as failure:
            tell(f"Cannot keep {name}: {failure.outcome.reason}.")
        except OSError as error:
            tell(f"Cannot keep {name} in {folder}: {error.strerror}.")

"""Keeps the rounds of a run from being measured on different versions of the user's code."""

import os
from collections.abc import Iterable
from pathlib import Path

from flopwatt.core.measure.outcome import LoadedModule
from flopwatt.core.plan.records import Item
from flopwatt.core.runner.imports import digest_of, is_code
from flopwatt.schema.errors import UserError
from flopwatt.schema.privacy import restore, scrub
from flopwatt.schema.run import Run, UserModule


class CodeWatch:
    """The user's files as they were first loaded. Its checks raise `UserError`."""

    def __init__(self, run: Run, items: Iterable[Item]) -> None:
        what = Path(restore(run.settings.selection.what) if run.settings.selection else "")
        # Files in the folder of WHAT are saved relative to it, so that the folder may be moved.
        self._folder = what.parent if what.is_absolute() else None
        self._planned = {
            file: item.case.file_digest
            for item in items
            if (file := item.case.file) and is_code(file)
        }
        self._modules = {str(Path(self._folder or "", restore(m.file))): m for m in run.modules}
        self._loaded: list[LoadedModule] = []

    @property
    def modules(self) -> tuple[UserModule, ...]:
        """For the run file."""
        return tuple(self._modules.values())

    def note(self, loaded: Iterable[LoadedModule]) -> None:
        self._loaded.extend(loaded)

    def check_round(self, *, failed: bool) -> None:
        """Call this before a round is kept. A worker that failed may not say what it loaded."""
        loaded, self._loaded = self._loaded, []
        if failed:
            self.check_files()
        digests, new = self._digests(), {}
        # The path may lead to another copy of a module. But two workloads' folders may each have
        # a module of one name.
        alone = len({Path(file).parent for file in self._planned}) <= 1
        by_name = {module.name: module.digest for module in self.modules if alone}
        for module in loaded:
            # Code that the case generates may differ each time.
            if module.fresh and module.file not in digests:
                continue
            if module.digest != digests.get(module.file, by_name.get(module.name, module.digest)):
                raise self._changed(module.file)
            if module.file not in digests:
                saved = self._saved(Path(module.file))
                new[module.file] = UserModule(name=module.name, file=saved, digest=module.digest)
        self._modules |= new

    def check_files(self) -> None:
        for file, digest in self._digests().items():
            # A module that is gone may have been a temporary copy. It cannot be loaded again, and
            # any that takes its place is checked by name.
            gone = file not in self._planned and not os.path.lexists(file)
            if not gone and digest_of(file) != digest:
                raise self._changed(file)

    def _digests(self) -> dict[str, str | None]:
        return {file: module.digest for file, module in self._modules.items()} | self._planned

    def _saved(self, file: Path) -> str:
        inside = self._folder is not None and file.is_relative_to(self._folder)
        return scrub(str(file.relative_to(self._folder or "") if inside else file))

    @staticmethod
    def _changed(file: str) -> UserError:
        return UserError(
            f"{file} has changed since the run began; rounds of different code cannot be mixed.",
            "Start again. Or undo the change: `flopwatt run --resume FILE` can then finish a run.",
        )

"""A git ref in a temporary folder, and the proof that each side imported its own tree's code."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath

from msgspec import Struct

from flopwatt.core.plan.project import source_folders
from flopwatt.features.ab.interpreter import OUR_PACKAGES
from flopwatt.schema.errors import UserError


class ListImports(Struct, frozen=True):
    """Give the file of each loaded module, by the module's name."""

    def perform(self) -> dict[str, str]:
        files = {}
        for name, module in list(sys.modules.items()):
            # A lazy module would load on any ordinary look at its attributes.
            try:
                file = object.__getattribute__(module, "__dict__").get("__file__")
            except AttributeError:
                continue
            if isinstance(file, str):
                files[name] = file.encode(errors="replace").decode()
        return files


@dataclass(frozen=True, kw_only=True)
class Checkout:
    commit: str
    # The user's working tree, and the ref's files.
    working: Path
    copy: Path
    # The folder that holds each of the repository's packages, from the top.
    packages: Mapping[str, str]
    # The same for each file that may differ from the ref's, by every path it could be imported as.
    changed: Mapping[str, str]

    def twin(self, path: Path) -> Path:
        """Where a path of the working tree is in the copy. Any other stays as it is."""
        inside = path.is_relative_to(self.working)
        return self.copy / path.relative_to(self.working) if inside else path

    def borrow(self, path: Path, *, tests: bool) -> bool:
        """Give the copy a file or a folder of `tests` that the ref lacks. False if it has it."""
        twin = self.twin(path)
        if twin.exists() or not (path.is_file() or (tests and path.is_dir())):
            return False
        twin.parent.mkdir(parents=True, exist_ok=True)
        twin.unlink(missing_ok=True)  # a link to nothing
        if path.is_dir():
            shutil.copytree(path, twin, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copyfile(path, twin)
        for folder in path.parents if tests else ():
            self.borrow(folder / "conftest.py", tests=False)
            self.borrow(folder / "__init__.py", tests=False)
        return True

    def import_path(self, tree: Path, near: Path) -> list[Path]:
        """What editable installs and PYTHONPATH name, then the folders of `near`'s project."""
        known = [Path(entry).resolve() for entry in sys.path if entry]
        known += source_folders(near if near.is_relative_to(self.working) else self.working)
        inside = [p.relative_to(self.working) for p in known if self._is_in(p, self.working)]
        return [tree / part for part in dict.fromkeys(inside)]

    def prove(self, side: str, own: Path, imports: Mapping[str, str]) -> int:
        """How many modules came from `own`. Raises `UserError` if one came from the wrong place."""
        other = self.copy if own == self.working else self.working
        count = 0
        for name, file in imports.items():
            top, path = name.partition(".")[0], _resolved(file)
            if top in (*OUR_PACKAGES, "__main__") or not path.is_absolute():
                continue
            if self._is_in(path, own):
                count += 1
            elif (folder := self._folder_of(name, path)) or self._is_in(path, other):
                raise UserError(
                    f"{side} imported {name} from {path}, which is not its own copy of the code.",
                    f"Set PYTHONPATH={self.working / (folder or 'FOLDER')}, the folder that holds "
                    f"{top}: each side then gets its own. Code that is built or not committed "
                    "needs two environments, with --base-python and --new-python.",
                )
        return count

    def _folder_of(self, module: str, file: Path) -> str | None:
        """Where the repository keeps its own copy of a module, if it has one."""
        names = module.split(".")
        if names[0] in sys.stdlib_module_names:
            return None
        depth = len(names) + (file.stem == "__init__")
        if folder := self.changed.get("/".join(file.parts[-depth:])):
            # examples/onnx/helper.py is no copy of onnx.helper, whose folder is a package.
            roots = (self.working / folder, Path(*file.parts[:-depth]))
            ours, theirs = ((root / names[0] / "__init__.py").exists() for root in roots)
            if ours or not theirs:
                return folder
        return self.packages.get(names[0])

    def _is_in(self, path: Path, tree: Path) -> bool:
        """An environment kept inside the tree is not the tree's code, nor is the other tree."""
        if not path.is_relative_to(tree) or (tree != self.copy and path.is_relative_to(self.copy)):
            return False
        parts = path.relative_to(tree).parts
        if {"site-packages", "dist-packages"} & set(parts):
            return False
        return not any(_is_environment(tree.joinpath(*parts[:n])) for n in range(1, len(parts)))


@cache
def _resolved(file: str) -> Path:
    path = Path(file)
    return path.resolve() if path.is_absolute() else path


@cache
def _is_environment(folder: Path) -> bool:
    marked = (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
    return marked or folder == Path(sys.base_prefix).resolve()


def check_out(ref: str, near: Path, scratch: Path) -> Checkout:
    """Copy `ref` from the repository that holds `near` or this folder, without changing it."""
    if shutil.which("git") is None:
        raise UserError("--base-ref needs git, which is not installed.", "Install git.")
    asked = [_git(place, "rev-parse", "--show-toplevel") for place in (near, Path.cwd())]
    top = next((done for done in asked if done.returncode == 0), None)
    if top is None:
        raise UserError(
            f"--base-ref needs a git repository: {_complaint(asked[0])}.",
            "Run it inside the working tree that holds the code.",
        )
    working = Path(os.fsdecode(top.stdout).removesuffix("\n")).resolve()
    # In two steps, since a ref such as `:/text` would take a suffix as part of itself.
    commit = ref
    for suffix in ("", "^{commit}"):
        found = _git(working, "rev-parse", "--verify", "--end-of-options", commit + suffix)
        commit = found.stdout.decode(errors="replace").strip()
        if found.returncode or not commit.isalnum():
            raise UserError(
                f"--base-ref {ref!r} is not a commit of {working}.",
                "Check the name, or fetch it: a CI checkout often holds only one commit.",
            )
    copy = scratch.resolve() / "base" / (working.name or "tree")
    copy.mkdir(parents=True)
    # An index of our own leaves the user's alone. `git archive` would drop export-ignore files.
    index = {"GIT_INDEX_FILE": str(scratch.resolve() / "index")}
    plain = ("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false")
    for step in (("read-tree", commit), ("checkout-index", "--all", f"--prefix={copy}/")):
        done = _git(working, *plain, *step, **index)
        if done.returncode:
            raise UserError(
                f"Cannot check out {ref!r}: {_complaint(done)}.",
                "Check that the commit is fetched whole, and that the temporary folder has room.",
            )
    folders = {file.parent for file in _listed(working, "ls-files", "-z", "--", "*/__init__.py")}
    # Deeper ones are mostly vendored copies and test data, which nothing is meant to import.
    packages = {
        folder.name: str(folder.parent)
        for folder in sorted(folders)
        if folder.parent not in folders and (len(folder.parts) <= 2 or folder.parent.name == "src")
    }
    # Single modules and namespace packages have no __init__.py to be found by.
    changed = {
        str(file.relative_to(folder)): str(folder)
        for file in _listed(working, "diff-index", "--name-only", "-z", commit, "--", "*.py")
        for folder in file.parents
        if folders.isdisjoint((folder, *folder.parents))
    }
    return Checkout(commit=commit, working=working, copy=copy, packages=packages, changed=changed)


def _listed(working: Path, *arguments: str) -> list[PurePosixPath]:
    """The files that a git command names, apart from tests and other people's code."""
    names = os.fsdecode(_git(working, *arguments).stdout).split("\0")
    others = ("tests/", "test/", "third_party/", "vendor/")
    return [PurePosixPath(name) for name in names if name and not name.startswith(others)]


def _git(folder: Path, *arguments: str, **variables: str) -> "subprocess.CompletedProcess[bytes]":
    return subprocess.run(
        ["git", "-C", str(folder), *arguments],
        env={**os.environ, **variables},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )


def _complaint(done: "subprocess.CompletedProcess[bytes]") -> str:
    return " ".join(done.stderr.decode(errors="replace").split())[:400].rstrip(".")

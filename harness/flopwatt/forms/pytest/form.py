"""Tests that use the fixture `benchmark` or `flopwatt`, as cases."""

from __future__ import annotations

import hashlib
import os
import re
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from flopwatt import plugins
from flopwatt.backends.base import Device
from flopwatt.core.plan.form import Form
from flopwatt.core.plan.hub_names import is_model_folder, names_hub
from flopwatt.core.plan.records import Case, Item, Target
from flopwatt.core.plan.suites import suite_names
from flopwatt.core.plan.workloads import file_digest
from flopwatt.schema.errors import UserError
from flopwatt.schema.precision import UNSTATED
from flopwatt.schema.pytest_benchmark import BACKEND, DEVICE, case_of
from flopwatt.schema.result import Work

if TYPE_CHECKING:
    from flopwatt.backends.base import Backend
    from flopwatt.core.runner.setup import Ready

FORM = "pytest"
# A test chooses its own runtime and device, so it has the target of pytest-benchmark's results.
TARGET = Target(backend=BACKEND, device=Device(slot=DEVICE))

_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py")
_USES_FIXTURE = re.compile(r"\bdef \w+\([^)]*\b(benchmark|flopwatt)\b")
_DEFINES_WORKLOAD = re.compile(
    r"\bflopwatt\.(benchmark|workload)\b|^from flopwatt import .*\b(benchmark|workload)\b"
    r"|^@(?!.*\bmark\.)[\w.]*\b(benchmark|workload|kernel)\b",
    re.MULTILINE,
)


def split_node(what: str) -> tuple[Path, str]:
    """The path in `file.py::test`, and the rest."""
    path, colons, rest = what.partition("::")
    return Path(path).expanduser(), colons + rest


def names_tests(what: str) -> bool:
    """Whether WHAT is a node id, a folder or a file of tests. Nothing is imported."""
    if names_hub(what):
        return False
    path, node = split_node(what)
    if os.path.isdir(path):  # noqa: PTH112
        workloads = plugins.registered(plugins.WORKLOADS)
        named = what.strip().lower() in {"", *workloads, *suite_names(workloads)}
        # Another form may take a folder, such as a saved model's.
        return not named and not is_model_folder(path) and any(path.rglob("*.py"))
    if path.suffix != ".py" or node:
        return path.suffix == ".py"
    with suppress(OSError, ValueError):
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        tests = _TEST_FILE.fullmatch(path.name) or _USES_FIXTURE.search(text)
        return bool(tests) and not _DEFINES_WORKLOAD.search(text)
    return False


class Collected(Struct, frozen=True, kw_only=True):
    cases: tuple[Case, ...]
    # How many selected tests use neither fixture.
    others: int
    # How many benchmarks -k, -m or a plugin left out.
    deselected: int
    # Why files could not be collected.
    errors: tuple[str, ...]
    versions: dict[str, str]


class CollectTests(Struct, frozen=True):
    what: str
    # pytest's own -k.
    keyword: str | None

    def perform(self) -> Collected:
        if not (find_spec("pytest") and find_spec("pytest_benchmark")):
            raise UserError(
                f"{self.what} needs pytest and pytest-benchmark, which are not both installed.",
                "Run `pip install pytest-benchmark`, or install flopwatt with its `pytest` extra.",
            )
        from flopwatt.forms.pytest.sessions import VERSIONS, collect

        found = collect(*split_node(self.what), self.keyword)
        cases = tuple(_case(name, file) for name, file in found.benchmarks.items())
        return Collected(
            cases=cases,
            others=found.others,
            deselected=found.deselected,
            errors=tuple(found.errors),
            versions=VERSIONS,
        )


def _case(name: str, file: Path) -> Case:
    case_id = case_of(name)
    return Case(
        id=case_id,
        workload=case_id.partition("[")[0],
        params={},
        precision=UNSTATED,
        # As for a callable, the code is left out. So is the file, which two sides may name apart.
        fingerprint=hashlib.sha256(case_id.partition("::")[2].encode()).hexdigest()[:16],
        work=Work(),
        memory_bytes=0,
        file=str(file),
        file_digest=file_digest(str(file)),
        form=FORM,
        details=name.encode(),
        # It stands for plain Python, and loads no runtime.
        backend="numpy",
        has_reference=False,
        own_code=True,
    )


class PytestForm(Form):
    """It recognises nothing, since only `ab` takes tests: it asks for `CollectTests`."""

    def ready(
        self, item: Item, backend: Backend, threads: int, reference: bytes, serve: bool
    ) -> Ready:
        from flopwatt.forms.pytest.call import ready

        return ready(item)


form = PytestForm()

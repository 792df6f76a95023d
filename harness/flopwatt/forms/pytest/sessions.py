"""Runs pytest inside a worker, with the project's own configuration."""

import io
import os
import sys
import tempfile
from collections.abc import Generator, Sequence
from contextlib import redirect_stderr, redirect_stdout
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pytest

from flopwatt.core.plan.project import make_importable, source_folders
from flopwatt.forms.callable.call import seed
from flopwatt.schema.errors import UserError

VERSIONS = {name: version(name) for name in ("pytest", "pytest-benchmark")}

# A project's `addopts` may set these, by the names under which each plugin keeps them.
_OVERRULED = {
    # The test must run here, once, and untraced.
    "numprocesses": 0,
    "dist": "no",
    "forked": False,
    "reruns": 0,
    "no_cov": True,
    "usepdb": False,
    # pytest-timeout would count the time for which the process is frozen.
    "timeout": 0,
    # These choose tests by what an earlier session did.
    "lf": False,
    "stepwise": False,
    "benchmark_skip": False,
    "benchmark_disable": False,
    # A report of one test must not replace the project's own.
    "xmlpath": None,
    "benchmark_json": None,
    "benchmark_save": None,
    "benchmark_autosave": None,
    "benchmark_histogram": None,
    "benchmark_cprofile": None,
    "benchmark_compare": None,
    "benchmark_compare_fail": None,
}


class SeedTorch:
    """An import hook. `seed` leaves out PyTorch until it is loaded, which only a test should do."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name) if name == "torch" else None
        if spec is None or spec.loader is None:
            return None
        load = spec.loader.exec_module

        def load_and_seed(module: Any) -> None:
            load(module)
            module.manual_seed(0)

        spec.loader.exec_module = load_and_seed  # type: ignore[method-assign]
        return spec


class Session:
    """A plugin for one `pytest.main`."""

    def __init__(self) -> None:
        # Why files could not be collected.
        self.errors: list[str] = []

    def run(self, path: Path, arguments: Sequence[str]) -> tuple[int, str]:
        """pytest's exit status, and what it printed to stderr."""
        path = path.resolve()
        make_importable(*source_folders(path if path.is_dir() else path.parent))
        # A file may draw data as it loads.
        seed()
        if SeedTorch not in sys.meta_path:
            sys.meta_path.insert(0, SeedTorch)
        errors = io.StringIO()
        with (
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
            redirect_stdout(io.StringIO()),
            redirect_stderr(errors),
        ):
            own = [
                # The two sides may run the same test at once, in the same folder.
                *("--basetemp", f"{scratch}/temp", "-o", f"cache_dir={scratch}/cache"),
                f"--benchmark-storage=file://{scratch}/saved",
                # flopwatt is a plugin, and was imported before pytest started.
                *("-W", "ignore::pytest.PytestAssertRewriteWarning", "--color=no"),
            ]
            status = pytest.main([*own, *arguments], plugins=[self])
        return status, " ".join(errors.getvalue().split())

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config
    ) -> Generator[None, None, None]:
        _overrule(early_config.known_args_namespace)
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, Any]:
        _overrule(config.option)
        return (yield)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.errors.append(f"{report.nodeid}: {failure_of(report)}")


class Collection(Session):
    def __init__(self) -> None:
        super().__init__()
        # The file of each, by its name.
        self.benchmarks: dict[str, Path] = {}
        self.others = self.deselected = 0

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self.deselected += sum(map(_is_benchmark, items))

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        for item in session.items:
            if _is_benchmark(item):
                self.benchmarks[name_of(item, session.startpath)] = item.path
            else:
                self.others += 1


def _is_benchmark(item: pytest.Item) -> bool:
    return "benchmark" in getattr(item, "fixturenames", ())


def collect(path: Path, node: str, keyword: str | None) -> Collection:
    """Raises `UserError` if pytest cannot start. A node that does not exist gives no tests."""
    found = Collection()
    chosen = [f"-k={keyword}"] if keyword else []
    status, said = found.run(path, ["--collect-only", *chosen, f"{path.resolve()}{node}"])
    broken = status in (pytest.ExitCode.USAGE_ERROR, pytest.ExitCode.INTERNAL_ERROR)
    if broken and not found.errors and "not found: " not in said:
        raise UserError(
            f"pytest cannot start: {said.rstrip('.') or 'it had an internal error'}.",
            "Mend that, so that `pytest --collect-only` works.",
        )
    return found


def name_of(item: pytest.Item, start: Path) -> str:
    """Its node id from the starting folder: pytest's root moves when a change adds an ini file."""
    if not item.path.is_relative_to(start):
        return item.nodeid
    # A parameter may be a path within the tree, and each side's tree is in another place.
    test = item.nodeid.partition("::")[2].replace(os.path.join(start, ""), "")  # noqa: PTH118
    return f"{item.path.relative_to(start).as_posix()}::{test}"


def failure_of(report: pytest.CollectReport | pytest.TestReport) -> str:
    """The error, without its traceback."""
    if crash := getattr(report.longrepr, "reprcrash", None):
        place = f"{os.path.basename(crash.path)}, line {crash.lineno}"  # noqa: PTH119
        return f"{crash.message.strip().splitlines()[0]} ({place})"
    lines = report.longreprtext.strip().splitlines()
    marked = [line[1:].strip() for line in lines if line.startswith("E ")]
    return marked[-1] if marked else " ".join(lines)


def _overrule(options: object) -> None:
    for name, value in _OVERRULED.items():
        if hasattr(options, name):
            setattr(options, name, value)

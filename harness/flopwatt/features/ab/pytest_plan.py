"""One side's plan, where WHAT names pytest's tests."""

import os
from dataclasses import replace

from flopwatt.core.plan.records import Item
from flopwatt.core.runner.discovery import ask_users_code
from flopwatt.core.runner.machine import describe_machine, usable_cores
from flopwatt.core.runner.planning import Plan, new_run
from flopwatt.core.runner.request import DEFAULT_TIMEOUT_S, Request
from flopwatt.core.workers.worker import Launcher
from flopwatt.forms.pytest.form import TARGET, Collected, CollectTests, split_node
from flopwatt.output.units import count
from flopwatt.schema.errors import UserError
from flopwatt.schema.run import Selection

_UNCOPIED = " The ref's folder has no untracked files, built extensions or submodules."


def plan_tests(request: Request, launcher: Launcher, *, is_base: bool) -> Plan:
    """Raises `UserError`. In BASE, a file that cannot be collected only makes its tests new."""
    what, keyword = request.selection.what, request.selection.keyword
    path, node = split_node(what)
    if request.selection != Selection(what=what, keyword=keyword):
        raise UserError(
            "Tests choose their own parameters, precision, runtime and device.",
            "Leave those options out, and choose tests with -k or as in `file.py::test`.",
        )
    if not os.path.exists(path):  # noqa: PTH110
        raise UserError(f"There is no {path}.", "Check the path.")
    # Workers keep JAX to the CPU unless their target needs more. A test gets what pytest gives it.
    platforms = {"JAX_PLATFORMS": os.environ.get("JAX_PLATFORMS", "")}
    launcher = replace(launcher, variables={**platforms, **launcher.variables})
    found = ask_users_code(CollectTests(what, keyword), what, launcher, request.timeout_s)
    in_copy = launcher.folder is not None
    if found.errors and not (is_base and found.cases):
        raise UserError(
            f"pytest cannot collect {found.errors[0].rstrip('.')}.",
            f"Correct the file, or install what it imports.{_UNCOPIED * in_copy}",
        )
    if not found.cases:
        chosen = path.name + node + (f" -k {keyword!r}" if keyword else "")
        if found.deselected and not keyword:
            raise UserError(
                f"pytest's settings deselect every benchmark in `{chosen or '.'}`.",
                "Overrule the -m or -k in `addopts`, as in PYTEST_ADDOPTS=\"-m ''\".",
            )
        raise UserError(
            f"`{chosen or '.'}` selects no test that uses the fixture `benchmark` or `flopwatt`.",
            "Include a test that both sides have."
            if is_base
            else "Check the name: `pytest --collect-only -q` lists the tests.",
        )
    threads, timeout_s = request.threads or usable_cores(), request.timeout_s or DEFAULT_TIMEOUT_S
    items = tuple(Item(case=case, target=TARGET, threads=threads) for case in found.cases)
    suite = path.resolve().stem
    return Plan(
        items=items,
        targets=(TARGET,),
        run=new_run(request, suite, describe_machine(), found.versions, items, 1, threads),
        path=None,
        replace=False,
        launcher=launcher,
        rounds=1,
        threads=threads,
        timeout_s=timeout_s,
        startup_s={},
        notes=tuple(_notes(found, is_base, in_copy)),
    )


def _notes(found: Collected, is_base: bool, in_copy: bool) -> list[str]:
    if is_base:
        why = f"Its tests count as new.{_UNCOPIED * in_copy}"
        return [f"BASE cannot collect {error.rstrip('.')}. {why}" for error in found.errors]
    left_out = {
        "without the fixture `benchmark` or `flopwatt`": found.others,
        "that pytest deselected": found.deselected,
    }
    return [f"Left out {count(n, 'test')} {why}." for why, n in left_out.items() if n]

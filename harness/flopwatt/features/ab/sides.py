"""Makes each side's plan, using that side's interpreter, variables and code."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from msgspec import structs

from flopwatt.core.plan.groups import NoRanks
from flopwatt.core.plan.hub_names import has_weights, is_model_folder, names_hub
from flopwatt.core.plan.records import Target
from flopwatt.core.runner.planning import Plan, make_plan
from flopwatt.core.runner.request import Request
from flopwatt.core.runner.revision import describe_git
from flopwatt.core.workers.worker import THREAD_VARIABLES, Launcher, WorkerFailed
from flopwatt.features.ab.checkout import Checkout, check_out
from flopwatt.features.ab.interpreter import find_python, lend_flopwatt
from flopwatt.features.ab.pytest_plan import plan_tests
from flopwatt.forms.pytest.form import names_tests, split_node
from flopwatt.schema.errors import UserError
from flopwatt.schema.privacy import scrub
from flopwatt.schema.run import Git

# The user may set these: they choose the devices found, and are then narrowed to one device.
_CHOOSING = ("CUDA_VISIBLE_DEVICES", "JAX_PLATFORMS")


@dataclass(frozen=True, kw_only=True)
class SideOptions:
    """The options that the user gave for one side."""

    what: str
    python: str | None = None
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    options: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Side:
    # `BASE` or `NEW`.
    name: str
    label: str
    plan: Plan
    # Given a worker's modules, says how many are this side's own, or raises `UserError`.
    prove: Callable[[Mapping[str, str]], int] | None = None


def plan_sides(
    request: Request, base: SideOptions, new: SideOptions, ref: str | None, scratch: Path
) -> tuple[Side, Side]:
    """`scratch` must outlive the workers."""
    checkout, base_what, origin = None, base.what, ""
    borrowed = False
    if ref is not None:
        tests = names_tests(base.what)
        folder, path, node = _located(base.what)
        checkout = check_out(ref, folder, scratch)
        origin = f"at {ref} ({checkout.commit[:10]})"
        if is_model_folder(path):
            # Weights are seldom committed, and are too large to copy.
            twin = checkout.twin(path)
            if is_model_folder(twin) and has_weights(twin) == has_weights(path):
                base_what = str(twin)
            else:
                base_what, origin = str(path), f"of the working tree, on the code {origin}"
        elif path.suffix or tests:
            if borrowed := checkout.borrow(path, tests=tests):
                origin = f"of the working tree, on the code {origin}"
            base_what = f"{checkout.twin(path)}{node}"
    plan_base = _prepare("BASE", request, base, base_what, origin, checkout, scratch)
    here = "in the working tree" * bool(ref)
    plan_new = _prepare("NEW", request, new, new.what, here, checkout, scratch)
    # One after the other, since discovery opens devices, and some admit only one process.
    # NEW is planned first, since an error in the user's own tree is easier to act on.
    second, first = plan_new(), plan_base()
    if checkout is None:
        return first, second
    return (
        _made_on(first, Git(commit=checkout.commit, dirty=borrowed)),
        _made_on(second, describe_git(checkout.working, os.environ)),
    )


def _located(what: str) -> tuple[Path, Path, str]:
    """The folder that WHAT is in, or names; its path; and any `::test` after that."""
    if names_hub(what):
        # Like a workload's name, it leads to no file.
        return Path.cwd().resolve(), Path(), ""
    tests = names_tests(what)
    path, node = split_node(what) if tests else (Path(what).expanduser(), "")
    if tests and path.is_dir():
        return path.resolve(), path.resolve(), node
    return path.parent.resolve(), path.parent.resolve() / path.name, node


def _made_on(side: Side, git: Git | None) -> Side:
    return replace(side, plan=replace(side.plan, run=structs.replace(side.plan.run, git=git)))


def _prepare(
    name: str,
    request: Request,
    asked: SideOptions,
    what: str,
    origin: str,
    checkout: Checkout | None,
    scratch: Path,
) -> Callable[[], Side]:
    check_variables(name, asked.variables, ())
    launcher, software = Launcher(), {}
    if asked.python is not None:
        flag = f"--{name.lower()}-python"
        python, software["python"] = find_python(flag, asked.python, asked.variables)
        launcher = Launcher(python=python)
    first: list[Path] = []
    prove = None
    if asked.python is not None or checkout is not None:
        first.append(lend_flopwatt(scratch / "lent"))
    if checkout is not None:
        tree = checkout.copy if name == "BASE" else checkout.working
        first += checkout.import_path(tree, _located(asked.what)[0])
        prove = partial(checkout.prove, name, tree)
        if name == "BASE":
            launcher = replace(launcher, folder=checkout.twin(Path.cwd().resolve()))
            checkout.twin(Path.cwd().resolve()).mkdir(parents=True, exist_ok=True)
    variables = dict(asked.variables)
    if first:
        given = variables.get("PYTHONPATH", os.environ.get("PYTHONPATH", ""))
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, [*map(str, first), given]))
    launcher = replace(launcher, variables=variables)
    options = {**request.selection.options, **{k: (v,) for k, v in asked.options.items()}}
    selection = structs.replace(request.selection, what=what, options=options)
    # BASE may run in another folder.
    selection = selection.with_files(lambda path: str(Path(path).expanduser().absolute()))
    request = replace(request, selection=selection)
    label = _label(asked, origin)

    def plan() -> Side:
        try:
            if names_tests(what):
                made = plan_tests(request, launcher, is_base=name == "BASE")
            else:
                made = make_plan(request, launcher=launcher, placement=NoRanks("ab"))
        except UserError as error:
            raise UserError(f"{name}: {error.cause}", error.remedy) from None
        except WorkerFailed as failure:
            if asked.python is None:
                raise
            raise UserError(
                f"{name}: flopwatt fails under {asked.python}: {failure.reason}.",
                "Install flopwatt there too, which brings the versions that it needs.",
            ) from None
        check_variables(name, asked.variables, made.targets)
        run = structs.replace(
            made.run,
            software={**made.run.software, **software},
            tags={**made.run.tags, "ab": name.lower(), "side": label},
            # `run --resume` could not make this side again.
            settings=structs.replace(made.run.settings, selection=None, rounds=None),
        )
        made = replace(made, run=run)
        return Side(name=name, label=label, plan=made, prove=prove)

    return plan


def check_variables(side: str, variables: Mapping[str, str], targets: Sequence[Target]) -> None:
    """Refuse a variable that flopwatt overrides: equal sides would be reported as no change."""
    flag = f"--{side.lower()}-env"
    for name, value in variables.items():
        if name in THREAD_VARIABLES:
            raise UserError(
                f"{flag} cannot set {name}: flopwatt gives each runtime its thread count.",
                "Make two runs with `flopwatt run --threads N`, then use `flopwatt diff`.",
            )
        for target in targets:
            needed = target.device.environment.get(name, value)
            if needed != value and name not in _CHOOSING:
                raise UserError(
                    f"{flag} cannot set {name}: {target.name} is measured with it at {needed}.",
                    "Leave it out, or choose another target with --backend and --device.",
                )


def _label(asked: SideOptions, origin: str) -> str:
    """A variable's value may be a secret, so only its name is given."""
    parts = [f"{asked.what} {origin}".strip()]
    parts += [f"under {asked.python}"] if asked.python else []
    parts += [f"{key}={value}" for key, value in asked.options.items()]
    parts += [f"with {', '.join(asked.variables)} set"] if asked.variables else []
    return scrub(", ".join(parts)).encode(errors="replace").decode()

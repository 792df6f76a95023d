"""`flopwatt.run`: the `run` command for Python programs."""

import numbers
import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import cast

from flopwatt.analysis.fidelity import limits_from
from flopwatt.commands.parsing import parse_relative_to
from flopwatt.core.job.follower import FinishedFollower
from flopwatt.core.job.roles import take_role
from flopwatt.core.plan.values import as_text
from flopwatt.core.runner.request import Request
from flopwatt.features.run.rounds import execute
from flopwatt.schema.result import Param
from flopwatt.schema.run import Run, Selection

Names = str | Iterable[str]
PathLike = str | os.PathLike[str]


def run(
    what: PathLike = "quick",
    *,
    params: Mapping[str, Param | Iterable[Param]] | None = None,
    shapes: Mapping[str, str | Iterable[int]] | None = None,
    inputs: PathLike | None = None,
    samples: PathLike | None = None,
    variants: PathLike | Iterable[PathLike] = (),
    values: Mapping[str, Param | Iterable[Param]] | None = None,
    precision: Names = (),
    backend: Names = (),
    device: Names = (),
    options: Mapping[str, Param | Iterable[Param]] | None = None,
    cache: Names = (),
    keyword: str | None = None,
    slow: bool = False,
    rounds: int | None = None,
    budget: float | None = None,
    relative_to: str | None = None,
    min_cosine: float | str | None = None,
    min_top1: float | str | None = None,
    max_kl: float | str | None = None,
    threads: int | Iterable[int] | None = None,
    timeout: float | None = None,
    meter: str | None = None,
    energy: bool = True,
    tags: Mapping[str, object] | None = None,
    output: PathLike | None = None,
    overwrite: bool = False,
    resume: PathLike | None = None,
    keep: PathLike | None = None,
) -> Run:
    """Measure a suite, a workload or a file, and return the run.

    The arguments are the command's options. `options` is keyed as in `{"torch.mode": "compile"}`;
    a list there, in `params` or as `threads` is a sweep. A file is written only with `output` or
    `resume`. Bad input raises `UserError`. A case that fails raises nothing: see `Run.failed` and
    each result's status. Under `srun` or `torchrun`, a run with a case of several ranks joins the
    job, and every task gets rank 0's run.
    """
    selection = Selection(
        what=os.fspath(what),
        params={name: _sweep(values) for name, values in (params or {}).items()},
        shapes={
            name: (shape if isinstance(shape, str) else "x".join(map(str, shape)),)
            for name, shape in (shapes or {}).items()
        },
        inputs=None if inputs is None else os.fspath(inputs),
        samples=None if samples is None else os.fspath(samples),
        variants=_paths(variants),
        values={
            name: ",".join(map(as_text, _sweep(numbers)))
            for name, numbers in (values or {}).items()
        },
        precisions=_names(precision),
        backends=_names(backend),
        devices=_names(device),
        keyword=keyword,
        slow=bool(slow),
        caches=_names(cache),
        options={
            str(name): tuple(map(as_text, _sweep(values)))
            for name, values in (options or {}).items()
        },
    )
    request = Request(
        selection=selection,
        rounds=rounds,
        budget_s=budget,
        relative_to=None if relative_to is None else parse_relative_to(str(relative_to)),
        fidelity_limits=limits_from(min_cosine=min_cosine, min_top1=min_top1, max_kl=max_kl),
        timeout_s=timeout,
        tags={str(key): str(value) for key, value in (tags or {}).items()},
        output=None if output is None else Path(output),
        overwrite=overwrite,
        resume=None if resume is None else Path(resume),
        keep=None if keep is None else Path(keep).expanduser(),
        energy=bool(energy),
        meter=meter,
    )
    if threads is not None:
        # `Request` refuses whatever is not a whole number.
        request = request.with_threads(cast("tuple[int, ...]", _sweep(threads)))
    role = take_role(request)
    if isinstance(role, FinishedFollower):
        return role.run()
    with role:
        plan = role.plan()
        for note in plan.notes:
            warnings.warn(note, stacklevel=2)
        role.finished = execute(plan, new_runner=role.runner)
    return role.finished


def _names(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(map(str, names))


def _paths(paths: PathLike | Iterable[PathLike]) -> tuple[str, ...]:
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    return tuple(os.fspath(path) for path in listed)


def _sweep(values: Param | Iterable[Param]) -> tuple[Param, ...]:
    listed = values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    return tuple(map(_plain, listed))


def _plain(value: object) -> Param:
    """NumPy's scalars, say, as values that JSON can carry."""
    if isinstance(value, bool | str):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    return float(value) if isinstance(value, numbers.Real) else str(value)

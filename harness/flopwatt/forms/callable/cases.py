"""The cases of users' own benchmarks, which are known by name and parameters alone."""

import hashlib
from collections.abc import Mapping, Sequence

import msgspec

from flopwatt.core.plan.records import CALLABLE, Case
from flopwatt.core.plan.targets import check_backends
from flopwatt.core.plan.workloads import file_digest
from flopwatt.forms.callable.benchmark import UNSTATED, Benchmark
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Param, Work


def case_id(stem: str, precision: str) -> str:
    return stem if precision == UNSTATED else f"{stem}/{precision}"


def benchmark_case(
    found: Benchmark,
    name: str,
    stem: str,
    shown: dict[str, Param],
    values: Mapping[str, Param],
    file: str | None,
) -> Case:
    """Its source is left out of the fingerprint: changes to it are what users want to compare."""
    recipe = msgspec.json.encode([CALLABLE, name, sorted(values.items())])
    return Case(
        id=case_id(stem, found.precision),
        workload=name,
        params=shown,
        precision=found.precision,
        fingerprint=hashlib.sha256(recipe).hexdigest()[:16],
        work=Work(),
        memory_bytes=0,
        file=file,
        file_digest=file_digest(file),
        form=CALLABLE,
        has_reference=False,
        own_code=True,
        backend=found.backend,
        threshold=found.threshold,
    )


def check_backend(found: Benchmark) -> None:
    try:
        check_backends([found.backend])
    except UserError as error:
        raise UserError(f"The benchmark {found.name}: {error.cause}", error.remedy) from None


def precision_notes(asked: Sequence[tuple[object, tuple[str, ...]]]) -> list[str]:
    """Of precisions asked of code that chooses its own. An error where they bear on no workload."""
    names = dict.fromkeys(
        found.name
        for found, precisions in asked
        if isinstance(found, Benchmark) and precisions not in ((), (found.precision,))
    )
    if not names:
        return []
    cause = f"A precision cannot be chosen for {', '.join(names)}, whose own code sets it."
    if all(isinstance(found, Benchmark) for found, _ in asked):
        raise UserError(cause, "Leave it out, or give the function a parameter and use -p.")
    return [cause]

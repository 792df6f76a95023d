"""Cases × targets × options: the results that a run will have."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from msgspec.structs import replace

from flopwatt.backends.built_in import backends_taking, traits_of
from flopwatt.core.plan import memory
from flopwatt.core.plan.cold import NotCold, copies_needed
from flopwatt.core.plan.groups import THIS_MACHINE, Placement, on_groups
from flopwatt.core.plan.options import (
    Options,
    backend_of,
    check_flags,
    check_known,
    combinations,
    is_in_use,
    overridden,
)
from flopwatt.core.plan.out_of_cache import one_size_each
from flopwatt.core.plan.records import Admitted, BackendReport, Case, CaseSet, Item, Target, Use
from flopwatt.core.plan.workloads import load_form
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import THREADS, Identity, Status
from flopwatt.schema.run import Machine


def check_suite(
    found: CaseSet, targets: Sequence[Target], reports: Sequence[BackendReport], flags: Options
) -> None:
    """Raise `UserError` for a fault in an entry, unless its rule keeps it from these targets."""
    for fault in found.faults:
        if any(fault.where.admits(target.device) for target in targets):
            raise UserError(fault.cause, fault.remedy)
    # Unselected devices count too, so that `--device cpu` does not make a good suite a bad one.
    devices = {report.name: report.devices for report in reports}
    for use in {use.place: use for case in found.cases for use in case.uses}.values():
        backends = {target.backend for target in targets if use.where.admits(target.device)}
        for name, values in overridden(use.options, flags).items():
            if name not in flags and backend_of(name) in backends:
                try:
                    check_known(name, values, devices[backend_of(name)])
                except UserError as error:
                    raise UserError(
                        f"{use.place}: {error.cause}",
                        f"{error.remedy} If it is for other devices, give the entry a `where`.",
                    ) from None


def backends_for(cases: Sequence[Case], selected: Sequence[str]) -> list[str]:
    """Those of the `selected` backends that could run a case."""
    if found := [name for name in selected if any(case.may_run_on(name) for case in cases)]:
        return found
    if all(suffixes := [traits_of(name).only_files for name in selected]):
        limits = (f"{n} runs only {s} files" for n, s in zip(selected, suffixes, strict=True))
        raise UserError(
            f"The backend {', and '.join(limits)}.",
            "Give such a file as WHAT or as a --variant, or leave out --backend.",
        )
    raise _no_backend(cases)


def left_out(cases: Sequence[Case], targets: Sequence[Target]) -> list[str]:
    """A note for each workload that none of the targets takes."""
    absent = {
        case.workload: " or ".join(_needed(case))
        for case in cases
        if not any(case.runs_on(target) for target in targets)
    }
    return [f"{name} is left out: the run has no {b} target." for name, b in absent.items()]


def idle(cases: Sequence[Case], targets: Sequence[Target]) -> list[str]:
    """The names of the targets that take some case, but that the suite's rules give none."""
    names = []
    for target in targets:
        uses = [use for case in cases if case.runs_on(target) for use in case.uses]
        if (
            uses
            and not target.device.chosen_by
            and not any(use.where.admits(target.device) for use in uses)
        ):
            names.append(target.name)
    return names


def _needed(case: Case) -> list[str]:
    """The backends to name to a user who has none for the case."""
    taking = [*backends_taking(case.form), *backends_taking(case.exported_as or "")]
    taking = [name for name in taking if case.may_run_on(name)]
    return [case.backend] if case.backend else taking or [case.form]


def _no_backend(cases: Sequence[Case]) -> UserError:
    backends = ", ".join(dict.fromkeys(name for case in cases for name in _needed(case)))
    return UserError(
        f"These benchmarks run only on {backends}, and the run has no such target.",
        "Change --backend or --device. `flopwatt devices` shows what is here.",
    )


def combine(
    cases: Sequence[Case],
    targets: Sequence[Target],
    machine: Machine,
    flags: Options,
    *,
    named: bool = False,
    keyword: str | None = None,
    placement: Placement = THIS_MACHINE,
) -> list[Item]:
    """Each case on each target that its rules admit, case by case and each result once.

    `named` says that the user asked for the targets' devices. `keyword` is -k, for the cases
    whose ids are finished only here.
    """
    admitted = [
        (case, target, use)
        for case in cases
        for target in targets
        for use in case.uses
        if use.where.admits(target.device) and case.runs_on(target)
    ]
    wanted = {target.name: target for _, target, _ in admitted}
    admitted = [
        (case, target, use)
        for case, target, use in admitted
        if is_in_use(target, targets, {**use.options, **flags}, named)
    ]
    used = {target.name for _, target, _ in admitted}
    unused = [target for name, target in wanted.items() if name not in used]
    if unused and (named or not admitted):
        raise _not_chosen(unused[0])
    if not admitted:
        if not any(case.runs_on(t) for case in cases for t in targets):
            raise _no_backend(cases)
        raise _ruled_out(cases, targets)
    admitted = one_size_each(_matching(on_groups(admitted, placement), keyword), machine)
    check_flags(flags, [(case, target) for case, target, _ in admitted], unused)
    items: dict[Identity, Item] = {}
    for case, target, use in admitted:
        for item in _items(case, target, use, flags):
            placed = _placed(item, placement) if case.ranks else item
            fitted = placed if placed.skip else _fitted(placed, machine, placement)
            items.setdefault(fitted.identity, fitted)
    if all(
        not case.own_demand and _too_large(case, target, machine, placement)
        for case, target, _ in admitted
    ):
        case, target, _ = min(admitted, key=lambda each: each[0].memory_bytes)
        raise memory.nothing_fits(case, _too_large(case, target, machine, placement))
    return list(items.values())


def with_threads(items: Sequence[Item], counts: Sequence[int]) -> list[Item]:
    """Each item at each count. Only several counts are a sweep."""
    if len(counts) == 1:
        return [replace(item, threads=counts[0]) for item in items]
    if own := next((item for item in items if THREADS in item.options), None):
        raise UserError(
            f"A sweep of --threads cannot be told from the option {own.target.backend}.{THREADS}.",
            "Leave the option out, or give --threads one count.",
        )
    return [item.at_threads(count) for item in items for count in counts]


def digest(items: Sequence[Item]) -> str:
    """Equal for plans that measure the same work on the same targets, in whatever order."""
    recipe: list[object] = [
        *sorted((item.identity, item.case.fingerprint, item.case.file_digest) for item in items),
        *sorted({found for item in items if (found := item.case.samples_file_digest)}),
    ]
    return hashlib.sha256(msgspec.json.encode(recipe)).hexdigest()[:16]


def _items(case: Case, target: Target, use: Use, flags: Options) -> Iterator[Item]:
    """The standard lowering comes first, then each custom kernel."""
    chosen = overridden(use.options, flags)
    form = load_form(case.form)
    kernels = [{"kernel": name} for backend, name in case.kernels if backend == target.backend]
    # A form need not subclass `Form`, and so may lack the methods that have defaults.
    how = form.conversion(case, target) if hasattr(form, "conversion") else None
    converted = {"conversion": how} if how else {}
    for kernel in ({}, *kernels):
        for options, refusal in combinations(case, target, chosen, custom=bool(kernel)):
            for cache in use.caches:
                cold = {"cache": cache} if cache == "cold" else {}
                every = {**kernel, **converted, **options, **cold}
                item = Item(case=case, target=target, options=every)
                if reason := form.refusal(item) or refusal:
                    item = replace(item, skip=reason, skip_status=Status.UNSUPPORTED)
                yield item


def _matching(admitted: Iterable[Admitted], keyword: str | None) -> list[Admitted]:
    every, wanted = list(admitted), (keyword or "").strip().lower()
    if found := [each for each in every if not each[0].ranks or wanted in each[0].id.lower()]:
        return found
    raise UserError(
        f"No case id contains {keyword!r} on these devices.",
        f"Change -k, or set the ranks with -p. The first id is {every[0][0].id}.",
    )


def _placed(item: Item, placement: Placement) -> Item:
    group = item.target.device
    item = replace(item, options=item.options | placement.options(group))
    if group.rank_obstacle:
        return replace(item, skip=group.rank_obstacle, skip_status=Status.UNSUPPORTED)
    return replace(item, skip=item.skip or placement.shortfall(item.case, group))


def _too_large(case: Case, target: Target, machine: Machine, placement: Placement) -> str | None:
    ranks = placement.ranks_here(target.device) if case.ranks else 1
    return memory.too_large(case, target.device, machine.memory_bytes, ranks=ranks)


def _fitted(item: Item, machine: Machine, placement: Placement) -> Item:
    """The item with the copies of its data that it needs, or skipped if it does not fit."""
    case, device = item.case, item.target.device
    if case.own_demand and (demand := load_form(case.form).demand(item)):
        return replace(item, demand=demand, skip=memory.unmet(demand, device, machine.memory_bytes))
    if reason := _too_large(case, item.target, machine, placement):
        return replace(item, skip=reason)
    if reason := memory.cannot_check(case, machine):
        return replace(item, skip=reason)
    if "cache" not in item.options:
        return item
    try:
        copies = copies_needed(case, device, machine.cache_bytes)
    except NotCold as refusal:
        return replace(item, skip=str(refusal))
    if reason := memory.too_large(case, device, machine.memory_bytes, copies):
        return replace(item, skip=f"with {copies:,} copies for cold caches it {reason}")
    return replace(item, copies=copies)


def _not_chosen(target: Target) -> UserError:
    option = f"{target.backend}.{target.device.chosen_by}"
    return UserError(
        f"{target.name} stands for the device that {option} names, and that is not given.",
        f"Add --option {option}=VALUE, or choose another device.",
    )


def _ruled_out(cases: Sequence[Case], targets: Sequence[Target]) -> UserError:
    rules = dict.fromkeys(str(use.where) for case in cases for use in case.uses)
    slots = dict.fromkeys(target.device.slot for target in targets)
    return UserError(
        f"No selected case applies to {', '.join(slots)}: "
        f"the suite's `where` keeps them for {', or '.join(rules)}.",
        "Change -k or --device, or run the workload by its name with -p and --precision.",
    )

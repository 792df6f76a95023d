"""Puts each case that has ranks on a group of devices."""

from collections.abc import Iterator, Sequence
from itertools import combinations, groupby
from typing import cast

from msgspec.structs import replace

from flopwatt.analysis.grouping import grouped
from flopwatt.backends.base import Device
from flopwatt.core.plan.form import RanksForm
from flopwatt.core.plan.records import ALL_RANKS, Admitted, Case, Item, Target
from flopwatt.core.plan.workloads import load_form
from flopwatt.output.units import count
from flopwatt.schema.errors import UserError

CPU_RANKS = 2
# Each is a process with a runtime loaded. No machine has more devices of a kind.
MAX_LOCAL_RANKS = 64
_OVER_LIMIT = f"the limit is {MAX_LOCAL_RANKS} ranks on one machine"


class Placement:
    """Where a case's ranks go: on this machine. A launcher's job has subclasses.

    `devices` are always the selected ones of one backend and kind, in order.
    """

    def check(self, cases: Sequence[Case]) -> None:
        """Raise `UserError` if none of them can be placed. No backend is loaded yet."""
        if all((case.ranks or 0) > MAX_LOCAL_RANKS for case in cases):
            raise UserError(
                f"{cases[0].id} has too many ranks: {_OVER_LIMIT}.",
                "Lower `ranks`, or start flopwatt on several nodes with srun or torchrun.",
            )

    def default_ranks(self, devices: Sequence[Device]) -> int:
        return CPU_RANKS if devices[0].kind == "cpu" else len(devices)

    def groups(self, case: Case, backend: str, devices: Sequence[Device]) -> list[Device]:
        """One for each of the case's results. With too few devices, the group of them all."""
        ranks = min(case.ranks or 1, MAX_LOCAL_RANKS)
        if devices[0].kind == "cpu":
            return [group_of([devices[0]] * ranks)]
        if case.every_pair and len(devices) > 2:
            return [group_of(pair) for pair in combinations(devices, 2)]
        return [group_of(devices[:ranks])]

    def shortfall(self, case: Case, group: Device) -> str | None:
        """Why the case is skipped on that group, if it is."""
        if (case.ranks or 0) > MAX_LOCAL_RANKS:
            return _OVER_LIMIT
        if case.ranks != (found := len(group.members)):
            return f"needs {case.ranks} {group.kind} devices, and the run has {found}"
        cards = [member.pci for member in group.members if (member.uuid or "").startswith("MIG-")]
        if len(set(cards)) < len(cards):
            return "NCCL takes one rank for each card, and these are MIG slices of the same one"
        return None

    def ranks_here(self, group: Device) -> int:
        """How many of its ranks use this host's memory and cores."""
        return len(group.members)

    def cores_here(self, usable: int) -> int:
        """How many cores those ranks have between them, where this process has `usable`."""
        return usable

    def options(self, group: Device) -> dict[str, str]:
        """What the placement adds to the identity of a result on that group."""
        return {}

    def metered(self, target: Target) -> Device:
        """The device, or group of them, whose power this process reads for the target."""
        return target.device


THIS_MACHINE = Placement()


class NoRanks(Placement):
    """For a command that measures one device at a time."""

    def __init__(self, command: str) -> None:
        self._command = command

    def check(self, cases: Sequence[Case]) -> None:
        ranked = [case for case in cases if case.ranks is not None]
        if ranked:
            others = ", or choose the other cases with -k" if len(ranked) < len(cases) else ""
            raise UserError(
                f"`flopwatt {self._command}` takes no case that has ranks, such as {ranked[0].id}.",
                f"Measure it with `flopwatt run`{others}.",
            )


def on_groups(admitted: Sequence[Admitted], placement: Placement) -> Iterator[Admitted]:
    """`admitted`, with the single devices of each case that has ranks replaced by their groups."""
    for _, entries in groupby(admitted, lambda each: each[0].id):
        ours = list(entries)
        if (case := ours[0][0]).ranks is None:
            yield from ours
            continue
        kinds = grouped(ours, lambda each: (each[1].backend, each[1].device.kind, id(each[2])))
        for alike in kinds.values():
            _, first, use = alike[0]
            devices = [target.device for _, target, _ in alike]
            sized = case
            if case.ranks == ALL_RANKS:
                form = cast(RanksForm, load_form(case.form))
                sized = form.with_ranks(case, placement.default_ranks(devices))
            for group in placement.groups(sized, first.backend, devices):
                yield sized, Target(backend=first.backend, device=group), use


def group_of(members: Sequence[Device]) -> Device:
    """The device that stands for them together. It can do only what all of them can."""
    first = members[0]
    distinct = list({member.slot: member for member in members}.values())
    if len(distinct) == 1:
        return replace(first, members=tuple(members))
    return replace(
        first,
        members=tuple(members),
        environment=_environment(distinct),
        slot=f"{first.kind}:{_numbers([member.slot.partition(':')[2] for member in distinct])}",
        name=" + ".join(dict.fromkeys(filter(None, (each.name for each in distinct)))) or None,
        uuid=None,
        pci=None,
        locator=None,
        memory_bytes=min(member.memory_bytes or 0 for member in distinct) or None,
        precisions=tuple(p for p in first.precisions if all(p in m.precisions for m in distinct)),
        forms=tuple(form for form in first.forms if all(form in m.forms for m in distinct)),
        exclusive=any(member.exclusive for member in distinct),
    )


def group_notes(items: Sequence[Item], cores: int, placement: Placement) -> list[str]:
    """What makes the figures of the planned groups easy to misread."""
    groups = [item.target.device for item in items if item.case.ranks and item.skip is None]
    notes = [
        f"{group.slot} mixes models ({group.name}), and the slowest sets the pace. "
        "Choose the devices with --device."
        for group in groups
        if len({member.name for member in group.members}) > 1
    ]
    linked = {group.kind for group in groups if len(group.members) > 1}
    notes += [
        f"{group.slot} is a single rank, so no link is measured there."
        for group in groups
        if group.kind not in linked
    ]
    cores = placement.cores_here(cores)
    if (ranks := max(map(placement.ranks_here, groups), default=0)) > cores:
        notes.append(
            f"{ranks} ranks share {count(cores, 'usable core')}, "
            "so their times include waiting for one."
        )
    return list(dict.fromkeys(notes))


def _environment(members: Sequence[Device]) -> dict[str, str]:
    """A variable that differs between the members, as their visible card does, lists them all."""
    return {
        name: ",".join(dict.fromkeys(member.environment[name] for member in members))
        for name in members[0].environment
        if all(name in member.environment for member in members)
    }


def _numbers(indices: Sequence[str]) -> str:
    """`0-2+5` for 0, 1, 2 and 5. It has no comma, since slots go into lists."""
    runs = [[indices[0]]]
    for index in indices[1:]:
        if (last := runs[-1][-1]).isdecimal() and index == str(int(last) + 1):
            runs[-1].append(index)
        else:
            runs.append([index])
    return "+".join(run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)

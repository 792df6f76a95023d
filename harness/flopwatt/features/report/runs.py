"""The runs of a report, as every section sees them: their targets, machines and branches."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from flopwatt.analysis.grouping import grouped
from flopwatt.features.outliers.nodes import natural_order
from flopwatt.features.outliers.view import NodeWithoutResult
from flopwatt.features.report.content import Origin
from flopwatt.features.report.standings import MOST_LIKE_MACHINES, Standing, by_version
from flopwatt.output.caveats import UNCHECKED, caveats
from flopwatt.output.escape import plain
from flopwatt.output.labels import named, target_label
from flopwatt.output.units import abridged, count
from flopwatt.schema.cautions import Caution, name_of
from flopwatt.schema.fidelity import FidelityLimits
from flopwatt.schema.folders import started_utc
from flopwatt.schema.run import Run
from flopwatt.series.current import Current, current
from flopwatt.series.entries import CaseFamily, ResultEntry, TargetKey, entries
from flopwatt.series.namesakes import told_apart
from flopwatt.series.revisions import branch_of, on_main_branch
from flopwatt.series.selection import GivenRuns, select, without_copies

NO_BRANCH = "no branch"
# How many branches besides the main one have their latest figures drawn. A store may hold hundreds.
_MOST_BRANCHES = 5
# And how many fingerprints of one case. Each edit of a user's workload may make another.
_MOST_VERSIONS = 5
# How many things to name in one sentence.
NAMED = 3
_ALSO_A_CAVEAT = name_of(Caution.CHANGED_ARGUMENT)


class SourceFacts(NamedTuple):
    """What the command's arguments say besides their runs."""

    # The nodes that `fleet` folders list without a result.
    lacking: Sequence[NodeWithoutResult] = ()
    # The wrong outputs of attempts that were run again, by their folder.
    attempts: Mapping[str, Sequence[Run]] = {}


class ReportRuns:
    """The runs as every section sees them."""

    def __init__(
        self,
        given: GivenRuns,
        facts: SourceFacts | None = None,
        limits: FidelityLimits | None = None,
    ) -> None:
        # They replace those that the runs were given.
        self.limits = limits
        self.given = without_copies(given)
        self.runs = sorted((run for own in self.given.values() for run in own), key=started_utc)
        self.facts = facts or SourceFacts()
        # A search's many rough trials have their own section, and are no targets.
        self.entries = [entry for entry in entries(self.runs) if not entry.result.is_tune]
        self.names = _names(list(dict.fromkeys(entry.target for entry in self.entries)))
        self._unconverted = _names(list(dict.fromkeys(t.unconverted for t in self.names)))
        self.index = {target: number for number, target in enumerate(self.names)}
        selected, main = select(self.given), on_main_branch(self.runs)[0]
        self.machines = selected.machines
        self._main, self._counted = set(map(id, main)), set(map(id, selected.runs))
        counted = list(dict.fromkeys(map(self.branch, [*main, *selected.runs])))
        branches = dict.fromkeys(map(self.branch, reversed(self.runs)))
        self._other_branches = [name for name in branches if name not in counted]
        # The choices of the branch filter: the main and named ones, then the newest of the others.
        self.branch_names = counted + self._other_branches[:_MOST_BRANCHES]
        recent = [entry for entry in self.entries if self.branch(entry.run) in self.branch_names]
        versions = list(by_version(current(recent, self.machines)))
        # Where each series stands on each machine, for these branches.
        self.current = [state for each in versions for state in each[-_MOST_VERSIONS:]]
        self.latest = [state.latest for state in self.current]
        self._states: dict[str, list[tuple[str, list[Current]]]] = {}
        # Of those, the ones whose case has not done other work since.
        self.newest = [each[-1] for each in versions]
        self._undrawn = sum(len(each[:-_MOST_VERSIONS]) for each in versions)
        by_hardware = grouped(self.runs, lambda run: run.machine.hardware)
        self._like = {name: set(map(self.machine, own)) for name, own in by_hardware.items()}
        self._crowded = [n for n, like in self._like.items() if len(like) > MOST_LIKE_MACHINES]
        # The choices of the machine filter.
        self.machine_names = [
            *map(median_machine, self._crowded),
            *sorted(set().union(*self._like.values()), key=natural_order),
        ]

    def machine(self, run: Run) -> str:
        return plain(self.machines.name(run))

    def branch(self, run: Run) -> str:
        return plain(branch_of(run) or NO_BRANCH)

    def on_main(self, run: Run) -> bool:
        return id(run) in self._main

    def counts(self, run: Run) -> bool:
        """Whether the run is of the main branch, or was named."""
        return id(run) in self._counted

    def label(
        self, entry: ResultEntry, machine: str | None = None, *, unconverted: bool = False
    ) -> str:
        """The target's name, with its machine and branch where the name alone leaves them open."""
        target, run, _ = entry
        name = self._unconverted[target.unconverted] if unconverted else self.names[target]
        if len(self._like[run.machine.hardware]) > 1:
            name = f"{machine or self.machine(run)} {name}"
        return name if self.on_main(run) else f"{name}, branch {self.branch(run)}"

    def origin(self, found: ResultEntry | Standing) -> Origin:
        """For `ChartSeries(**view.origin(entry), y=...)`."""
        entry = found.entry if isinstance(found, Standing) else found
        if isinstance(found, Standing) and found.peers:
            machine, name = median_machine(entry.target.hardware), self.label(entry, "median")
        else:
            machine, name = self.machine(entry.run), self.label(entry)
        return Origin(
            target=self.index[entry.target],
            machine=machine,
            branch=self.branch(entry.run),
            off_main=not self.on_main(entry.run),
            name="" if name == self.names[entry.target] else name,
        )

    def lines(self, found: Iterable[Standing]) -> list[tuple[Origin, list[Standing]]]:
        """The standings of each target, machine and branch."""
        groups = grouped(found, lambda standing: tuple(self.origin(standing).values()))
        return [(self.origin(line[0]), line) for line in groups.values()]

    def notes(self) -> list[str]:
        """A line for each way in which results are merged or left out, for the top of the page."""
        notes = self.machines.notes()
        notes += [
            f"{len(self._like[name]):,} machines are {name}. Charts and cards show their median "
            "for each case; Fleet, Soak and the tables of failures and warnings cover each one."
            for name in self._crowded
        ]
        if aside := [self.branch(run) for run in reversed(self.runs) if not self.counts(run)]:
            notes.append(
                f"{len(aside):,} of {len(self.runs):,} runs are not of the main branch "
                f"({abridged(list(dict.fromkeys(aside)), NAMED)}). They count in a card only "
                "when their branch is chosen."
            )
        if older := len(self._other_branches[_MOST_BRANCHES:]):
            notes.append(
                f"Only the {_MOST_BRANCHES} newest of those branches are drawn. To see one of the "
                f"other {older:,}, name its runs."
            )
        if self._undrawn:
            notes.append(
                f"Only the {_MOST_VERSIONS} newest fingerprints of a case are drawn, which leaves "
                f"out {count(self._undrawn, 'result')}. To see one, name its run."
            )
        timed = [state for state in self.current if state.latest.result.is_bench]
        if any(len(state.repeats) > 1 for state in timed):
            notes.append(
                "Runs of the same code and software on one machine are repeats, and give their "
                "median. Distributions, traces and rooflines are of the newest."
            )
        if superseded := sum(state.superseded for state in timed):
            notes.append(
                f"Only History has the {count(superseded, 'earlier result')} that had other "
                "code, software or tags, failed, or came before a failure."
            )
        return notes

    def states(self, kind: str = "bench") -> list[tuple[str, list[Current]]]:
        """As `cases`, for where each series stands."""
        if kind not in self._states:
            by_entry = {id(state.latest): state for state in self.current}
            self._states[kind] = [
                (title, [by_entry[id(entry)] for entry in found])
                for title, found in self.cases(self.latest, kind)
            ]
        return self._states[kind]

    def cases(
        self, found: Iterable[ResultEntry], kind: str = "bench"
    ) -> list[tuple[str, list[ResultEntry]]]:
        """The ok entries of one kind, in groups of like work, each with its title."""
        timed = (entry for entry in found if entry.result.ok and entry.result.kind == kind)
        groups = grouped(timed, lambda entry: entry.work)
        titles = {}
        for (family, case), works in grouped(groups, lambda work: work[:2]).items():
            examples = [groups[work][-1] for work in works]
            for entry, words in zip(examples, told_apart(examples), strict=True):
                title = with_conditions(named(case, entry.result.label or ""), family)
                titles[entry.work] = plain(f"{title}, {words}" if words else title)
        return [(titles[work], group) for work, group in groups.items()]


def median_machine(hardware: str) -> str:
    """What the machine filter calls the median of many like machines."""
    return plain(f"median of {hardware}")


def with_conditions(text: str, family: CaseFamily) -> str:
    kind = "" if family.kind == "bench" else f" ({family.kind})"
    return text + kind + (f", {family.cache} caches" if family.cache else "")


def marks(found: Iterable[ResultEntry]) -> str:
    """The caveats and warnings to show beside a figure that comes from these entries."""
    words = []
    for _, run, result in found:
        words += caveats(result)
        words += [name for name in map(name_of, result.warnings) if name != _ALSO_A_CAVEAT]
        words += [UNCHECKED.label] if result.relative_error is None else []
        words += [] if run.complete else ["incomplete run"]
    return plain(", ".join(dict.fromkeys(words)))


def _names(targets: Sequence[TargetKey]) -> dict[TargetKey, str]:
    """A name for each target, with only as much detail as makes it unique."""
    several = len({target.hardware for target in targets}) > 1
    alike = grouped(targets, lambda target: target[:3])
    names = {}
    for target in targets:
        options = dict(target.options)
        twins = alike[target[:3]]
        if any(twin.device_name != target.device_name for twin in twins):
            options["device"] = target.device_name or "unknown"
        if any(twin.threads != target.threads for twin in twins):
            options["run threads"] = str(target.threads or "default")
        label = target_label(target.name, options)
        names[target] = plain(f"{label} on {target.hardware}" if several else label)
    return names

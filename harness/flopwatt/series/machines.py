"""Which runs were made on the same machine.

A host name does not settle it: a CI runner may get a new name each night.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from itertools import chain, pairwise

from flopwatt.analysis.grouping import grouped
from flopwatt.schema.folders import started_utc
from flopwatt.schema.run import NODE_TAG, Run
from flopwatt.series.jobs import job_name, job_nodes
from flopwatt.series.revisions import commit_of

# Runs of one commit that start this close together are a survey of machines, and not a history.
_SURVEY_GAP = timedelta(hours=6)
# With no commits to go by, two hosts on two days may well be two machines.
_FEWEST_NIGHTS = 3


class Machines:
    """Names the machine of each run of some files, folders or stores.

    Hosts that were given one to an argument stay apart. Once one argument shows a renamed runner,
    the others' runs may be its too, as are those of a store of failed nights.
    """

    def __init__(self, *sources: Iterable[Run]) -> None:
        # By `id()`. Each run is held, so that its id is not reused.
        self._names: dict[int, tuple[Run, str | None]] = {}
        by_hardware: dict[str, list[list[Run]]] = {}
        for runs in sources:
            unnamed = (run for run in runs if not self._given_name(run))
            for hardware, alike in grouped(unnamed, lambda run: run.machine.hardware).items():
                by_hardware.setdefault(hardware, []).append(alike)
        # For each kind of hardware whose host name keeps changing, how many names it has had.
        self._renamed = {
            hardware: len({run.machine.host for run in chain(*parts)})
            for hardware, parts in by_hardware.items()
            if any(map(_is_renamed, parts)) and _is_renamed(list(chain(*parts)))
        }

    def name(self, run: Run) -> str:
        """Its tag or its job's nodes, or the host's name, or one name for all of a runner's."""
        names = self._renamed.get(run.machine.hardware)
        return self._given_name(run) or (f"{names:,} hosts" if names else run.machine.host)

    def is_renamed(self, run: Run) -> bool:
        """Whether the run's machine has had several host names, and so perhaps several cards."""
        return not self._given_name(run) and run.machine.hardware in self._renamed

    def notes(self) -> list[str]:
        return [
            f"The {names:,} host names of {hardware} follow one another, so they count as one "
            f"machine. To keep machines apart, run with `--tag {NODE_TAG}=NAME`."
            for hardware, names in self._renamed.items()
        ]

    def _given_name(self, run: Run) -> str | None:
        """Kept, since it is asked for each result and must read them all."""
        if id(run) not in self._names:
            self._names[id(run)] = run, given_name(run)
        return self._names[id(run)][1]


def given_name(run: Run) -> str | None:
    """The tag `node`, or the nodes of a job. A tag that is one of those cannot stand for all."""
    tag, nodes = run.tags.get(NODE_TAG), job_nodes(run.results)
    return tag if tag and tag not in nodes else job_name(nodes) or None


def _is_renamed(runs: Sequence[Run]) -> bool:
    """Whether the hosts came one after another, and were seldom measured side by side."""
    hosts = {run.machine.host for run in runs}
    by_suite = grouped(runs, lambda run: (run.suite, run.kind)).values()
    surveys = [list(_surveys(alike)) for alike in by_suite]
    side_by_side = {host for each in surveys for names in each if len(names) > 1 for host in names}
    if len(hosts) < 2 or 2 * len(side_by_side) > len(hosts):
        return False
    # Two names are little evidence, and other power sensors outweigh it.
    if len(hosts) == 2 and len({frozenset(s.name for s in run.sources) for run in runs}) > 1:
        return False
    commits = set(filter(None, map(commit_of, runs)))
    # A machine that returns night after night has a name of its own.
    nights = max(map(len, surveys))
    return 2 * len(hosts) > nights and (
        len(commits) > 1 or min(nights, len(hosts)) >= _FEWEST_NIGHTS
    )


def _surveys(runs: Sequence[Run]) -> Iterator[set[str]]:
    """The host names in each stretch of runs that share a commit and follow closely."""
    ordered = sorted(runs, key=started_utc)
    hosts = {ordered[0].machine.host}
    for before, run in pairwise(ordered):
        late = started_utc(run) - started_utc(before) > _SURVEY_GAP
        if late or commit_of(run) != commit_of(before):
            yield hosts
            hosts = set()
        hosts.add(run.machine.host)
    yield hosts

"""Chooses the earlier results that each result of a new run is judged against.

The rule is the same for a folder and a store. Runs are taken newest first, and only until every
result has enough.
"""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from flopwatt.schema.folders import started_utc
from flopwatt.schema.result import Identity, Result
from flopwatt.schema.run import Run
from flopwatt.schema.slim import SlimRun
from flopwatt.series.candidates import Candidate, Candidates, held
from flopwatt.series.comparable import without_trials
from flopwatt.series.differences import material_differences
from flopwatt.series.entries import ResultEntry, entries
from flopwatt.series.jobs import fleet_pair, job_nodes
from flopwatt.series.revisions import USUAL_MAIN_BRANCHES, branch_of, is_placed
from flopwatt.series.selections import selection_key
from flopwatt.series.threads import at_threads_of, other_counts, share_threads
from flopwatt.store.tags import has_tags

# Enough to show the drift between runs, and few enough to follow a real improvement soon.
BASE_RUNS = 5
# Nothing is deleted from a store. Instead, a result's baselines end at a run with this tag.
START = ("baseline", "start")
# A case with no `ok` result in this many runs of the same command is new.
_LOOK_BACK = 20
# This many runs are passed over in the search for one of NEW's command, or for one of `main`.
_MOST_PASSED = 250
# A branch with this many runs since the last of `main` is no pull request, but the main branch.
_LONG_BRANCH = 25
OTHER_BRANCH = "not of the main branch"


@dataclass(frozen=True, kw_only=True)
class Baseline:
    # For each case on each target, latest first: its `ok` results, or else its latest result.
    histories: dict[Identity, list[ResultEntry]]
    # The runs that those come from, latest first. Empty where there is no baseline.
    runs: list[Run]
    # The status of each case that has `ok` results, but failed in the latest run that has it.
    failing: dict[Identity, str] = field(default_factory=dict)
    # How many of the runs that were looked at were left out, by reason.
    left_out: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)


def single(run: Run, new: Run | None = None) -> Baseline:
    """A run that the user named, whatever it measured. Of a sweep, the counts of `new`."""
    notes = _unmatched(other_counts(new, run)) if new else []
    run = run if run.is_tune else without_trials(at_threads_of(new, run) if new else run)
    histories = {entry.result.identity: [entry] for entry in entries([run])}
    return Baseline(histories=histories, runs=[run], notes=notes)


def _unmatched(counts: set[int]) -> list[str]:
    listed = ",".join(map(str, sorted(counts)))
    note = f"Left out of BASE: its results with --threads {listed}, which NEW lacks."
    return [note] if counts else []


def choose(
    candidates: Candidates,
    new: Run,
    tags: Mapping[str, str],
    wanted: int,
    like: Run | None = None,
) -> Baseline:
    """Up to `wanted` baselines for each result of `new`.

    They are earlier runs like `new`, or else runs from any time that are like the stand-in `like`.
    """
    named = "branch" in tags or "commit" in tags
    search = _Search(new, like, tags, wanted, None if named else USUAL_MAIN_BRANCHES)
    search.through(candidates)
    if search.runs or not search.other_branches:
        return search.baseline()
    ((branch, _),) = search.other_branches.most_common(1)
    search = _Search(new, like, tags, wanted, (branch,))
    search.through(candidates)
    search.notes.append(
        f"No recent run is of a branch named main, so BASE is of {branch or 'no branch'}, which "
        "has the most. Choose another with --base-tag branch=NAME."
    )
    return search.baseline()


def stand_in(new: Run, candidates: Sequence[Candidate]) -> Run | None:
    """The run that is most like `new`, and the latest of those. `candidates` are newest first.

    None if it has NEW's hardware and suite, and the reason for leaving it out still holds.
    """

    def fit(candidate: Candidate) -> tuple[bool, ...]:
        run = candidate.header
        threads = share_threads(run, new)
        here = run.machine.hardware == new.machine.hardware
        earlier = here and run.suite == new.suite and started_utc(run) <= started_utc(new)
        return here, run.suite == new.suite, run.complete, earlier, threads

    ranked = sorted(candidates, key=fit, reverse=True)
    runs = (candidate.read(SlimRun) for candidate in ranked)
    like = next((run for run in runs if run.kind == new.kind), None)
    if like is None:
        return ranked[0].read(SlimRun)  # the comparison then says why the kinds do not match
    here, same_suite, complete, earlier, threads = fit(held(like))
    # The cases that it did not reach would pass as new.
    unreached = not complete and {r.case for r in new.results} - {r.case for r in like.results}
    if unreached or (here and same_suite and (not threads or (complete and earlier))):
        return None
    return like


class _Search:
    """One pass over the candidates."""

    def __init__(
        self,
        new: Run,
        like: Run | None,
        tags: Mapping[str, str],
        wanted: int,
        branches: Sequence[str | None] | None,
    ) -> None:
        self._new, self._like, self._tags = new, like or new, tags
        self._wanted, self._branches = wanted, branches
        self._pair = fleet_pair(new)
        self._results = {result.identity: result for result in new.results}
        self._found: dict[Identity, list[ResultEntry]] = {}
        # How many more `ok` results of its series each measured result of NEW can use.
        self._lacking = {key: wanted for key, result in self._results.items() if result.ok}
        self._closed: set[Identity] = set()
        # The latest run of each selection says which cases it has.
        self._cases: dict[str, list[Identity]] = {}
        self._ever_selected: dict[Identity, None] = {}
        self._selection = selection_key(new)
        self._same_command = self._passed = 0
        self._left_out = Counter[str]()
        self._other_counts: set[int] = set()
        self._seen: set[tuple[str, datetime]] = set()
        self.runs: list[Run] = []
        self.other_branches = Counter[str | None]()
        self.notes: list[str] = []

    def through(self, candidates: Candidates) -> None:
        for candidate in candidates(lambda: max(1, self._wanted - self._same_command)):
            same_command = selection_key(candidate.header) == self._selection
            if reason := self._why_not(candidate.header):
                self._left_out[reason] += 1
                if reason == OTHER_BRANCH and self._is_main_after_all(candidate.header):
                    return
            elif same_command or self._lacking or not self.runs:
                run = candidate.read(SlimRun)
                if run.kind != self._like.kind or run.is_tune:
                    self._left_out[f"of another kind ({run.noun})"] += 1
                elif self._pair and job_nodes(run.results) != self._pair:
                    self._left_out["of other nodes"] += 1
                elif self._take(run, same_command):
                    return
            else:
                self._passed += 1
                if self._passed >= _MOST_PASSED:
                    self.notes.append(
                        f"The search for a run with NEW's selection ended after {_MOST_PASSED} "
                        "others, so a case that NEW lacks may go unnoticed."
                    )
                    return

    def _why_not(self, run: Run) -> str | None:
        like, strict = self._like, self._like is self._new
        elsewhere = self._branches and is_placed(run) and branch_of(run) not in self._branches
        reasons = {
            f"of another kind ({run.noun})": run.is_tune,
            "of other hardware": run.machine.hardware != like.machine.hardware,
            "of another suite": run.suite != like.suite,
            "later than NEW": strict and started_utc(run) > started_utc(like),
            "incomplete": not run.complete and (strict or like.complete),
            "a copy of another": (run.id, run.started) in self._seen,
            "with other --threads": not share_threads(run, like),
            "without the --base-tag": not has_tags(run, self._tags),
            OTHER_BRANCH: elsewhere,
        }
        return next((reason for reason, holds in reasons.items() if holds), None)

    def _is_main_after_all(self, run: Run) -> bool:
        """Whether to stop looking for a usual name, which would otherwise read a whole store."""
        self.other_branches[branch_of(run)] += 1
        known = self._branches != USUAL_MAIN_BRANCHES or branch_of(self._new) in self._branches
        # A pull request must not become its own baseline by being pushed often, and runs with no
        # branch may be of many pull requests.
        enough = _MOST_PASSED if branch_of(run) in (None, branch_of(self._new)) else _LONG_BRANCH
        return not known and not self.runs and self.other_branches[branch_of(run)] >= enough

    def _take(self, run: Run, same_command: bool) -> bool:
        """Add the run's results to the histories that can use them, and say if that is enough."""
        self._seen.add((run.id, run.started))
        self._same_command += same_command
        unmatched = other_counts(self._new, run)
        run = without_trials(at_threads_of(self._new, run))
        latest = {entry.result.identity: entry for entry in entries([run])}
        taken = [self._add(key, entry) for key, entry in latest.items() if key not in self._closed]
        if any(taken) or not self.runs:
            self.runs.append(run)
            self._other_counts |= unmatched
        # A run that measured nothing may have failed before it could list its cases.
        if any(result.ok for result in run.results):
            self._cases.setdefault(selection_key(run), list(latest))
        if same_command:
            self._ever_selected |= dict.fromkeys(latest)
        if START in run.tags.items():
            self.notes.append(
                f"{run.id} has the tag baseline=start: its cases look no further back."
            )
            self._closed |= latest.keys()
            self._lacking = {key: n for key, n in self._lacking.items() if key not in latest}
            if same_command:
                return True
        if not self._lacking:
            return self._same_command > 0
        return self._same_command >= max(_LOOK_BACK, self._wanted)

    def _add(self, key: Identity, entry: ResultEntry) -> bool:
        history, own = self._found.setdefault(key, []), self._results.get(key)
        if history and not entry.result.ok:
            return False
        usable = entry.result.ok and (own is None or _same_series(entry.result, own))
        if usable and key in self._lacking:
            self._lacking[key] -= 1
            if not self._lacking[key]:
                del self._lacking[key]
                self._closed.add(key)
        elif sum(each.result.ok for each in history) >= self._wanted:
            return False
        history.append(entry)
        return True

    def baseline(self) -> Baseline:
        own = self._cases.get(self._selection)
        expected = own or [key for cases in self._cases.values() for key in cases]
        histories, unlike = {}, dict[str, None]()
        for key in dict.fromkeys([*expected, *self._results]):
            if found := self._found.get(key):
                histories[key] = _of_one_series(found, self._results.get(key))
        # Runs are compared once each, however many results they have.
        kept: dict[tuple[int, ...], set[int]] = {}
        for key, history in histories.items():
            ids = tuple(id(entry.run) for entry in history)
            if ids not in kept:
                kept[ids], names = _alike([entry.run for entry in history], self._new)
                unlike |= dict.fromkeys(names)
            histories[key] = [entry for entry in history if id(entry.run) in kept[ids]]
        used = {id(entry.run) for history in histories.values() for entry in history}
        if unlike:
            others = {each for ids, alike in kept.items() for each in ids if each not in alike}
            self._left_out[f"with another {' or '.join(unlike)}"] = len(others)
        runs = [run for run in self.runs if id(run) in used] or self.runs[:1]
        failing = {
            key: latest.status
            for key, history in histories.items()
            if history[0].result.ok and (latest := self._found[key][0].result).failed
        }
        notes = [*self.notes, *_unmatched(self._other_counts), *self._retired(histories)]
        return Baseline(
            histories=histories, runs=runs, failing=failing, left_out=self._left_out, notes=notes
        )

    def _retired(self, compared: Container[Identity]) -> list[str]:
        keys = [key for key in self._ever_selected if key not in compared and self._found.get(key)]
        if not keys:
            return []
        return [
            f"Earlier baselines have cases that both NEW and the latest lack: {len(keys):,}, such "
            f"as {self._found[keys[0]][0].result.case}. They do not count as missing."
        ]


def _same_series(result: Result, other: Result) -> bool:
    """For results of one identity, hardware and thread count. What is not recorded matches."""
    facts = (result.fingerprint, other.fingerprint), (result.device_name, other.device_name)
    return all(a == b or not a or not b for a, b in facts)


def _of_one_series(history: list[ResultEntry], own: Result | None) -> list[ResultEntry]:
    """The `ok` results of NEW's series. With none, the latest series shows what has changed."""
    ok = [entry for entry in history if entry.result.ok]
    if not ok:
        return history[:1]
    alike = [entry for entry in ok if own and _same_series(entry.result, own)]
    return alike or [entry for entry in ok if _same_series(entry.result, ok[0].result)]


def _alike(runs: Sequence[Run], new: Run) -> tuple[set[int], list[str]]:
    """The `id()` of each run with NEW's software and settings, or else with the latest run's.

    Also gives the facts in which the other runs differ.
    """
    model = next((run for run in runs if not material_differences(run, new)), runs[0])
    found = {id(run): material_differences(run, model) for run in runs}
    facts = [name for names in found.values() for name in names]
    return {each for each, names in found.items() if not names}, facts

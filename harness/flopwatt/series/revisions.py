"""The commit and branch that a run belongs to."""

from collections import Counter
from collections.abc import Iterable, Sequence

from flopwatt.analysis.grouping import grouped
from flopwatt.schema.run import NODE_TAG, Run

USUAL_MAIN_BRANCHES = ("main", "master", "trunk")
_SHORT_COMMIT = 10


def commit_of(run: Run) -> str | None:
    """A `commit` tag wins, since a job may measure code from outside its own repository."""
    return run.tags.get("commit") or (run.git.commit if run.git else None)


def branch_of(run: Run) -> str | None:
    """None outside a repository, on a detached head, and for a pull request from a fork's main."""
    return run.tags.get("branch") or (run.git.branch if run.git else None)


def is_dirty(run: Run) -> bool:
    return bool(run.git and run.git.dirty and "commit" not in run.tags)


def revision_of(run: Run) -> str | None:
    """The commit as people read it, such as `3f9c1a7e20` or `3f9c1a7e20-dirty`."""
    commit = commit_of(run)
    return commit and commit[:_SHORT_COMMIT] + "-dirty" * is_dirty(run)


def main_branch(runs: Iterable[Run]) -> str | None:
    """The branch with a usual name, or else the one with the most runs."""
    counts = Counter(map(branch_of, runs))
    usual = [name for name in USUAL_MAIN_BRANCHES if name in counts]
    return max(usual or counts, key=counts.__getitem__, default=None)


def on_main_branch(runs: Sequence[Run]) -> tuple[list[Run], list[str]]:
    """The runs that stand for the project's state, and a note if any were left out.

    Each kind of hardware and each named node has its own main branch, so that none is lost. A run
    from outside any repository is no pull request, and stays.
    """

    def owner(run: Run) -> tuple[str, str | None]:
        return run.machine.hardware, run.tags.get(NODE_TAG)

    main = {key: main_branch(own) for key, own in grouped(filter(is_placed, runs), owner).items()}
    kept, others = [], Counter[str]()
    for run in runs:
        if not is_placed(run) or branch_of(run) == main[owner(run)]:
            kept.append(run)
        else:
            others[branch_of(run) or "no branch"] += 1
    if not others:
        return kept, []
    names = ", ".join([*list(others)[:3], *(["..."] if len(others) > 3 else [])])
    left_out = f"Left out {others.total():,} of {len(runs):,} runs"
    return kept, [f"{left_out}, which are not of the main branch ({names}). Name one to use it."]


def is_placed(run: Run) -> bool:
    return run.git is not None or "branch" in run.tags

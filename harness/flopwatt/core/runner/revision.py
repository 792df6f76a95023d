"""Which commit a run is made on. Remotes are never read: their URLs can hold credentials."""

import subprocess
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from flopwatt.schema.privacy import scrub
from flopwatt.schema.run import Git

# `git status` of a huge tree on a network disk can take minutes.
_PATIENCE_S = 5
_HEADS = "refs/heads/"


def describe_git(folder: Path, variables: Mapping[str, str]) -> Git | None:
    """None outside a repository, before its first commit, and where git is absent or refuses."""

    def ask(*arguments: str) -> str | None:
        command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *arguments]
        try:
            done = subprocess.run(
                command,
                cwd=folder,
                env=variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_PATIENCE_S,
                check=True,
            )
        except (OSError, subprocess.SubprocessError):
            return None
        return done.stdout.decode(errors="replace").strip()

    commit = ask("rev-parse", "--verify", "HEAD")
    if not commit:
        return None
    head = ask("symbolic-ref", "HEAD")
    branch = head.removeprefix(_HEADS) if head else _ci_branch(commit, variables)
    # Untracked files do not count, or the first run's own file would make every later run dirty.
    changes = ask("status", "--porcelain", "--untracked-files=no")
    seconds = ask("log", "-1", "--no-show-signature", "--format=%ct", commit, "--") or ""
    return Git(
        commit=commit,
        branch=scrub(branch).encode(errors="replace").decode() if branch else None,
        dirty=None if changes is None else bool(changes),
        # Git accepts dates that `datetime` does not.
        committed=datetime.fromtimestamp(int(seconds), UTC) if 0 < len(seconds) <= 10 else None,
    )


def _ci_branch(commit: str, variables: Mapping[str, str]) -> str | None:
    """The branch from CI's variables, which apply only to the commit that started the job."""
    get = variables.get
    if commit == get("GITHUB_SHA"):
        ref = get("GITHUB_REF", "")
        if ref.startswith(_HEADS):
            return ref.removeprefix(_HEADS)
        source, target = get("GITHUB_HEAD_REF"), get("GITHUB_BASE_REF")
    elif commit == get("CI_COMMIT_SHA"):
        source = get("CI_MERGE_REQUEST_SOURCE_BRANCH_NAME") or get("CI_COMMIT_BRANCH")
        target = get("CI_MERGE_REQUEST_TARGET_BRANCH_NAME")
    else:
        return None
    # A pull request from a fork's `main` must not be recorded as this repository's `main`.
    return None if source == target else source

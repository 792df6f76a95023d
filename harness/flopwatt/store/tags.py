"""Whether a run has the tags that a user asked for."""

import re
from collections.abc import Mapping

from flopwatt.schema.privacy import scrub
from flopwatt.schema.run import Run

# By default, Git abbreviates a commit to at least 7 digits.
_ABBREVIATED = re.compile(r"[0-9a-f]{7,}")


def has_tags(run: Run, tags: Mapping[str, str]) -> bool:
    """`branch` and `commit` also match what the run recorded of its repository."""
    return all(
        run.tags.get(key) == value or _in_git(run, key, value) for key, value in tags.items()
    )


def _in_git(run: Run, key: str, value: str) -> bool:
    if run.git is None:
        return False
    if key == "commit":
        return bool(_ABBREVIATED.fullmatch(value)) and run.git.commit.startswith(value)
    return key == "branch" and run.git.branch in (value, scrub(value))

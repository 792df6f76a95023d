"""Several pytest-benchmark files as one run, with a round from each."""

import hashlib
from collections.abc import Sequence

from msgspec.structs import replace

from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.summary import summarize
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Result
from flopwatt.schema.run import Run, Settings

# Begins the warning of a case that only some of the files have.
_PARTIAL = "partial: "


def pool(sessions: Sequence[Run], name: str) -> Run:
    """Join the files, oldest first, under an id of their own. Errors call them `name`."""
    hardware = dict.fromkeys(run.machine.hardware for run in sessions)
    if len(hardware) > 1:
        raise UserError(
            f"The pytest-benchmark files in {name} are of different hardware: "
            f"{', '.join(hardware)}.",
            "A folder of them is one run: give each kind of machine its own.",
        )
    found = grouped((result for run in sessions for result in run.results), lambda r: r.identity)
    results = tuple(_pooled(alike, len(sessions)) for alike in found.values())
    commits = dict.fromkeys(run.tags["commit"][:12] for run in sessions if "commit" in run.tags)
    return replace(
        sessions[-1],
        id=_joint_id(sessions),
        tags={"commit": ", ".join(commits)} if commits else {},
        settings=Settings(rounds=len(sessions)),
        results=results,
    )


def missing_from(result: Result) -> str | None:
    """Such as "in 1 of 5 files; ...", if only some of the pooled files have the case."""
    found = (w.removeprefix(_PARTIAL) for w in result.warnings if w.startswith(_PARTIAL))
    return next(found, None)


def _joint_id(sessions: Sequence[Run]) -> str:
    """The same for the same files, so that a store holds them once."""
    if len(sessions) == 1:
        return sessions[0].id
    digest = hashlib.sha256(" ".join(sorted(run.id for run in sessions)).encode()).hexdigest()
    return f"{sessions[-1].id.partition('-')[0]}-{digest[:8]}"


def _pooled(results: Sequence[Result], files: int) -> Result:
    if failed := next((result for result in results if result.failed), None):
        return failed
    last = results[-1]
    rounds = tuple(
        result.rounds[0]
        for result in results
        if (result.fingerprint, result.emulated) == (last.fingerprint, last.emulated)
    )
    partial = f"{_PARTIAL}in {len(rounds)} of {files} files; a test that fails is left out of one"
    warnings = (partial,) if len(rounds) < files else ()
    own = dict.fromkeys(warning for result in results for warning in result.warnings)
    return summarize(replace(last, rounds=rounds, warnings=(*own, *warnings)))

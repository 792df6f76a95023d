"""Finding a store's runs. Runs are downloaded only to check tags or to verify them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from msgspec.structs import replace

from flopwatt.schema.run import Run
from flopwatt.store.keys import Key, name_part
from flopwatt.store.listing import Downloads, Problem, RunStore, StoredObject
from flopwatt.store.tags import has_tags


@dataclass(frozen=True, kw_only=True)
class Query:
    suite: str | None = None
    hardware: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    limit: int | None = None
    verify: bool = False

    def admits(self, key: Key) -> bool:
        """Whether the key passes the filters. A name matches in its original or encoded form."""
        suite, hardware = self.suite, self.hardware
        return (
            (suite is None or key.suite in (suite, name_part(suite)))
            and (
                hardware is None
                or hardware.lower() in key.hardware
                or key.hardware == name_part(hardware)
            )
            and (self.since is None or key.started >= self.since)
            and (self.until is None or key.started <= self.until)
        )


@dataclass(frozen=True, kw_only=True)
class Found:
    # Newest first.
    runs: list[StoredObject]
    problems: list[Problem]
    # How many objects passed the filters on keys, plus those that are not runs.
    checked: int
    # Whether the limit may have left runs out.
    more: bool
    # The runs that had to be downloaded, without their results, by the object's path.
    headers: dict[str, Run]


def find(store: RunStore, query: Query) -> Found:
    suite = query.suite
    # An unusual suite name may be already encoded or not, so its prefix is unknown: list all.
    listed = store.entries(suite if suite and name_part(suite) == suite else None)
    entries = [entry for entry in listed if entry.key and query.admits(entry.key)]
    problems = [entry.foreign() for entry in listed if not entry.key]
    checked, limit = len(entries) + len(problems), query.limit or len(entries)
    runs, unread, headers = entries, 0, {}
    if query.tags or query.verify:
        runs, unread, search = [], len(entries), Downloads(store, entries)
        wanted = len(entries) if query.verify else limit
        while len(runs) < wanted and (step := search.next(wanted - len(runs))):
            entry, run = step
            unread -= 1
            if isinstance(run, Problem):
                problems.append(run)
            elif has_tags(run, query.tags):
                runs.append(entry)
                headers[entry.path] = replace(run, results=())
    more = len(runs) > limit or unread > 0
    return Found(runs=runs[:limit], problems=problems, checked=checked, more=more, headers=headers)

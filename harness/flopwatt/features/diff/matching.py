"""Pairs each result of NEW with the result of BASE to compare it with."""

from collections.abc import Iterable, Iterator, Sequence

from flopwatt.analysis.grouping import grouped
from flopwatt.schema.errors import UserError, unknown
from flopwatt.schema.result import Result

Match = tuple[Result | None, Result | None]


def by_identity(base: Iterable[Result], new: Iterable[Result]) -> list[Match]:
    before = {result.identity: result for result in base}
    after = {result.identity: result for result in new}
    return [(before.get(identity), after.get(identity)) for identity in before | after]


def across_targets(
    base: Sequence[Result], new: Sequence[Result], base_target: str | None, new_target: str | None
) -> list[Match]:
    """Pair the results of one target on each side.

    A side that names no target uses its only one, or else the one that the other side names.
    """
    before = _groups(_on_target(base, base_target, new_target, "base"))
    after = _groups(_on_target(new, new_target, base_target, "new"))
    return [
        match
        for key in before | after
        for match in _by_options(before.get(key, []), after.get(key, []))
    ]


def changed_ranks(matches: Sequence[Match]) -> str | None:
    """Why cases with ranks have no counterpart, if it is that their number changed."""

    def counts(results: Iterable[Result | None]) -> set[int]:
        return {result.work.ranks for result in results if result and result.is_joint}

    base, new = counts(before for before, _ in matches), counts(after for _, after in matches)
    if not (base - new and new):
        return None
    before, after = (", ".join(map(str, sorted(own))) for own in (base - new, new - base or new))
    return (
        f"The number of ranks was {before} in BASE and is {after} in NEW, which makes other cases. "
        "By default it is that of the devices, so see whether one is missing, or set `-p ranks`."
    )


def _on_target(
    results: Sequence[Result], named: str | None, other: str | None, side: str
) -> list[Result]:
    targets = list(dict.fromkeys(result.target for result in results))
    if named or len(targets) > 1:
        wanted = (named or other or "").lower()
        found = [target for target in targets if target.lower() == wanted] or [
            target for target in targets if target.lower().startswith(f"{wanted}:")
        ]
        if named and not found:
            raise unknown(f"--{side}-target", named, targets)
        if len(found) != 1:
            raise UserError(
                f"{side.upper()} has several targets: {', '.join(found or targets)}.",
                f"Name one of them with --{side}-target.",
            )
        targets = found
    return [result for result in results if result.target in targets]


def _groups(results: Iterable[Result]) -> dict[tuple[object, ...], list[Result]]:
    """Group by case, kind, cache and threads. Other options belong to a backend, and may differ."""
    return grouped(results, lambda r: (r.case, r.kind, r.cache, r.swept_threads))


def _by_options(base: list[Result], new: list[Result]) -> Iterator[Match]:
    """Pair the results by equal options. A side's only result is paired with all of the other's."""
    if base and new and 1 in (len(base), len(new)):
        yield from ((before, after) for before in base for after in new)
        return
    by_options = {result.identity[-1]: result for result in new}
    for result in base:
        yield result, by_options.pop(result.identity[-1], None)
    yield from ((None, result) for result in by_options.values())

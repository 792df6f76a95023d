"""Reads suites: TOML files that list workloads with their parameter sweeps."""

from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from flopwatt.core.plan.cold import parse_caches
from flopwatt.core.plan.hub_names import names_hub
from flopwatt.core.plan.options import overridden, parse_options
from flopwatt.core.plan.records import Use
from flopwatt.core.plan.rules import parse_rule
from flopwatt.core.plan.values import as_text, convert
from flopwatt.graph.workload import Parameter
from flopwatt.schema.bounded import MB, SizeLimit, parse_toml, read_bounded
from flopwatt.schema.errors import UserError, unknown
from flopwatt.schema.precision import WITH_INT4, parse_precision
from flopwatt.schema.quantities import parse_fraction
from flopwatt.schema.result import Param
from flopwatt.schema.run import MAX_ROUNDS, Selection

SUITE_PREFIX = "suite:"
DEFAULT_ROUNDS = 5
# Far above any real suite: a mistaken path must not fill the memory.
_LIMIT = SizeLimit("a suite", 16 * MB, "Check the path, or write the cases as sweeps.")

_SHARED_KEYS = ("precision", "cache", "options", "threshold")
_SUITE_KEYS = ("description", "rounds", "budget", *_SHARED_KEYS, "case")
_CASE_KEYS = ("workload", "params", *_SHARED_KEYS, "where", "out_of_cache")
_OUT_OF_CACHE = Parameter("out_of_cache", bool)


@dataclass(frozen=True, kw_only=True)
class SuiteEntry:
    """One `[[case]]` table."""

    # A name, or a file that a form recognises. None stands for every workload of `file`.
    workload: str | None
    # The `.py` file that defines it.
    file: Path | None = None
    # Where a relative path in `workload` starts.
    folder: Path = Path()
    # The precisions that the suite names, if any.
    asked: tuple[str, ...] = ()
    params: Mapping[str, tuple[Param, ...]] = field(default_factory=dict)
    use: Use = field(default_factory=Use)
    # The user's names for it, which are no part of an id.
    labels: tuple[str, ...] = ()
    threshold: float | None = None

    @property
    def place(self) -> str | None:
        return self.use.place


@dataclass(frozen=True, kw_only=True)
class Suite:
    name: str
    description: str = ""
    rounds: int = DEFAULT_ROUNDS
    budget_s: float = 0.0
    shipped: bool = False
    entries: tuple[SuiteEntry, ...]
    # For the user: what reading the file left out, say.
    notes: tuple[str, ...] = ()
    threshold: float | None = None


def shipped_suites() -> dict[str, Traversable]:
    """The suites that come with flopwatt, by name."""
    files = sorted(resources.files("flopwatt_suites").iterdir(), key=lambda file: file.name)
    return {f.name.removesuffix(".toml"): f for f in files if f.name.endswith(".toml")}


def suite_names(workloads: Container[str]) -> dict[str, Traversable]:
    """The shipped suites as WHAT names them: a workload keeps a name that both have."""
    return {
        SUITE_PREFIX + name if name in workloads and name != Selection().what else name: file
        for name, file in shipped_suites().items()
    }


@contextmanager
def located(place: str | None) -> Iterator[None]:
    """Put `place` before the cause of any `UserError` raised inside."""
    try:
        yield
    except UserError as error:
        if place is None:
            raise
        raise type(error)(f"{place}: {error.cause}", error.remedy) from None


def read_suite(file: Traversable) -> Suite:
    """Read a suite and check its form. Its workloads are not loaded."""
    with located(str(file)):
        table = _table(_parse(file), "the suite")
        _refuse_unknown(table, _SUITE_KEYS)
        description = table.get("description", "")
        if not isinstance(description, str):
            raise UserError("`description` is not text.", "Put it in quotes.")
        rounds = _rounds(table.get("rounds", DEFAULT_ROUNDS))
        budget_s = _budget(table.get("budget", 0))
        precisions = _precisions(table, ())
        threshold = _threshold(table)
        use = _use(table, Use())
        cases = table.get("case")
        if not isinstance(cases, list) or not cases:
            raise UserError(
                "The suite has no [[case]] table.",
                'Start each entry with [[case]], in double brackets, then `workload = "gemm"`.',
            )
    entries = tuple(
        _entry(case, precisions, use, file, number) for number, case in enumerate(cases, 1)
    )
    return Suite(
        name=Path(file.name).stem,
        description=description,
        rounds=rounds,
        budget_s=budget_s,
        entries=entries,
        threshold=threshold,
    )


def _parse(file: Traversable) -> object:
    try:
        data = read_bounded(file, _LIMIT)
    except OSError as error:
        raise UserError(f"Cannot read it: {error.strerror}.", "Check the path.") from None
    return parse_toml(
        data, 'Correct that line. Text takes straight quotes, "gemm"; a sweep brackets, [64, 128].'
    )


def _rounds(value: object) -> int:
    with suppress(UserError):
        if (rounds := int(convert(Parameter("rounds", int), str(value)))) <= MAX_ROUNDS:
            return rounds
    raise UserError(
        f"`rounds` cannot be {value!r}.",
        f"Give a whole number of at least 1 and at most {MAX_ROUNDS}.",
    )


def _budget(value: object) -> float:
    with suppress(UserError):
        if (seconds := float(convert(Parameter("budget", float), str(value)))) >= 0:
            return seconds
    raise UserError(f"`budget` cannot be {value!r}.", "Give seconds, such as 30, or 0 for none.")


def _entry(
    case: object, precisions: tuple[str, ...], use: Use, suite: Traversable, number: int
) -> SuiteEntry:
    folder, place = Path(str(suite)).parent, f"{suite}, [[case]] {number}"
    with located(place):
        table = _table(case, "the entry")
        _refuse_unknown(table, _CASE_KEYS, " Parameters go in `params = { name = value }`.")
        name = table.get("workload")
        if not isinstance(name, str) or not name.strip():
            raise UserError(
                "The entry needs the name of one workload.",
                'Write `workload = "gemm"`, say; `flopwatt list` shows the names.',
            )
        workload, file = split_workload(name.strip(), folder)
        params = _table(table.get("params", {}), "`params`")
        return SuiteEntry(
            workload=workload,
            file=file,
            folder=folder,
            asked=_precisions(table, precisions),
            params={key: _sweep(key, value) for key, value in params.items()},
            use=replace(_use(table, use), entry=number, place=place),
            threshold=_threshold(table),
        )


def _threshold(table: Mapping[str, object]) -> float | None:
    return parse_fraction(table["threshold"], "`threshold`") if "threshold" in table else None


def _use(table: Mapping[str, object], inherited: Use) -> Use:
    caches = _sweep("cache", table["cache"]) if "cache" in table else inherited.caches
    options = table.get("options", {})
    if not isinstance(options, dict):
        raise UserError("`options` is not a table.", 'Write it as { torch.mode = "eager" }.')
    return Use(
        where=parse_rule(_table(table.get("where", {}), "`where`")),
        caches=parse_caches(map(str, caches)),
        options=overridden(inherited.options, parse_options(_dotted(options))),
        out_of_cache=bool(convert(_OUT_OF_CACHE, str(table.get("out_of_cache", False)))),
    )


def _dotted(table: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, list[str]]]:
    """Each value under its whole name: TOML reads `torch.mode` as a table in a table."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, [as_text(item) for item in _sweep(prefix + key, value)]


def split_workload(text: str, folder: Path) -> tuple[str | None, Path | None]:
    """The workload and the file of `name`, `file.py` or `file.py:name`."""
    if names_hub(text):
        return text, None
    path, _, name = (text, "", "") if text.lower().endswith(".py") else text.rpartition(":")
    if not path.lower().endswith(".py"):
        return text, None
    if "\0" in path:
        raise UserError(f"{path!r} is not a file's name.", "Remove the null character.")
    return name or None, folder / path


def _table(value: object, what: str) -> dict[str, object]:
    if not isinstance(value, dict):
        raise UserError(f"{what.capitalize()} is not a table.", "Write it as { name = value }.")
    table: dict[str, object] = {}
    for written, item in value.items():
        key = written.strip().lower()
        # [[case]] and [[Case]] are one list, but TOML keeps no order between the two.
        if key in table:
            raise UserError(
                f"The key {key!r} is spelled in two ways in {what}.", "Use one letter case for it."
            )
        table[key] = item
    return table


def _refuse_unknown(keys: Iterable[str], known: tuple[str, ...], advice: str = "") -> None:
    for key in keys:
        if key not in known:
            error = unknown("key", key, known)
            if key in _SUITE_KEYS:
                advice = f" `{key}` goes above the first [[case]]."
            elif key in _CASE_KEYS:
                advice = f" `{key}` goes in a [[case]]."
            raise UserError(error.cause, error.remedy + advice)


def _sweep(key: str, value: object) -> tuple[Param, ...]:
    values: list[Any] = value if isinstance(value, list) else [value]
    if not values or not all(isinstance(item, bool | int | float | str) for item in values):
        raise UserError(
            f"`{key}` is neither a value nor a list of values.",
            "Give a number, true, false or text, or a flat list of at least one.",
        )
    return tuple(values)


def _precisions(table: Mapping[str, object], default: tuple[str, ...]) -> tuple[str, ...]:
    if "precision" not in table:
        return default
    return parse_precisions(str(name) for name in _sweep("precision", table["precision"]))


def parse_precisions(names: Iterable[str]) -> tuple[str, ...]:
    """Canonical names, each once."""
    return tuple(dict.fromkeys(parse_precision(name, WITH_INT4) for name in names))

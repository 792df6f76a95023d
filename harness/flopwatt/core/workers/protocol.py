"""How a task goes to a worker and its answer comes back: one line each."""

import pkgutil
from functools import cache
from typing import Any, Protocol, TypeVar, get_type_hints

import msgspec
from msgspec import Raw, Struct

T_co = TypeVar("T_co", covariant=True)

# A worker's first line on its channel, which its process id follows. Whatever the interpreter
# printed before it is not ours.
GREETING = b"flopwatt worker 1\n"
# Starts the line of a task that is performed at once, beside the current one, and of its answer.
ASIDE = b"&"
# The longest answer. The largest honest ones are references and the samples of a load test.
LINE_LIMIT_BYTES = 2**31
# Longer than any message that a person reads. Some runtimes put a whole graph into theirs.
TEXT_LIMIT = 4000
# These fields say what to run and go back to a worker, so a shortened one would change the work.
_EXACT = frozenset(
    ("id", "workload", "params", "file", "options", "model_options", "form_options", "environment")
)


class WorkerTask(Protocol[T_co]):
    """A `msgspec.Struct`, defined at the top level of any module, whose fields are its arguments.

    The worker imports that module and calls `perform`. The parent decodes the answer as the type
    that `perform` is annotated to return. The parent imports the module too, so import whatever
    is heavy inside `perform`.
    """

    def perform(self) -> T_co: ...


class WorkerReply(Struct, frozen=True, kw_only=True):
    """A value, or else a `UserError`'s cause and remedy, or else a status and its reason."""

    value: Raw = Raw(b"null")
    user_error: tuple[str, str] | None = None
    failure: tuple[str, str] | None = None
    # In place of all those: a line for the user. The task goes on, and its answer is still to come.
    note: str | None = None


def encode_task(task: WorkerTask[object]) -> bytes:
    path = f"{type(task).__module__}:{type(task).__qualname__}"
    return b"%b %b\n" % (path.encode(), msgspec.json.encode(task))


def decode_task(line: bytes) -> WorkerTask[object]:
    path, _, fields = line.partition(b" ")
    task: WorkerTask[object] = msgspec.json.decode(fields, type=pkgutil.resolve_name(path.decode()))
    return task


def encode_answer(value: object) -> Raw:
    return Raw(msgspec.json.encode(_bound_all(msgspec.to_builtins(value, builtin_types=(bytes,)))))


def bounded(text: str) -> str:
    """`text` within the limit, and without the surrogates that JSON cannot carry."""
    if len(text) > TEXT_LIMIT:
        gap, end = " [...] ", TEXT_LIMIT // 4
        text = text[: TEXT_LIMIT - end - len(gap)] + gap + text[-end:]
    return text.encode(errors="replace").decode()


def _bound_all(value: object) -> object:
    if isinstance(value, str):
        return bounded(value)
    if isinstance(value, dict):
        return {_bound_all(k): v if k in _EXACT else _bound_all(v) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [each if type(each) is float else _bound_all(each) for each in value]
    return value


def decode_answer(task: WorkerTask[T_co], value: Raw) -> T_co:
    answer: T_co = msgspec.json.decode(value, type=_return_type(type(task).perform))
    return answer


@cache
def _return_type(perform: object) -> Any:
    return get_type_hints(perform)["return"]

"""Worker tasks that flopwatt does not know, as a feature or a plugin would define them."""

from typing import Any

from msgspec import Struct

from flopwatt import Unsupported, UserError
from flopwatt.core.runner.held import held_call


class Describe(Struct, frozen=True):
    key: int

    def perform(self) -> tuple[str, int]:
        with held_call(self.key) as held:
            return held.item.case.id, held.verified.outcome.ran.threads


class Execute(Struct, frozen=True):
    """Answers with what the code leaves in `answer`."""

    code: str

    def perform(self) -> Any:
        names = {}
        exec(self.code, names)
        return names.get("answer")


class Raise(Struct, frozen=True):
    kind: str

    def perform(self) -> None:
        errors = {"refusal": Unsupported("no"), "user": UserError("Gone.", "Put it back.")}
        raise errors.get(self.kind, ValueError("a bug"))

"""The task that asks a worker what gives its call's settings outside flopwatt."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from flopwatt.backends.base import Unsupported
from flopwatt.core.plan.records import Item
from flopwatt.core.plan.workloads import load_form
from flopwatt.core.runner.held import held_call
from flopwatt.core.runner.keep_folder import name_of
from flopwatt.core.workers.worker import KEEP_MEMORY, THREAD_VARIABLES
from flopwatt.schema.privacy import scrub
from flopwatt.schema.tune import Snippet


class Describe(Struct, frozen=True):
    """For a held call that still has its reference. The caller adds cores and --setting."""

    key: int = 0

    def perform(self) -> Snippet:
        with held_call(self.key) as held:
            item, code = held.item, held.verified.calls[0].snippet
            names = [
                # A backend's own lines set its threads.
                *(() if code else THREAD_VARIABLES),
                *(KEEP_MEMORY if sys.platform == "linux" else ()),
                *item.target.device.environment,
            ]
            snippet = Snippet(
                code=tuple(map(scrub, code)),
                environment={name: scrub(os.environ[name]) for name in names if name in os.environ},
            )
            if snippet.opens_file:
                with suppress(Unsupported):  # a workload has no file
                    file = load_form(item.case.form).files(item, held.reference)[0]
                    return _with_file(snippet, item, file)
            return snippet


def _with_file(snippet: Snippet, item: Item, file: Path) -> Snippet:
    from flopwatt.models import cache

    if file.resolve().is_relative_to(cache.root().resolve()):
        return replace(snippet, file=f"{name_of(item)}/{file.name}", converted=True)
    here = Path.cwd()
    return replace(
        snippet, file=scrub(str(file.relative_to(here) if here in file.parents else file))
    )

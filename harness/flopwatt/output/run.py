"""All that `run`, `soak`, `load` and `show` print of a run: the evidence, then the answer."""

from collections.abc import Sequence

from flopwatt.analysis.counterparts import Relative, relative_in
from flopwatt.output.caveats import flags
from flopwatt.output.document import Document
from flopwatt.output.labels import target_label
from flopwatt.output.relative import relative_document
from flopwatt.output.results import KindView, run_document
from flopwatt.output.summary import summary_document, with_summary
from flopwatt.schema.run import Run


def whole_document(run: Run, views: Sequence[KindView], explain: bool) -> Document:
    relative = _relative(run)
    return [
        *run_document(run, views, explain),
        *summary_document(run),
        *(relative_document(relative) if relative else ()),
    ]


def whole_data(run: Run) -> dict[str, object]:
    return {**with_summary(run), "relative": _relative(run)}


def _relative(run: Run) -> Relative | None:
    if not (run.is_bench and (reference := run.settings.relative_to)):
        return None
    return relative_in(run, reference, lambda r: target_label(r.target, r.options), flags)

"""All that the measuring commands and `show` print of a run: the evidence, then the answer."""

from collections.abc import Sequence

from flopwatt.analysis.counterparts import Relative, relative_in
from flopwatt.output.caveats import flags
from flopwatt.output.document import Document
from flopwatt.output.labels import target_label
from flopwatt.output.relative import relative_document
from flopwatt.output.results import KindView, RunView, View, run_document
from flopwatt.output.summary import summary_document, with_summary
from flopwatt.schema.run import Run


def whole_document(run: Run, views: Sequence[View], explain: bool) -> Document:
    for view in views:
        if isinstance(view, RunView) and view.kind == run.kind:
            return view.document(run, explain)
    relative = _relative(run)
    return [
        *run_document(run, [view for view in views if isinstance(view, KindView)], explain),
        *summary_document(run),
        *(relative_document(relative) if relative else ()),
    ]


def whole_data(run: Run) -> dict[str, object]:
    return {**with_summary(run), "relative": _relative(run)}


def _relative(run: Run) -> Relative | None:
    if not (run.is_bench and (reference := run.settings.relative_to)):
        return None
    return relative_in(run, reference, lambda r: target_label(r.target, r.options), flags)

"""What to ship, for each of a user's models among the columns."""

from collections.abc import Sequence

from msgspec.structs import replace

from flopwatt.analysis.fidelity import check_limits_apply
from flopwatt.features.compare.columns import TargetColumn
from flopwatt.output.caveats import caveats
from flopwatt.schema.fidelity import FidelityLimits
from flopwatt.schema.summary import ModelAnswer
from flopwatt.series.current import Current
from flopwatt.series.fidelity import samples_notes
from flopwatt.series.versions import Contender, VersionJudge, model_labels, newest_files, weighed


def models_in(
    columns: Sequence[tuple[TargetColumn, Sequence[Current]]], limits: FidelityLimits | None
) -> tuple[list[ModelAnswer], list[str]]:
    """The answers, and warnings about them."""
    labels = {id(state): column.label for column, own in columns for state in own}
    states = [s for _, own in columns for s in newest_files(own) if s.latest.result.is_bench]
    check_limits_apply(limits, (state.latest.result for state in states))
    judge, models = VersionJudge(limits, caveats), weighed(states, limits)
    answers = [
        replace(judge.answer([Contender(state, labels[id(state)]) for state in own]), label=label)
        for own, label in zip(models, model_labels(models), strict=True)
    ]
    notes = (note for own in models for note in samples_notes(state.latest for state in own))
    return answers, list(dict.fromkeys(notes))

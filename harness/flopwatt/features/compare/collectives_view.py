"""The last lines of a comparison of collectives: each one's three figures, on every target."""

from flopwatt.analysis.collectives.answers import without_faster_pairs
from flopwatt.analysis.grouping import grouped
from flopwatt.features.compare.matrix import Matrix
from flopwatt.output.collectives.answer import COLUMNS, figures, own_notes, remarks
from flopwatt.output.collectives.matrix import matrix_answer
from flopwatt.output.collectives.words import size_text
from flopwatt.output.document import Document, Facts, Group, Heading, Notes, Row, Table


def collectives_document(matrix: Matrix) -> Document:
    if not matrix.collectives:
        return []
    labels = [column.label for column in matrix.columns]
    shown = [
        (labels[own.column], answer, pairs)
        for own in matrix.collectives
        for answer, pairs in without_faster_pairs(own.collectives)
    ]
    by_name = grouped(shown, lambda each: f"{each[1].workload}/{each[1].precision}")
    groups = [
        Group(
            name,
            [
                Row(label, [f"{a.ranks:,}", *figures(a, with_sizes=False)], own_notes(a, pairs))
                for label, a, pairs in own
            ],
        )
        for name, own in by_name.items()
    ]
    notes = list(remarks([answer for _, answer, _ in shown]))
    if any(len({answer.ranks for _, answer, _ in own}) > 1 for own in by_name.values()):
        notes.append("Other numbers of ranks are other work, with no ratio. Compare their busbw.")
    if any(cell.runs > 1 and cell.group for row in matrix.rows for cell in row.cells):
        notes.append("These figures are those of the latest results, not of the repeats' medians.")
    matrices = [
        (f"{labels[own.column]}, pairs at {size_text(each.bytes)}", matrix_answer(each))
        for own in matrix.collectives
        for each in own.pairs
    ]
    return [
        Heading("Collectives"),
        Table("collective", "target", ("ranks", *COLUMNS) if groups else (), groups),
        Notes(notes, "quiet"),
        Facts(matrices),
    ]

"""Scores that agree to rounding may change places, and with them all that they select.

For each TopK, ArgMax and ArgMin, the reference records what the outputs would hold for every
candidate that is nearly tied with a winner. A runtime's outputs are then compared with the
candidates that it chose. Each counts once, and only in a place whose score it nearly equals.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from flopwatt.graph.data import Array
from flopwatt.graph.ir import Shape


def axes_of(indices: Shape, output: Shape) -> tuple[int, ...] | None:
    """The output's axes that match the indices' own, leaving out those of length 1."""
    sizes = [size for size in indices if size != 1]
    choices = combinations(range(len(output)), len(sizes))
    return next((axes for axes in choices if [output[axis] for axis in axes] == sizes), None)


@dataclass(frozen=True, eq=False)
class Ties:
    """One node's candidates. A lane is one list of scores, and a place is one of its winners."""

    # The shape of the node's indices, and the axis that it selects along.
    shape: Shape
    axis: int
    ordered: bool
    # Lanes by candidates, best first, with a sign that makes the best the lowest.
    scores: Array
    # Lanes by places: how far from a place's score a candidate's may be.
    slack: Array
    # By the output's position: lanes by candidates by the values that each brings.
    rows: dict[int, Array]

    def rows_of(self, output: Array) -> Array:
        """The output as lanes by places by values."""
        flat = output.transpose(self._order(output.shape)).reshape(*self.shape, -1)
        return np.moveaxis(flat, self.axis, -2).reshape(*self.slack.shape, -1)

    def expected(self, outputs: Sequence[Array], tolerance: float) -> dict[int, Array]:
        """What the outputs should hold, given the choices that they show."""
        got = {position: self.rows_of(outputs[position]) for position in self.rows}
        chosen = self._choices(got, tolerance)
        found = {}
        for position, rows in self.rows.items():
            like = outputs[position]
            # The place of each value in the output, laid out as the rows are.
            where = self.rows_of(np.arange(like.size).reshape(like.shape))
            found[position] = np.empty(like.shape, rows.dtype)
            found[position].flat[where] = np.take_along_axis(rows, chosen[..., None], 1)
        return found

    def _order(self, output: Shape) -> tuple[int, ...]:
        axes = axes_of(self.shape, output) or ()
        return (*axes, *(axis for axis in range(len(output)) if axis not in axes))

    def _choices(self, got: dict[int, Array], tolerance: float) -> Array:
        """The candidate in each place."""
        lanes, places = self.slack.shape
        mine, theirs = self._comparable(got)
        chosen = np.tile(np.arange(places), (lanes, 1))
        moved = np.linalg.norm(mine - theirs[:, :places], axis=-1) > tolerance / 2
        for lane in np.flatnonzero(moved.any(axis=1)):
            scores, slack = self.scores[lane], self.slack[lane]
            first = scores.searchsorted(scores[:places] - slack, "left")
            end = scores.searchsorted(scores[:places] + slack, "right")
            free = np.ones(len(scores), bool)
            free[:places] = moved[lane]
            picks = chosen[lane].copy()
            for place in np.flatnonzero(moved[lane]):
                low, high = (first[place], end[place]) if self.ordered else (0, end[-1])
                if (options := low + np.flatnonzero(free[low:high])).size:
                    distances = np.square(theirs[lane, options] - mine[lane, place]).sum(axis=-1)
                    picks[place] = options[distances.argmin()]
                    free[picks[place]] = False
            # Where the order is free, no clear winner may be missing.
            ranks = picks if self.ordered else np.sort(picks)
            if ((first <= ranks) & (ranks < end)).all():
                chosen[lane] = picks
        return chosen

    def _comparable(self, got: dict[int, Array]) -> tuple[Array, Array]:
        """All outputs side by side, with floats relative to a typical row."""
        mine, theirs = [], []
        for position, rows in self.rows.items():
            given, known = (
                np.nan_to_num(each.astype(np.float64), posinf=0, neginf=0)
                for each in (got[position], rows)
            )
            typical = np.median(np.linalg.norm(known, axis=-1)) if rows.dtype.kind == "f" else 1
            mine.append(given / (typical or 1))
            theirs.append(known / (typical or 1))
        return np.concatenate(mine, axis=-1), np.concatenate(theirs, axis=-1)

"""The figures of fidelity, summed over batches."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from flopwatt.graph.data import Array
from flopwatt.models.outputs import (
    Axes,
    NotComparable,
    as_rows,
    class_scores,
    counted,
    has_distance,
    matched,
    matched_by_value,
)
from flopwatt.schema.fidelity import Fidelity

_GUESSED = "top-1 takes the only output for class scores; ignore it if that is an embedding"


@dataclass(frozen=True, kw_only=True)
class Batch:
    # By the original's names.
    inputs: Mapping[str, Array]
    # False for the repeats that fill a short last batch.
    kept: Array
    # Those of the samples that are kept.
    labels: Array | None = None


@dataclass
class _Sums:
    """Of one output: the original's values are x, and the version's y."""

    xx: float = 0.0
    yy: float = 0.0
    xy: float = 0.0
    squared_error: float = 0.0

    def add(self, x: Array, y: Array) -> None:
        x, y = x.astype(np.float64).ravel(), y.astype(np.float64).ravel()
        # Scores that a model masks out are infinite in the original too.
        finite = np.isfinite(x)
        x, y = x[finite], y[finite]
        if not np.isfinite(y).all():
            raise NotComparable("it gives NaN or infinity where the original does not")
        self.xx += float(x @ x)
        self.yy += float(y @ y)
        self.xy += float(x @ y)
        self.squared_error += float((y - x) @ (y - x))

    @property
    def relative_l2(self) -> float:
        return math.sqrt(self.squared_error / self.xx)

    @property
    def cosine(self) -> float:
        lengths = math.sqrt(self.xx) * math.sqrt(self.yy)
        return max(-1.0, min(1.0, self.xy / lengths)) if lengths else 0.0


class Tally:
    """Compares a version's outputs with its original's. Raises `NotComparable`."""

    def __init__(
        self, names: Sequence[str], original_names: Sequence[str], *, reordered: bool = False
    ) -> None:
        """`reordered` says that a converter may have changed the outputs' order and layout."""
        self._names, self._original_names, self._reordered = names, original_names, reordered
        self._sums: defaultdict[int, _Sums] = defaultdict(_Sums)
        # Decided on the first batch.
        self._pairs: dict[int, int] | None = None
        self._axes: dict[int, Axes] = {}
        self._scores: int | None = None
        self._rows = self._agreed = self._labelled = self._right = self._original_right = 0
        # Why there is no accuracy though there are labels, or why top-1 is in doubt.
        self.remark: str | None = None

    def add(self, batch: Batch, outputs: Sequence[Array], originals: Sequence[Array]) -> None:
        if self._pairs is None:
            names = _one_each(self._original_names, originals)
            self._pairs = self._paired(outputs, originals, names)
            scores = class_scores(originals, names, batch.labels is not None)
            self._scores = scores.place if scores else None
            if scores and scores.guessed:
                self.remark = _GUESSED
            elif not scores and batch.labels is not None:
                self.remark = "no accuracy: no output looks like class scores"
        outputs = [
            a.transpose(self._axes[i]) if i in self._axes else a for i, a in enumerate(outputs)
        ]
        places = [place for place in self._pairs if has_distance(originals[place])]
        xs, ys = [originals[p] for p in places], [outputs[self._pairs[p]] for p in places]
        for x, y in zip(xs, ys, strict=True):
            if x.shape != y.shape:
                raise NotComparable(
                    f"an output has the shape {y.shape}, and the original's has {x.shape}"
                )
        xs, ys = (counted(arrays, batch.inputs, batch.kept) for arrays in (xs, ys))
        for place, x, y in zip(places, xs, ys, strict=True):
            self._sums[place].add(x, y)
            if place == self._scores:
                self._add_classes(as_rows(x), as_rows(y), batch.labels)

    def _paired(
        self, outputs: Sequence[Array], originals: Sequence[Array], original_names: Sequence[str]
    ) -> dict[int, int]:
        names = _one_each(self._names, outputs)
        if not self._reordered:
            return matched(outputs, names, originals, original_names)
        found = matched_by_value(outputs, names, originals, original_names)
        self._axes = dict(found.values())
        return {theirs: place for theirs, (place, _) in found.items()}

    def _add_classes(self, x: Array, y: Array, labels: Array | None) -> None:
        theirs, ours = (scores.astype(np.float64).argmax(axis=-1).ravel() for scores in (x, y))
        self._rows += len(ours)
        self._agreed += int((ours == theirs).sum())
        if labels is None:
            return
        if len(labels) != len(ours):
            self.remark = "no accuracy: the model does not give one row of scores for each label"
        elif labels.max() >= x.shape[-1]:
            self.remark = f"no accuracy: the classes are 0 to {x.shape[-1] - 1}, "
            self.remark += f"and a label is {labels.max()}"
        else:
            self._labelled += len(labels)
            self._right += int((ours == labels).sum())
            self._original_right += int((theirs == labels).sum())

    def fidelity(self) -> Fidelity:
        telling = [sums for sums in self._sums.values() if sums.xx]
        if not telling:
            what = "only zeros or NaN" if self._sums else "only indices, flags or text"
            raise NotComparable(f"the original gives {what}, from which no distance can be taken")
        labelled = 0 if self.remark else self._labelled
        return Fidelity(
            relative_l2=max(sums.relative_l2 for sums in telling),
            cosine=min(sums.cosine for sums in telling),
            top1=self._agreed / self._rows if self._rows else None,
            accuracy=self._right / labelled if labelled else None,
            original_accuracy=self._original_right / labelled if labelled else None,
        )


def _one_each(names: Sequence[str], outputs: Sequence[Array]) -> Sequence[str]:
    """A sequence or a map becomes several arrays, which then have no names."""
    return names if len(names) == len(outputs) else [""] * len(outputs)

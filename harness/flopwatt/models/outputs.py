"""What a model's outputs mean: which of their values count, and which are class scores."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from flopwatt.graph.data import Array

# How much nearer than any other an output must be to one of the original's, to stand for that one.
_CLEARLY_NEARER = 0.5
_SCORES = re.compile(r"logit|score|prob|class|softmax|pred", re.IGNORECASE)
_FEATURES = re.compile(r"embed|pool|hidden|feat|latent|box", re.IGNORECASE)

# An order of an array's axes.
Axes = tuple[int, ...]


class NotComparable(Exception):
    """The outputs give no fidelity. The message says why."""


def has_distance(output: Array) -> bool:
    """Indices and flags have none. Bytes are pixels or quantised values, which do."""
    kind = output.dtype.kind
    return kind != "b" and (kind not in "iu" or output.itemsize == 1)


def counted(outputs: Sequence[Array], inputs: Mapping[str, Array], kept: Array) -> list[Array]:
    """Each output's values without the batch's repeats and the tokens that a mask hides.

    `kept` is true for each sample of the batch that counts.
    """
    masks = [shown for name, a in inputs.items() if (shown := _shown(name, a)) is not None]
    found = []
    for output in outputs:
        # One matrix of a mask's shape may be an embedding. Two are the start and end of a span.
        by_token = output.ndim > 2 or sum(each.shape == output.shape for each in outputs) == 2
        mask = next((m for m in masks if by_token and m.shape == output.shape[:2]), None)
        if mask is not None and len(kept) in (1, len(mask)):
            found.append(output[mask & kept[:, None]])
        else:
            found.append(output if kept.all() else _without_repeats(output, kept))
    return found


def _shown(name: str, array: Array) -> Array | None:
    """Which tokens the input shows, if it is a mask."""
    if "mask" not in name.lower() or array.ndim != 2:
        return None
    # PyTorch's key padding masks, and masks that are added to the scores, show a token with 0.
    inverted = "key_pad" in name.lower() or bool((array < 0).any())
    if "pad" in name.lower() and not inverted:
        # Keras's `padding_mask` shows with 1 and fairseq's with 0. Padding comes last.
        inverted = not array[:, :1].all()
    shown: Array = array == 0 if inverted else array != 0
    return shown if shown.any() else None


def _without_repeats(output: Array, kept: Array) -> Array:
    if len(kept) in output.shape:
        return np.compress(kept, output, axis=output.shape.index(len(kept)))
    if output.ndim and len(output) % len(kept) == 0:
        return np.compress(np.repeat(kept, len(output) // len(kept)), output, axis=0)
    raise NotComparable(
        f"an output of shape {output.shape} has no axis for the batch of {len(kept)}, "
        "so the judged samples must fill whole batches"
    )


class Scores(NamedTuple):
    place: int
    # Nothing tells it from an embedding.
    guessed: bool = False


def class_scores(outputs: Sequence[Array], names: Sequence[str], labelled: bool) -> Scores | None:
    """The first output that holds class scores, if one does."""
    real = [output for output in outputs if has_distance(output)]
    for place, (output, name) in enumerate(zip(outputs, names, strict=True)):
        rows = as_rows(output)
        if not has_distance(output) or rows.ndim < 2 or rows.shape[-1] < 2 or not rows.size:
            continue
        if _FEATURES.search(name):
            continue
        if rows.ndim == 3 and "logit" in name.lower():
            return Scores(place)
        if rows.ndim > 2:
            continue
        values = rows.astype(np.float64)
        probabilities = (values >= 0).all() and np.allclose(values.sum(axis=1), 1, atol=1e-2)
        normalised = np.allclose(np.linalg.norm(values, axis=1), 1, atol=1e-2)
        if _SCORES.search(name) or probabilities:
            return Scores(place)
        if not normalised and (labelled or len(real) == 1):
            return Scores(place, guessed=not labelled)
    return None


def as_rows(output: Array) -> Array:
    """A network that ends in a convolution gives its scores as N x C x 1 x 1."""
    return output[:, :, 0, 0] if output.shape[2:] == (1, 1) else output


def matched(
    outputs: Sequence[Array],
    names: Sequence[str],
    originals: Sequence[Array],
    original_names: Sequence[str],
) -> dict[int, int]:
    """For each of the original's outputs that a version gives, its position in the version's."""
    pairs = {
        original_names.index(name): place
        for place, name in enumerate(names)
        if name and name in original_names
    }
    in_order = len(outputs) == len(originals) and all(a == b for a, b in pairs.items())
    for place, output in enumerate(outputs):
        if place in pairs.values():
            continue
        alike = [i for i, a in enumerate(originals) if a.shape == output.shape and i not in pairs]
        if in_order and place in alike:
            pairs[place] = place
        elif len(alike) == 1:
            pairs[alike[0]] = place
        elif alike or len(outputs) <= len(originals):
            raise NotComparable(
                f"its output {names[place] or place} of shape {output.shape} matches "
                f"{'several' if alike else 'none'} of the original's by name, position or shape"
            )
    if not pairs:
        raise NotComparable("none of its outputs has the name or the shape of the original's")
    return pairs


def layouts(rank: int) -> list[Axes]:
    """The axes as they are, with the channels moved last, and with them moved after the batch."""
    axes = tuple(range(rank))
    moved = [(0, *axes[2:], 1), (0, rank - 1, *axes[1:-1])] if rank > 2 else []
    return list(dict.fromkeys([axes, *moved]))


def matched_by_value(
    outputs: Sequence[Array],
    names: Sequence[str],
    originals: Sequence[Array],
    original_names: Sequence[str],
) -> dict[int, tuple[int, Axes]]:
    """As `matched`, where positions mean nothing. Each comes with the axes that transpose it.

    Names and shapes decide where they can, and the values must leave no doubt about the rest.
    """
    pairs: dict[int, tuple[int, Axes]] = {}
    nameless = [i for i, name in enumerate(original_names) if not name or name not in names]
    for place, (output, name) in enumerate(zip(outputs, names, strict=True)):
        if not has_distance(output):
            continue
        named = [original_names.index(name)] if name and name in original_names else []
        ranked = sorted(
            (_distance(originals[i], output.transpose(axes)), i, axes)
            for i in named or nameless
            for axes in layouts(output.ndim)
            if originals[i].shape == output.transpose(axes).shape
        )
        subject = f"its output {name or place} of shape {output.shape}"
        if not ranked and (named or len(outputs) <= len(originals)):
            raise NotComparable(f"{subject} matches none of the original's in any layout")
        if not ranked:
            continue
        (nearest, found, axes), *others = ranked
        rivals = (
            distance
            for distance, i, other in others
            if i != found or not np.array_equal(output.transpose(other), output.transpose(axes))
        )
        if found in pairs or any(nearest >= _CLEARLY_NEARER * distance for distance in rivals):
            raise NotComparable(
                f"{subject} fits several of the original's outputs or layouts, and its values "
                "are not clearly nearest to one"
            )
        pairs[found] = place, axes
    if not pairs and any(map(has_distance, originals)):
        raise NotComparable("none of its outputs has the name or the shape of the original's")
    return pairs


def _distance(original: Array, output: Array) -> float:
    finite = np.isfinite(original)
    difference = original[finite].astype(np.float64) - output[finite]
    return float(np.nan_to_num(np.linalg.norm(difference), nan=np.inf, posinf=np.inf))

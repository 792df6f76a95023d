"""The user's samples: many inputs of a model, for calibration and for fidelity."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from flopwatt.graph.data import Array
from flopwatt.models.arrays import SAVE, UNNAMED, converted, open_arrays
from flopwatt.schema.errors import UserError

# Each worker that calibrates or judges holds them all.
MAX_BYTES = 2 * 2**30
# Ranges have settled by then, and the rest are of more use judged.
MOST_CALIBRATED = 300
_LABELS = ("labels", "label")


@dataclass(frozen=True, eq=False)
class Samples:
    # By the input's name, with one sample at each index of the first axis.
    arrays: Mapping[str, Array]
    # Each sample's class.
    labels: Array | None = None
    # For messages: the file's name, and those of its arrays that no input takes.
    name: str = ""
    ignored: Sequence[str] = ()

    @property
    def count(self) -> int:
        return len(next(iter(self.arrays.values())))

    @cached_property
    def digest(self) -> str:
        """Of the inputs' values, in whatever type and order they were saved."""
        return digest_of(self.arrays)

    def split(self) -> tuple[Self, Self]:
        """Those that calibrate, and those that are judged. Each part keeps the file's order."""
        if self.count < 2:
            raise UserError(
                f"{self.name} has one sample, which cannot both calibrate and be judged.",
                "Save a few dozen samples or more.",
            )
        # Shuffled, since files are often sorted by class. This generator's stream never changes.
        order = np.random.RandomState(0).permutation(self.count)
        cut = min(self.count // 2, MOST_CALIBRATED)
        return self._taken(np.sort(order[:cut])), self._taken(np.sort(order[cut:]))

    def batches(self, size: int) -> Iterator[dict[str, Array]]:
        """Whole batches. A short last one repeats its own samples, which keeps their ranges."""
        for start in range(0, self.count, size):
            rows = np.resize(np.arange(start, min(start + size, self.count)), size)
            yield {name: array[rows] for name, array in self.arrays.items()}

    def feeds(self, timed: Mapping[str, Array]) -> Iterator[dict[str, Array]]:
        """`batches` as the model takes them: in the timed inputs' order, types and batch size.

        An input that the samples lack keeps its timed value.
        """
        fitted = self.fitted({name: array.ndim for name, array in timed.items()})
        for batch in fitted.batches(self.batch_size(timed)):
            yield {
                name: converted(name, batch[name], like.dtype) if name in batch else like
                for name, like in timed.items()
            }

    def batch_size(self, timed: Mapping[str, Array]) -> int:
        sizes = {timed[name].shape[:1] for name in self.arrays}
        if len(sizes) > 1 or sizes & {(), (0,)}:
            raise UserError(
                f"The inputs in {self.name} do not all have the batch as their first axis.",
                "Save only those that do, and give the others with --value or --inputs.",
            )
        return int(sizes.pop()[0])

    def fitted(self, ranks: Mapping[str, int]) -> Self:
        """With as many axes as each input has. Batches of one may have been stacked."""
        arrays = dict(self.arrays)
        for name, array in arrays.items():
            rank = ranks.get(name, array.ndim)
            if array.ndim == rank + 1 > 1 and array.shape[1] == 1:
                arrays[name] = array[:, 0]
            elif array.ndim != rank:
                raise UserError(
                    f"{name} in {self.name} has the shape {array.shape}, "
                    f"but that input has {rank} axes.",
                    "Join the samples along the batch axis, as `numpy.concatenate` does.",
                )
        return replace(self, arrays=arrays)

    def notes(self, needed: Iterable[str]) -> list[str]:
        """For the user. `needed` names the inputs that neither --inputs nor --value gives."""
        notes = []
        if self.ignored:
            notes.append(f"No input takes these arrays of {self.name}: {', '.join(self.ignored)}.")
        if lacking := [name for name in needed if name not in self.arrays]:
            notes.append(
                f"{self.name} lacks {', '.join(lacking)}. The values are made up, so fidelity is "
                "only a hint. Add them to the file, or give a constant with `--value INPUT=NUMBER`."
            )
        return notes

    def _taken(self, rows: Array) -> Self:
        arrays = {name: array[rows] for name, array in self.arrays.items()}
        labels = None if self.labels is None else self.labels[rows]
        return replace(self, arrays=arrays, labels=labels)


def read_samples(path: str | Path, input_names: Sequence[str]) -> Samples:
    """The samples of an `.npz` or `.npy` file. They may leave out some of the inputs."""
    file = Path(path).expanduser()
    with open_arrays(file, bare=True, limit=MAX_BYTES) as saved:
        keys = _keys(file, list(saved), input_names)
        spare = [key for key in saved if key not in keys.values()]
        label_key = next((key for key in spare if _plain(key) in _LABELS), None)
        arrays = {name: saved[key] for name, key in keys.items()}
        labels = None if label_key is None else saved[label_key]
    for name, array in arrays.items():
        _check_values(file, keys[name], array)
    counts = {keys[name]: len(array) for name, array in arrays.items()}
    if labels is not None:
        _check_values(file, "labels", labels)
        labels = _classes(file, labels)
        counts["labels"] = len(labels)
    if len(set(counts.values())) > 1:
        listing = ", ".join(f"{key} has {count}" for key, count in counts.items())
        raise UserError(
            f"The arrays in {file} hold unequal numbers of samples: {listing}.",
            "Give each array one sample at each index of its first axis.",
        )
    return Samples(arrays, labels, file.name, [key for key in spare if key != label_key])


def digest_of(arrays: Mapping[str, Array]) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        # float32 holds every whole number below this.
        long = array.dtype.kind in "iu" and np.abs(array).max(initial=0) >= 2**24
        digest.update(f"{name}{array.shape}".encode())
        with np.errstate(over="ignore"):
            digest.update(np.ascontiguousarray(array, np.int64 if long else np.float32).data)
    return digest.hexdigest()[:16]


def _plain(key: str) -> str:
    return key.strip().lower()


def _keys(file: Path, saved: Sequence[str], input_names: Sequence[str]) -> dict[str, str]:
    """The array of each input that has one."""
    keys = {}
    for name in input_names:
        alike = [key for key in saved if _plain(key) == _plain(name) and key not in input_names]
        if name in saved or len(alike) == 1:
            keys[name] = name if name in saved else alike[0]
        elif alike:
            raise UserError(f"{file} has both {' and '.join(alike)}.", f"Keep one, as {name}.")
    others = [key for key in saved if _plain(key) not in _LABELS]
    if not keys and len(input_names) == len(others) == 1:
        return {input_names[0]: others[0]}
    if not keys:
        held = "one array with no name" if saved == [UNNAMED] else ", ".join(saved) or "nothing"
        example = ", ".join(f"{name}=..." for name in input_names)
        raise UserError(
            f"{file} names no input of the model: it holds {held}.",
            f"Save it with `numpy.savez(file, {example})`, and any classes as `labels`.",
        )
    return keys


def _check_values(file: Path, key: str, array: Array) -> None:
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
        raise UserError(f"{key} in {file} holds something other than numbers.", SAVE)
    if array.ndim == 0 or len(array) == 0:
        raise UserError(
            f"{key} in {file} holds no samples: its shape is {array.shape}.",
            "Put the samples along the first axis. Give a constant with --value.",
        )
    # An additive mask hides with minus infinity.
    bad = np.isnan(array) if "mask" in _plain(key) else ~np.isfinite(array)
    if bad.any():
        sample = np.unravel_index(bad.argmax(), bad.shape)[0]
        raise UserError(
            f"{key} in {file} holds NaN or infinity, first in sample {sample} (counted from 0).",
            "Remove or correct those samples.",
        )


def _classes(file: Path, labels: Array) -> Array:
    """From a list, a column or one-hot rows."""
    rows = labels.reshape(len(labels), -1)
    if rows.shape[1] == 1 and (rows >= 0).all() and (rows == rows.astype(np.int64)).all():
        return rows[:, 0].astype(np.int64)
    if rows.shape[1] > 1 and np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all():
        return np.asarray(rows.argmax(axis=1))
    raise UserError(
        f"The labels in {file}, of shape {labels.shape}, are not one class for each sample.",
        "Save whole numbers from 0, or one-hot rows, or leave the labels out.",
    )

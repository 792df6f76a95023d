"""Samples as people save them."""

import zipfile

import numpy as np
import pytest

from flopwatt.models import samples as module
from flopwatt.models.samples import read_samples
from flopwatt.schema.errors import UserError

IDS = np.arange(24).reshape(6, 4)
MASK = np.ones((6, 4), np.int64)
LABELS = np.array([2, 0, 1, 1, 0, 2])
CLEAN = {"ids": IDS, "mask": MASK, "labels": LABELS}
TIMED = {"ids": np.zeros((4, 4), np.int64), "mask": np.zeros((4, 4), np.int64)}


def read(tmp_path, arrays, names=("ids", "mask"), save=np.savez):
    save(tmp_path / "s.npz", **arrays)
    return read_samples(tmp_path / "s.npz", names)


@pytest.mark.parametrize(
    "arrays",
    [
        {"Mask": MASK, "IDS": IDS, "Labels": LABELS},
        {"ids": IDS.astype(np.int32), "mask": MASK.astype(bool), "label": LABELS.astype(float)},
        CLEAN | {"ids": np.asfortranarray(IDS.astype(">f8"))},
        CLEAN | {"labels": np.eye(3)[LABELS]},
        CLEAN | {"labels": LABELS[:, None]},
        CLEAN | {"text": np.array([{}, "a"], object), "paths": np.array(["a.png"])},
    ],
)
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_other_ways_to_save_give_the_same_samples(tmp_path, arrays, save):
    clean, found = read(tmp_path, CLEAN), read(tmp_path, arrays, save=save)
    assert (found.digest, found.labels.tolist()) == (clean.digest, LABELS.tolist())
    first, last = found.feeds(TIMED)
    assert list(first) == ["ids", "mask"]
    assert first["ids"].dtype == first["mask"].dtype == np.int64
    assert np.array_equal(first["ids"], IDS[:4])
    assert np.array_equal(last["ids"], IDS[[4, 5, 4, 5]])


def test_a_lone_array_is_the_only_input(tmp_path):
    np.save(tmp_path / "s.npy", IDS)
    assert np.array_equal(read_samples(tmp_path / "s.npy", ["x"]).arrays["x"], IDS)
    stacked = read(tmp_path, {"images": IDS[:, None], "labels": LABELS}, ["x"])
    assert np.array_equal(next(stacked.feeds({"x": IDS}))["x"], IDS)
    with pytest.raises(UserError, match="one array with no name"):
        read_samples(tmp_path / "s.npy", ["ids", "mask"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"mask": MASK[:5]}, "ids has 6, mask has 5, labels has 6"),
        ({"labels": LABELS[:2]}, "labels has 2"),
        ({"ids": np.array([[1], [1, 2]], object)}, "Python objects"),
        ({"ids": np.where(IDS == 13, np.nan, IDS)}, "NaN or infinity, first in sample 3"),
        ({"ids": IDS[:0]}, "holds no samples"),
        ({"labels": np.array(list("abcabc"))}, "labels in .* other than numbers"),
        ({"labels": LABELS / 2}, "not one class for each sample"),
        ({"labels": LABELS - 1}, "not one class for each sample"),
        ({"ids": IDS / 2}, "takes int64, which cannot hold"),
        ({"ids": IDS[:, 0]}, "that input has 2 axes"),
    ],
)
def test_bad_samples_are_refused_with_the_cause(tmp_path, change, cause):
    with pytest.raises(UserError, match=cause):
        next(read(tmp_path, CLEAN | change).feeds(TIMED))


def test_the_limit_is_on_the_unpacked_size(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "MAX_BYTES", 2**16)
    with pytest.raises(UserError, match="the limit is"):
        read(tmp_path, {"ids": np.zeros((2**14, 1))}, save=np.savez_compressed)


def test_a_checkpoint_is_not_taken_for_samples(tmp_path):
    with zipfile.ZipFile(tmp_path / "s.pt", "w") as archive:
        archive.writestr("archive/data.pkl", b"\x80\x02")
    with pytest.raises(UserError, match="other than numbers"):
        read_samples(tmp_path / "s.pt", ["x"])


@pytest.mark.parametrize("labels", [np.arange(200) // 50, np.arange(200) % 4])
def test_both_parts_of_a_sorted_file_have_every_class(tmp_path, labels):
    samples = read(tmp_path, {"ids": np.arange(200)[:, None], "labels": labels})
    parts = samples.split()
    assert sorted(np.concatenate([p.arrays["ids"][:, 0] for p in parts])) == list(range(200))
    for part in parts:
        assert np.array_equal(part.labels, labels[part.arrays["ids"][:, 0]])
        assert np.bincount(part.labels, minlength=4).min() >= 15

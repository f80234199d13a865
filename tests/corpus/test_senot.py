import shutil
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tests.original_formats import write_senot
from tfspk.audio.waveform import Features
from tfspk.base.errors import UserError
from tfspk.corpus import companion_validation, open_corpus

SEGMENTS = np.random.default_rng(0).standard_normal((3, 4, 6, 5, 3), np.float32)
CLASSES = ["airport", "bus", "park"]


def joined(clip):
    """Segments one after the other in time, and signals side by side."""
    return np.vstack([np.hstack([segment[..., n].T for n in range(3)]) for segment in clip])


@pytest.mark.parametrize("compressed", [False, True])
def test_layout_ids_and_labels(tmp_path, compressed):
    ids = np.array([b"c", b"a", b"b"])
    write_senot(tmp_path, SEGMENTS, [2, 0, 2], CLASSES, compressed=compressed, audio_ids=ids)
    corpus = open_corpus(tmp_path)
    assert corpus.content == Features(18, signals=3)
    assert (corpus.ids.tolist(), corpus.lengths.tolist()) == (["a", "b", "c"], [20] * 3)
    assert [corpus.label_names[label] for label in corpus.labels] == ["airport", "park", "park"]
    assert corpus.read(2)[2 * 5 + 3, 1 * 6 + 4] == SEGMENTS[0, 2, 4, 3, 1]
    assert_array_equal(corpus.read(1), joined(SEGMENTS[2]))


@given(
    start=st.integers(0, 19),
    count=st.integers(1, 25),
    dtype=st.sampled_from(["<f4", ">f4", "f8", "f2"]),
    side=st.sampled_from(["train", "val", "test"]),
)
def test_any_part_reads_back(tmp_path, start, count, dtype, side):
    stored = SEGMENTS.astype(dtype)
    part = open_corpus(write_senot(tmp_path, stored, [0, 1, 2], CLASSES, side)).read(
        1, start, count
    )
    assert part.dtype == np.float32
    assert_array_equal(part, joined(stored[1])[start:][:count])


@given(place=st.integers(0, 9999), change=st.integers(1, 255), compressed=st.booleans())
def test_any_damage_is_refused_or_harmless(tmp_path, place, change, compressed):
    small = SEGMENTS[:1, :1, :2, :2]
    path = write_senot(tmp_path, small, [1], CLASSES, compressed=compressed)
    raw = bytearray(path.read_bytes())
    raw[place % len(raw)] ^= change
    path.write_bytes(raw)
    with suppress(UserError):
        corpus = open_corpus(path)
        assert corpus.label_names == ("bus",)
        assert_array_equal(corpus.read(0), joined(small[0]))
    path.write_bytes(raw[: place % len(raw)])
    with pytest.raises(UserError, match="truncated"):
        open_corpus(path)


def test_val_is_the_companion_of_train_alone(tmp_path):
    train = write_senot(tmp_path, SEGMENTS, [0, 1, 2], CLASSES)
    assert companion_validation(train) is None
    valid = write_senot(tmp_path, SEGMENTS, [0, 1, 2], CLASSES, "val")
    assert companion_validation(train) == companion_validation(tmp_path) == valid
    assert companion_validation(valid) is None


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"y_train": None}, "holds the arrays X_train, audio_ids, class_names"),
        ({"y_train": [0, 3, 1]}, r"y_train\[1\] is 3, and class_names has 3 names"),
        ({"y_train": np.eye(3)}, r"y_train is \[3, 3\] of float64"),
        ({"X_train": SEGMENTS[:, 0]}, r"X_train is \[3, 6, 5, 3\]"),
        ({"X_train": SEGMENTS.astype(object)}, "must hold floats"),
        ({"X_train": np.asfortranarray(SEGMENTS)}, "Fortran order"),
        ({"audio_ids": ["a", "b", "a"]}, "holds 'a' 2 times"),
        ({"audio_ids": ["a"]}, "1 audio_ids for 3 clips"),
    ],
)
def test_wrong_arrays_are_named(tmp_path, changes, complaint):
    with pytest.raises(UserError, match=complaint):
        open_corpus(write_senot(tmp_path, SEGMENTS, [0, 1, 2], CLASSES, **changes))


def test_nothing_is_unpickled(tmp_path, caplog):
    class Marks:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    pickled = np.array([Marks()] * 3)
    corpus = open_corpus(write_senot(tmp_path, SEGMENTS, [0, 1, 2], CLASSES, audio_ids=pickled))
    assert corpus.ids[2] == "seq_diff_train.npz#00002"
    assert "the clips go by number" in caplog.text
    with pytest.raises(UserError, match="class_names is pickled"):
        open_corpus(write_senot(tmp_path, SEGMENTS, [0, 1, 2], pickled))
    assert not (tmp_path / "unpickled").exists()


def test_a_claimed_size_is_not_believed(tmp_path):
    path = write_senot(tmp_path, SEGMENTS, [0, 1, 2], CLASSES, X_train=None)
    with zipfile.ZipFile(path, "a") as archive, archive.open("X_train.npy", "w") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**12, 8, 128, 80, 3)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(UserError, match=r"X_train claims .* and has 0 bytes"):
        open_corpus(path)


def test_unpacking_needs_room(tmp_path, monkeypatch):
    full = shutil.disk_usage(tmp_path)._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    open_corpus(write_senot(tmp_path, SEGMENTS, [0, 1, 2], CLASSES))
    with pytest.raises(UserError, match="Set TMPDIR"):
        open_corpus(write_senot(tmp_path, SEGMENTS, [0, 1, 2], CLASSES, compressed=True))

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tests.original_formats import c2ae_example, write_c2ae, write_tfrecord
from tfspk.audio.waveform import Features
from tfspk.base.errors import UserError
from tfspk.corpus import companion_validation, open_corpus

CLIPS = np.random.default_rng(0).standard_normal((3, 128, 313), np.float32)


@pytest.fixture
def folder(tmp_path):
    return write_c2ae(tmp_path, {"00": CLIPS[:2], "04": CLIPS[2:]})


def test_clips_come_as_frames_by_mels(folder):
    corpus = open_corpus(folder)
    assert (corpus.content, corpus.label_names) == (Features(128), ("id_00", "id_04"))
    assert (corpus.labels.tolist(), corpus.lengths.tolist()) == ([0, 0, 1], [313] * 3)
    assert corpus.ids[1] == "Machine00_2.tfrecord#00001"
    assert_array_equal(corpus.read(1), CLIPS[1].T)
    assert_array_equal(corpus.read(2, 300, 50), CLIPS[2].T[300:])
    assert open_corpus(folder / "Machine04_1.tfrecord").label_names == ("id_04",)
    assert companion_validation(folder) is None


@given(mels=st.integers(1, 40), frames=st.integers(1, 40), start=st.integers(0, 39))
def test_any_shape_reads_back(tmp_path, mels, frames, start):
    clip = CLIPS[0, :mels, :frames]
    corpus = open_corpus(write_c2ae(tmp_path, {"6": [clip]}), default_width=mels)
    assert corpus.label_names == ("id_06",)
    assert_array_equal(corpus.read(0, start % frames, 5), clip.T[start % frames :][:5])


@given(place=st.integers(0, 999), change=st.integers(1, 255), cut=st.booleans())
def test_any_damage_is_refused(tmp_path, place, change, cut):
    path = write_c2ae(tmp_path, {"00": CLIPS[:1, :2, :3]}) / "Machine00_1.tfrecord"
    raw = bytearray(path.read_bytes())
    raw[place % len(raw)] ^= change
    path.write_bytes(raw[: place % len(raw)] if cut else raw)
    with pytest.raises(UserError, match="Machine00_1"):
        open_corpus(tmp_path, default_width=2).read(0)


def test_a_mel_count_that_cannot_be_is_refused(folder):
    with pytest.raises(UserError, match="40,064 float32 values, which do not divide into 80 mel"):
        open_corpus(folder, default_width=80)


def test_a_file_cut_between_records_is_reported(folder, caplog):
    path = folder / "Machine00_2.tfrecord"
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert len(open_corpus(folder)) == 2
    assert "holds 1 clip, though its name says 2" in caplog.text


def test_each_file_must_be_one_named_machines(folder):
    mixed = [c2ae_example(CLIPS[0], 0), c2ae_example(CLIPS[1], 1)]
    path = write_tfrecord(folder / "Machine00_2.tfrecord", mixed)
    with pytest.raises(UserError, match="'label' changes at clip 1"):
        open_corpus(folder)
    path.rename(folder / "all.tfrecord")
    with pytest.raises(UserError, match=r"name no machine: all\.tfrecord"):
        open_corpus(folder)


def test_the_nan_of_a_standardised_silent_clip_is_refused(tmp_path):
    corpus = open_corpus(write_c2ae(tmp_path, {"00": [np.full((128, 2), np.nan)]}))
    with pytest.raises(UserError, match="#00000 is not finite"):
        corpus.read(0)

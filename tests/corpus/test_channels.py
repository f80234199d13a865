import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

from tfspk.base.errors import UserError
from tfspk.corpus import Audio, open_corpus
from tfspk.corpus.audio import convert


@pytest.mark.parametrize("channels", [None, 2])
def test_stereo_stays_stereo_and_mono_stays_mono(tmp_path, write_wav, channels):
    stereo, mono = write_wav("two/a/1.wav", channels=2), write_wav("one/a/1.wav")
    two, one = (open_corpus(tmp_path / name, channels=channels) for name in ("two", "one"))
    assert (two.content, one.content) == (Audio(16000, 2), Audio(16000, 1))
    assert_array_equal(two.read(0, 100, 50), stereo[100:150])
    assert_array_equal(one.read(0), mono)
    assert_allclose(open_corpus(tmp_path / "two").read(0), stereo.mean(axis=1), atol=1e-7)


def test_each_channel_is_resampled_on_its_own(tmp_path, write_wav):
    stereo = write_wav("a/1.wav", rate=44100, channels=2)
    expected = np.column_stack([convert(channel, 44100, 16000) for channel in stereo.T])
    assert_allclose(convert(stereo, 44100, 16000, channels=None), expected, atol=1e-6)
    part = open_corpus(tmp_path, channels=2).read(0, 1500, 900)
    assert_allclose(part, expected[1500:2400], atol=1e-5)


def test_converting_keeps_mono_flat_and_refuses_another_count():
    assert convert(np.zeros((9, 1)), 8000, 8000, channels=2).shape == (9,)
    with pytest.raises(UserError, match="has 3 channels"):
        convert(np.zeros((9, 3)), 8000, 8000, channels=2)


@pytest.mark.parametrize("sources", [["."], ["one", "two"]])
def test_mono_among_stereo_is_doubled(tmp_path, write_wav, caplog, sources):
    mono, stereo = write_wav("one/a/1.wav"), write_wav("two/b/1.wav", channels=2)
    corpus = open_corpus([tmp_path / name for name in sources], channels=None)
    assert_array_equal(corpus.read(0), np.column_stack([mono, mono]))
    assert_array_equal(corpus.read(1), stereo)
    assert "both channels get the same signal in" in caplog.text


def test_other_mixtures_are_refused_with_their_files(tmp_path, write_wav):
    write_wav("a/quad.wav", channels=4)
    assert open_corpus(tmp_path, channels=None).read(0).shape == (4000, 4)
    with pytest.raises(UserError, match=r"4 channel\(s\) in a/quad.wav. Convert them all to 2"):
        open_corpus(tmp_path, channels=2)
    write_wav("a/pair.wav", channels=2)
    with pytest.raises(UserError, match=r"2 channel\(s\) in a/pair.wav; 4 channel\(s\) in a/quad"):
        open_corpus(tmp_path, channels=None)


def test_real_files_keep_their_channels(real_data):
    checked = 0
    for path in sorted((real_data / "audio-formats").glob("*.wav")):
        expected, rate = soundfile.read(path, dtype="float32")
        if expected.ndim == 2:
            corpus = open_corpus(path, sample_rate=rate, channels=None, need_speakers=False)
            assert_array_equal(corpus.read(0), expected)
            checked += 1
    assert checked

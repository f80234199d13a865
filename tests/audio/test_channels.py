import io
import itertools

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tfspk.audio import convert, probe
from tfspk.audio.locations import Buffer
from tfspk.audio.waveform import Audio
from tfspk.base.errors import UserError
from tfspk.corpus import open_corpus
from tfspk.preparation.demo import demo_corpus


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
    with pytest.raises(UserError, match=r"4 channels in a/quad.wav. Convert them all to 2"):
        open_corpus(tmp_path, channels=2)
    write_wav("a/pair.wav", channels=2)
    with pytest.raises(UserError, match=r"2 channels in a/pair.wav; 4 channels in a/quad"):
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


@pytest.fixture(scope="module")
def voice():
    return demo_corpus(voices=1, sessions=1, clips=1).read(0)[:32000]


def read_as_file(samples, rate=16000):
    soundfile.write(file := io.BytesIO(), samples, rate, "FLOAT", format="WAV")
    return probe(Buffer("a", file.getvalue()))


@given(gains=st.lists(st.sampled_from([-1, -0.5, -0.1, 0, 0.3, 1]), min_size=2, max_size=6))
def test_any_order_and_polarity_of_channels_gives_the_voice_up_to_sign(voice, gains):
    channels = voice[:, None] * np.float32(gains)
    expected = voice * np.abs(gains).mean() * next((np.sign(g) for g in gains if g), 1)
    assert_allclose(convert(channels, 16000, 16000), expected, atol=1e-6)
    assert_allclose(read_as_file(channels).read(16000, 0, len(voice)), expected, atol=1e-6)


@pytest.mark.parametrize("flaw", ["hiss", "hum", "offset", "delay", "second half"])
def test_an_inverted_channel_is_found_in_a_flawed_recording(voice, flaw):
    time = np.arange(len(voice))[:, None] / 16000
    stereo = np.column_stack([voice, -np.roll(voice, flaw == "delay")]) + {
        "hiss": np.random.default_rng(0).normal(0, voice.std() / 3, (len(voice), 2)),
        "hum": 2 * voice.std() * np.sin(2 * np.pi * 120 * time),
        "offset": 0.5,
    }.get(flaw, 0)
    stereo[:16000, 1] *= -1 if flaw == "second half" else 1
    assert convert(stereo, 16000, 16000) @ voice / (voice @ voice) > 0.9


@given(start=st.integers(0, 55000), count=st.integers(1, 30000))
def test_a_crop_is_mixed_as_it_is_in_the_whole(voice, start, count):
    left = np.resize(voice, 28000)  # 3.5 s, in which the polarity changes within seconds.
    stereo = np.column_stack([left, left * np.sign(np.sin(np.arange(28000) / 2100))])
    expected = convert(stereo, 8000, 16000)[start : start + count]
    found = read_as_file(stereo, 8000).read(16000, start, len(expected))
    assert_allclose(found, expected, atol=1e-5)


def test_real_speech_is_inverted_only_where_it_would_cancel(real_data):
    for path in sorted((real_data / "speech/dev").rglob("*.ogg"))[::30]:
        speech = convert(soundfile.read(path)[0], 16000, 44100)
        hiss = np.random.default_rng(0).normal(0, 3e-4, (len(speech), 2))
        inverted = convert(np.column_stack([speech, -speech]) + hiss, 44100, 44100)
        assert np.corrcoef(inverted, speech)[0, 1] > 0.99
        for delay in (8, 20, 44, 90):  # Microphones up to 70 cm apart.
            spaced = np.column_stack([speech, np.roll(speech, delay)])
            assert_array_equal(convert(spaced, 44100, 44100), spaced.mean(axis=1))


def test_ordinary_stereo_is_exactly_the_mean(voice):
    random, time = np.random.default_rng(0), np.arange(len(voice)) / 16000
    tones = [np.sin(2 * np.pi * hertz * time) for hertz in (250, 500, 1000, 440)]
    pairs = [(voice, np.roll(voice, delay)) for delay in (0, 3, 8, 16, 40, 9000)]
    pairs += [(voice, 0 * voice), random.normal(size=(2, 600)), *itertools.combinations(tones, 2)]
    for left, right in map(np.float32, pairs):
        assert_array_equal(
            convert(np.column_stack([left, right]), 16000, 16000), (left + right) / 2
        )

"""What is not the voice must not decide."""

import io

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tests.tiny import TINY, cosine
from tfspk import UserError
from tfspk.artifacts.card import Card
from tfspk.audio.silence import is_silent, without_silence
from tfspk.audio.waveform import open_clip
from tfspk.config import load_params
from tfspk.config.inputs import Inputs
from tfspk.embedding.embedder import Embedder

CARD = Card(load_params(TINY), ("a", "b"))
CODECS = [
    *(("WAV", each, 8000) for each in ("ALAW", "ULAW", "GSM610", "G721_32", "IMA_ADPCM", "PCM_U8")),
    ("WAV", "PCM_16", 44100),
    ("FLAC", "PCM_24", 22050),
    ("OGG", "VORBIS", 48000),
    ("OGG", "OPUS", 16000),
    ("MP3", "MPEG_LAYER_III", 16000),
]


def encoded(samples, container, codec, rate):
    soundfile.write(file := io.BytesIO(), samples, rate, codec, format=container)
    return file.getvalue()


def noise(count, level=0.1):
    return np.random.default_rng(count).normal(0, level, count).astype(np.float32)


def sounding(clip, card=CARD):
    return without_silence(Embedder(card, None).open(clip))


gaps = st.lists(st.tuples(st.floats(0, 1), st.integers(160, 40_000)), min_size=1, max_size=4)


@given(gaps, gaps, st.sampled_from([0, 0.01]))
def test_silence_anywhere_leaves_a_score_within_a_thousandth(released, pair, one, other, level):
    def interrupted(clip, gaps):
        places = np.repeat([int(at * len(clip)) for at, _ in gaps], [count for _, count in gaps])
        return np.insert(clip, places, level)

    found = released.score(interrupted(pair[0], one), interrupted(pair[1], other))
    assert found == pytest.approx(released.score(*pair), abs=1e-3)


def test_minutes_of_padding_change_nothing_and_do_not_count_as_speech(released, pair):
    padded = released.voiceprint(np.pad(pair[0], (8000 * 59 + 5000, 8000 * 100)))
    assert_allclose(padded.vector, released.embed(pair[0]), atol=1e-3)
    assert padded.seconds == pytest.approx(len(pair[0]) / 8000, abs=1e-3)


@pytest.mark.parametrize(("container", "codec", "rate"), [*CODECS, ("WAV", "NMS_ADPCM_16", 8000)])
def test_silence_is_called_silent_in_every_codec(container, codec, rate):
    clip = encoded(np.zeros(rate), container, codec, rate)
    assert is_silent(open_clip(clip, 16000).read(), 16000)


@pytest.mark.parametrize("rate", [8000, 11025, 44100, 48000])
def test_a_constant_is_silent_at_every_rate(released, rate):
    with pytest.raises(UserError, match="is silent"):
        released.embed(encoded(np.full(rate, 0.3), "WAV", "PCM_16", rate))


@pytest.mark.parametrize(("container", "codec", "rate"), CODECS)
def test_a_muted_stretch_is_cut_out_in_every_codec(container, codec, rate):
    clip = np.concatenate([noise(rate), np.zeros(3 * rate), noise(rate)])
    assert 1.98 < len(sounding(encoded(clip, container, codec, rate))) / 16000 < 2.35


def test_dither_is_silence():
    dither = np.random.default_rng(0).integers(-1, 2, 16000) / 32768
    assert len(sounding(np.concatenate([noise(16000), dither]))) == 16000


@pytest.mark.parametrize("gain", [1, 0.03, 0.005])
def test_the_pauses_of_a_quiet_recording_stay(gain):
    clip = gain * np.concatenate([noise(16000), noise(8000, 1e-4), noise(16001)])
    assert_array_equal(sounding(clip).read(), clip)


def test_one_muted_channel_is_no_silence():
    card = Card(CARD.params, CARD.labels, Inputs(channels=2))
    left = np.concatenate([noise(8000), np.zeros(8000)])
    assert len(sounding(np.column_stack([left, np.roll(left, 4000)]), card)) == 12000


def test_stored_features_lose_the_frames_that_repeat():
    frames = noise(500).reshape(100, 5)
    card = Card(CARD.params, CARD.labels, Inputs(feature_width=5))
    assert_array_equal(sounding(np.insert(frames, [40] * 9, -15.9, 0), card).read(), frames)


def test_a_click_in_silence_is_no_voice(released):
    with pytest.raises(UserError, match=r"is silent: it holds under 0\.265 s"):
        released.embed(np.pad(noise(400), 8000))


def test_windows_keep_the_recordings_time(released, pair):
    first, second = (each[:4120] for each in pair)  # 50 frames.
    clip = np.concatenate([np.zeros(8000), first, np.zeros(16000), second[:120], second])
    windows = released.embed_windows(clip, seconds=0.5, step=0.25)
    assert (windows[0].start, windows[0].end) == pytest.approx((1, 1.515), abs=1e-3)
    assert (windows[1].start, windows[1].end) == pytest.approx((1.25, 3.765), abs=1e-3)
    assert windows[-1].end == pytest.approx(len(clip) / 8000, abs=1e-3)
    assert cosine(windows[0].embedding, released.embed(first)) > 0.9999

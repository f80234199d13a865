"""The exports of a model without `features.drop_silence` cut digital silence as tfspk does."""

import numpy as np
import pytest
import tensorflow as tf

from tests.tiny import TINY
from tests.untrained import untrained_task
from tfspk.artifacts.card import Card
from tfspk.artifacts.stored import StoredModel
from tfspk.audio.silence import without_silence
from tfspk.audio.waveform import Audio, Waveform
from tfspk.config import load_params
from tfspk.config.inputs import Inputs
from tfspk.exporting import silence
from tfspk.exporting.export import write_checked
from tfspk.restoring.networks import KerasNetwork, open_export

CARD = Card(load_params(TINY), ())
RANDOM = np.random.default_rng(0)
SOUND = np.float32(RANDOM.normal(0, 0.1, 9000) * np.sin(np.arange(1, 9001) / 700))
DITHER = np.float32(RANDOM.integers(-1, 2, 4000) / 2**15)
PADDED = {
    "none": SOUND,
    "after": np.pad(SOUND, (0, 8000)),
    "around": np.pad(SOUND, 3000),
    "within": np.insert(SOUND, 5000, np.zeros(777)),
    "just too brief": np.insert(SOUND, 5000, np.zeros(159)),
    "just long enough": np.insert(SOUND, 5000, np.zeros(160)),
    "constant": np.pad(SOUND, (0, 4000), constant_values=0.01),
    "dither": np.insert(SOUND, 5000, DITHER),
    "quiet": np.pad(SOUND, 2000) / 100,
}


def as_tfspk_cuts(clip, channels=1):
    return without_silence(Waveform.of(clip, Audio(16000, channels))).read()


@pytest.mark.parametrize("name", PADDED)
def test_the_graph_cuts_what_tfspk_cuts_and_then_nothing_more(name):
    expected = as_tfspk_cuts(PADDED[name])
    assert len(expected) < 9200
    for clip in (PADDED[name], expected):
        found, _ = silence.cut(tf.constant(clip[np.newaxis]), None, CARD)
        np.testing.assert_array_equal(found[0], expected)


def test_a_batchs_padding_is_neither_silence_nor_sound():
    clips = [PADDED["quiet"], PADDED["dither"], SOUND, np.zeros(500, np.float32)]
    batch = np.stack([np.pad(clip, (0, 14000 - len(clip)), constant_values=0.9) for clip in clips])
    found, counts = silence.cut(tf.constant(batch), tf.constant([len(c) for c in clips]), CARD)
    for row, expected in enumerate([*map(as_tfspk_cuts, clips[:3]), clips[3]]):
        np.testing.assert_array_equal(found[row, : counts[row]], expected)


def test_only_what_is_silent_in_every_channel_is_cut():
    stereo = np.column_stack([np.pad(SOUND, (0, 3000)), np.pad(SOUND, (1000, 2000))])
    card = Card(CARD.params, (), Inputs(channels=2))
    np.testing.assert_array_equal(
        silence.cut(tf.constant(stereo[np.newaxis]), None, card)[0][0], stereo[:10000]
    )


def test_of_features_the_frames_that_repeat_are_cut():
    frames = np.float32(RANDOM.normal(size=(1, 9, 4)))
    padded = np.pad(frames, [(0, 0), (2, 5), (0, 0)], constant_values=-15.9)
    np.testing.assert_array_equal(silence.cut(tf.constant(padded), None, CARD)[0], frames)


@pytest.mark.slow
@pytest.mark.parametrize("chosen", ["savedmodel", "onnx", "tflite"])
@pytest.mark.parametrize("encoder", [{"type": "lstm", "units": 8}, TINY["encoder"]])
def test_a_bare_export_gives_tfspks_embedding_for_padded_audio(encoder, chosen, tmp_path):
    task = untrained_task(encoder=encoder)
    write_checked(task, tmp_path / "export", chosen)
    exported, layers = open_export(StoredModel.open(tmp_path / "export")), KerasNetwork.of(task)
    clips = np.stack([np.pad(clip, (0, 17000 - len(clip))) for clip in PADDED.values()])
    batches = [clips] if exported.takes_batches else clips[:, np.newaxis]
    found = np.concatenate([exported.unpadded(batch)["embedding"] for batch in batches])
    for embedding, clip in zip(found, map(as_tfspk_cuts, clips), strict=True):
        (expected,) = layers(clip[np.newaxis], np.int32([len(clip)]))["embedding"]
        np.testing.assert_allclose(embedding, expected, atol=1e-3 * np.abs(expected).max())
    for samples in (0, 1, 5000):
        blank = np.zeros((1, samples), np.float32)
        assert np.isfinite(exported.unpadded(blank)["embedding"]).all()

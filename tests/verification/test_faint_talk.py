"""Distant talk counts as speech, though the detector is sure of only a few of its syllables."""

import numpy as np
import pytest

from tfspk.audio import read_audio
from tfspk.audio import speech as detector
from tfspk.audio.waveform import Audio, Waveform


@pytest.mark.parametrize(
    ("sound", "seconds"),
    [
        (([0.999] * 5 + [0.35] * 45) * 5, 4.5),  # Talk, less the ends that the average blurs.
        ([0.45] * 250, 0),  # Never sure.
        (([0.999] * 5 + [0.02] * 45) * 5, 0),  # Barks.
        ([0.999] * 50, 0),  # Too brief.
    ],
)
def test_only_lasting_and_somewhere_sure_sound_is_talk(monkeypatch, sound, seconds):
    monkeypatch.setattr(detector, "speech_probabilities", lambda track: np.pad(sound, 200))
    assert detector.faint_speech_seconds(None, 0.99) == pytest.approx(seconds, abs=0.4)


@pytest.mark.slow
def test_a_distant_speaker_in_a_meeting_is_found(real_data):
    """The reference has 6 s of speech, with one turn of 4.4 s."""
    samples = read_audio(real_data / "conversations/ami/tst01.flac", 16_000)
    assert 3 < detector.faint_speech_seconds(Waveform.of(samples, Audio(16_000)), 0.99) < 6

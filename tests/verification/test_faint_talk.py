"""Distant talk counts as speech, though the detector is sure of only a few of its syllables."""

import numpy as np
import pytest

from tfspk.audio import read_audio
from tfspk.audio import speech as detector
from tfspk.audio.waveform import Audio, Waveform
from tfspk.verification.checks import CheckedClip, keep_speech


@pytest.mark.parametrize(
    ("sound", "seconds"),
    [
        (([0.999] * 5 + [0.35] * 45) * 5, 4.5),  # Talk, less the ends that the average blurs.
        ([0.45] * 250, 0),  # Never sure.
        (([0.999] * 5 + [0.02] * 45) * 5, 0),  # Barks.
        ([0.999] * 50, 0),  # Too brief.
    ],
)
def test_only_lasting_and_somewhere_sure_sound_is_talk(sound, seconds):
    spans = detector.faint_speech_spans(
        Waveform.of(np.zeros(10**6), Audio(16_000)), 0.99, np.pad(sound, 200)
    )
    assert np.diff(spans).sum() / 16_000 == pytest.approx(seconds, abs=0.4)


@pytest.mark.slow
def test_a_distant_speaker_in_a_meeting_is_found(real_data):
    """The reference has 6 s of speech, with one turn of 4.4 s."""
    samples = read_audio(real_data / "conversations/ami/tst01.flac", 16_000)
    assert 3 < keep_speech(CheckedClip(Waveform.of(samples, Audio(16_000)))).speech < 6

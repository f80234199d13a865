"""Turns clips into voiceprints: refuses what is not speech, and notes how the rest was recorded."""

import logging
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfspk.artifacts.card import Card
from tfspk.audio.speech import faint_speech_seconds, speech_spans
from tfspk.audio.track import Track, without_silence
from tfspk.base.errors import UserError, some_of
from tfspk.base.terminal import ProgressBar
from tfspk.config import encoders
from tfspk.corpus import Audio, BadUtterance, Corpus
from tfspk.embedding.embedder import Embedder
from tfspk.verification.calibration.profile import profile_of
from tfspk.verification.verdict import Voiceprint

log = logging.getLogger(__name__)

# By the seconds of sound, since a long one has more chances to deceive: how sure the detector must
# be, and how many seconds of speech it must find.
_SURE = ((0.5, 1.5), (0.8, 0.99))
_NEEDED = ((0, 0.8, 5, 30), (0, 0.5, 0.5, 3))
_MANY = 2000  # Clips, which take some seconds.


class NoSpeech(UserError):
    """A clip holds too little speech to say whose voice it is."""


class Screening(NamedTuple):
    """Seconds of `speech` among those of `sound`, and the profile `[measures]`."""

    speech: float
    sound: float
    profile: NDArray[np.float32]

    @property
    def needed(self) -> float:
        return float(np.interp(self.sound, *_NEEDED))

    @property
    def is_speech(self) -> bool:
        return self.speech >= self.needed


def voiceprints_of(embedder: Embedder, corpus: Corpus, skip: bool) -> dict[str, Voiceprint]:
    """By id. With `skip`, clips that are unusable or not speech are left out and counted."""
    heard = screen(embedder.card, corpus)
    refused = {name: each for name, each in heard.items() if not each.is_speech}
    if refused and (not skip or len(refused) == len(corpus)):
        name, first = next(iter(refused.items()))
        raise NoSpeech(
            f"{name} has too little speech: {first.speech:.1f} s in {first.sound:.1f} s of sound, "
            f"where {first.needed:.1f} s is the least. Give a recording of someone speaking."
        )
    if refused:
        amounts = [f"{name} ({each.speech:.1f} s)" for name, each in refused.items()]
        log.warning("Skipped %d with too little speech: %s.", len(refused), some_of(amounts))
    speech = corpus.select(np.flatnonzero([name not in refused for name in corpus.ids]))
    found = embedder.extract(speech, skip)
    return {
        name: Voiceprint(vector, seconds)
        if (own := heard.get(name)) is None
        else Voiceprint(vector, seconds, own.speech, own.profile)
        for name, vector, seconds in zip(
            found.ids, found.vectors, found.seconds.tolist(), strict=True
        )
    }


def screen(card: Card, corpus: Corpus) -> dict[str, Screening]:
    """By id. The embedder names silent and damaged clips."""
    return {corpus.ids[row]: found for row, found in _screenings(card, corpus, profiled=True)}


def lacking_speech(card: Card, corpus: Corpus) -> dict[int, str]:
    """By row, how little speech there is in each clip that has too little."""
    return {
        row: f"{found.speech:.1f} s of speech in {found.sound:.1f} s of sound"
        for row, found in _screenings(card, corpus, profiled=False)
        if not found.is_speech
    }


def _screenings(card: Card, corpus: Corpus, profiled: bool) -> Iterator[tuple[int, Screening]]:
    """Only where a model of voices meets audio."""
    params, rate = card.params, card.sample_rate
    is_of_voices = params.task.label_noun == "speakers" or isinstance(params.encoder, encoders.Cbhg)
    if not is_of_voices or corpus.content != Audio(rate):
        return
    with (
        ProgressBar("Finding speech", len(corpus)) if len(corpus) > _MANY else nullcontext() as bar
    ):
        for row in range(len(corpus)):
            with suppress(BadUtterance):
                if len(track := without_silence(Track.of(corpus, row, hold=True))):
                    speech = _speech_seconds(track, rate)
                    profile = profile_of(track, speech) if profiled else np.zeros(0, np.float32)
                    yield row, Screening(speech, len(track) / rate, profile)
            if bar is not None:
                bar.update(row + 1)


def _speech_seconds(track: Track, rate: int) -> float:
    """Where the detector is sure of too little, distant or noisy talk may make up for it."""
    sure, needed = (float(np.interp(len(track) / rate, *scale)) for scale in (_SURE, _NEEDED))
    speech = float(np.diff(speech_spans(track, sure)).sum() / rate)
    return speech if speech >= needed else max(speech, faint_speech_seconds(track, sure))

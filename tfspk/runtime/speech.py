"""Cuts the pauses out of audio with Kaldi's energy detector, in bounded memory. No TensorFlow.

It works on the waveform, ahead of the model, so it suits every front end and every export.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.base.terminal import ProgressBar
from tfspk.config.frontends import KaldiOptions, Vad
from tfspk.corpus import Audio, BadUtterance, Corpus
from tfspk.corpus.prepared import PCM_SCALE

_FRAMES_AT_ONCE = 3000


@dataclass(frozen=True)
class _VoicedReader:
    """`voiced` holds a bit for each `hop` samples of a row. A row that it lacks is read whole."""

    whole: Corpus
    hop: int
    voiced: dict[int, NDArray[np.uint8]]

    def read(self, item: int, start: int, count: int) -> NDArray[np.float32]:
        if item not in self.voiced:
            return self.whole.read(item, start, count)
        first, stop = start // self.hop, -(-(start + count) // self.hop)
        frames = np.flatnonzero(np.unpackbits(self.voiced[item]))[first:stop]
        parts = []
        # In groups, so that a long pause between two frames is never read.
        for near in np.split(frames, np.flatnonzero(np.diff(frames // _FRAMES_AT_ONCE)) + 1):
            begin, span = int(near[0]), int(near[-1] - near[0]) + 1
            samples = self.whole.read(item, begin * self.hop, span * self.hop)
            parts.append(samples[np.repeat(np.isin(np.arange(span), near - begin), self.hop)])
        return np.concatenate(parts)[start % self.hop :][:count]


def without_pauses(corpus: Corpus) -> Corpus:
    """The same rows, shortened. One with no voice at all has length 0."""
    if not isinstance(corpus.content, Audio):
        raise UserError(
            f"{corpus.name} holds features, and pauses are found in audio. Give --no-vad; "
            "a Kaldi directory's vad.scp is applied in any case."
        )
    hop = KaldiOptions(corpus.content.sample_rate).hop_samples
    voiced, lengths = {}, corpus.lengths.copy()
    with ProgressBar("Finding speech", len(corpus)) as bar:
        for row in range(len(corpus)):
            with suppress(BadUtterance):  # Whoever reads the row next will meet the same fault.
                if len(frames := voiced_frames(corpus, row)):
                    voiced[row], lengths[row] = np.packbits(frames), hop * np.count_nonzero(frames)
            bar.update(row + 1)
    reader = _VoicedReader(corpus, hop, voiced)
    return replace(corpus, lengths=lengths, items=np.arange(len(corpus)), reader=reader)


def voiced_frames(corpus: Corpus, row: int) -> NDArray[np.bool_]:
    """What `compute-vad` decides for each 25 ms frame, one every 10 ms."""
    energies, options = _log_energies(corpus, row), Vad()
    if not len(energies):
        return np.zeros(0, np.bool_)
    loud = energies > options.energy_threshold + options.energy_mean_scale * energies.mean()
    context = options.frames_context
    votes, voters = (
        np.convolve(each, np.ones(2 * context + 1))[context : context + len(loud)]
        for each in (loud, np.ones(len(loud)))
    )
    return votes >= voters * options.proportion_threshold


def _log_energies(corpus: Corpus, row: int) -> NDArray[np.float32]:
    """Of the loudest channel, on the scale of 16-bit samples, without each frame's DC offset."""
    assert isinstance(corpus.content, Audio)
    framing = KaldiOptions(corpus.content.sample_rate)
    size, hop = framing.frame_samples, framing.hop_samples
    energies = np.zeros(framing.frames_in(int(corpus.lengths[row])), np.float32)
    for first in range(0, len(energies), _FRAMES_AT_ONCE):
        samples = corpus.read(row, first * hop, framing.samples_for(_FRAMES_AT_ONCE))
        frames = sliding_window_view(samples.reshape(len(samples), -1), size, axis=0)[::hop]
        energies[first : first + len(frames)] = frames.var(axis=-1).max(axis=-1) * size
    return np.log(np.maximum(energies * PCM_SCALE**2, np.finfo(np.float32).eps))

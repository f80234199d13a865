"""Cuts what is not the voice out of an utterance, in bounded memory, and keeps track of the time.

It works ahead of the network, so it suits every front end and every export.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tfspk.audio.silence import REACH, silent_spans, spans_of
from tfspk.config.frontends import KaldiOptions, Vad
from tfspk.corpus import Audio, Corpus, Features

_FRAMES_AT_ONCE = 3000
_SECONDS_AT_ONCE = 30
_PCM_SCALE = 2**15


@dataclass(frozen=True, eq=False)
class Track:
    """The `spans`, `[count, 2]`, that are left of a `source`, read as if they were joined."""

    source: Track | Callable[[int, int], NDArray[np.float32]]
    spans: NDArray[np.int64]
    content: Audio | Features

    @classmethod
    def of(cls, corpus: Corpus, row: int, hold: bool = False) -> Track:
        """A whole utterance. With `hold`, a short one is decoded once, now, and kept."""
        whole = np.array([[0, corpus.lengths[row]]])
        if not hold or corpus.lengths[row] > _block_size(corpus.content):
            return cls(partial(corpus.read, row), whole, corpus.content)
        return cls.holding(corpus.read(row), corpus.content)

    @classmethod
    def holding(cls, values: NDArray[np.float32], content: Audio | Features) -> Track:
        whole = np.array([[0, len(values)]])
        return cls(lambda start, count: values[start : start + count], whole, content)

    @cached_property
    def _starts(self) -> NDArray[np.int64]:
        """Where each span starts in the track, and last the track's length."""
        return np.concatenate([[0], np.cumsum(self.spans[:, 1] - self.spans[:, 0])])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __call__(self, start: int, count: int) -> NDArray[np.float32]:
        """Samples or frames, cut short at the end."""
        stop = min(start + count, len(self))
        first, last = self._span_at(start), self._span_at(stop - 1)
        spans = self.spans[first : last + 1].copy()
        spans[0, 0] += start - self._starts[first]
        spans[-1, 1] -= self._starts[last + 1] - stop
        # In groups, so that a long gap between two spans is never read.
        groups = spans[:, 0] // (_block_size(self.content) // 3)
        parts = []
        for near in np.split(spans, np.flatnonzero(np.diff(groups)) + 1):
            values = self.source(int(near[0, 0]), int(near[-1, 1] - near[0, 0]))
            parts += [values[begin:end] for begin, end in near - near[0, 0]]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def in_recording(self, position: int) -> int:
        """Where a sample or frame of the track lay before anything was cut."""
        span = self._span_at(position)
        found = int(self.spans[span, 0] + position - self._starts[span])
        return self.source.in_recording(found) if isinstance(self.source, Track) else found

    def _span_at(self, position: int) -> int:
        return int(np.searchsorted(self._starts, position, "right")) - 1


def without_silence(track: Track) -> Track:
    """In stored features, digital silence is a frame that repeats."""
    content, size, silent = track.content, _block_size(track.content), []
    overlap = round(REACH * content.sample_rate) if isinstance(content, Audio) else 1
    for start in range(0, max(1, len(track) - overlap), size):
        values = track(start, size + overlap)
        if isinstance(content, Audio):
            silent.append(start + silent_spans(values, content.sample_rate))
        else:
            repeats = (values[1:] == values[:-1]).all(axis=1)
            silent.append(start + spans_of(repeats) + np.array([0, 1]))
    cuts = np.concatenate(silent)
    cuts = cuts[np.argsort(cuts[:, 0])]
    starts = np.concatenate([[0], np.maximum.accumulate(cuts[:, 1])])
    between = np.column_stack([starts, np.append(cuts[:, 0], len(track))])
    return Track(track, between[between[:, 0] < between[:, 1]], content)


def without_pauses(track: Track) -> Track:
    assert isinstance(track.content, Audio)
    hop = KaldiOptions(track.content.sample_rate).hop_samples
    return Track(track, hop * spans_of(voiced_frames(track)), track.content)


def voiced_frames(track: Track) -> NDArray[np.bool_]:
    """What Kaldi's `compute-vad` decides for each 25 ms frame, one every 10 ms."""
    energies, options = _log_energies(track), Vad()
    if not len(energies):
        return np.zeros(0, np.bool_)
    loud = energies > options.energy_threshold + options.energy_mean_scale * energies.mean()
    context = options.frames_context
    votes, voters = (
        np.convolve(each, np.ones(2 * context + 1))[context : context + len(loud)]
        for each in (loud, np.ones(len(loud)))
    )
    return votes >= voters * options.proportion_threshold


def _log_energies(track: Track) -> NDArray[np.float32]:
    """Of the loudest channel, on the scale of 16-bit samples, without each frame's DC offset."""
    assert isinstance(track.content, Audio)
    framing = KaldiOptions(track.content.sample_rate)
    size, hop = framing.frame_samples, framing.hop_samples
    energies = np.zeros(framing.frames_in(len(track)), np.float32)
    for first in range(0, len(energies), _FRAMES_AT_ONCE):
        samples = track(first * hop, framing.samples_for(_FRAMES_AT_ONCE))
        frames = sliding_window_view(samples.reshape(len(samples), -1), size, axis=0)[::hop]
        energies[first : first + len(frames)] = frames.var(axis=-1).max(axis=-1) * size
    return np.log(np.maximum(energies * _PCM_SCALE**2, np.finfo(np.float32).eps))


def _block_size(content: Audio | Features) -> int:
    return _SECONDS_AT_ONCE * content.sample_rate if isinstance(content, Audio) else _FRAMES_AT_ONCE

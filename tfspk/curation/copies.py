"""Finds copies of a recording, in any codec: embeddings suggest pairs, and spectrograms decide."""

from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tfspk.audio import convert
from tfspk.audio.silence import without_silence
from tfspk.audio.waveform import Audio
from tfspk.clustering.linkage import Indices, rows_by_label
from tfspk.corpus import Corpus
from tfspk.curation.faults import Attribution, similarity_tables
from tfspk.curation.speakers import EmbeddedClips

Correlator = Callable[[int, int], float]  # From two rows of a corpus, their spectrograms' match.

_COPY_SIMILARITY = 0.2  # It is low, because a narrow band changes the embedding of a copy.
_COPIES_TRIED, _COPY_SLACK_SECONDS = 2, 0.2
_COPY_CORRELATION = 0.75  # Two spectrograms that correlate this well are of one recording.
_RATE, _WINDOW, _HOP = 8000, 256, 64
_BINS = slice(10, 100)  # The band that a telephone keeps.
_SECONDS, _FRAMES = 4, 500  # How much of a clip is compared, of audio and of stored features.
_MOST_DELAY = 25  # In frames. An encoder may add a fifth of a second at the start.


def find_copies(
    clips: EmbeddedClips, found: Attribution, correlate: Correlator
) -> list[tuple[int, int, float]]:
    """Each copy, the clip that stays in its place, and their correlation.

    Of two copies, a rightly labelled one stays, or else the one more typical of its speaker.
    """
    replaced_by: dict[int, tuple[int, float]] = {}

    def original(clip: int) -> int:
        while clip in replaced_by:
            clip = replaced_by[clip][0]
        return clip

    for first, second in _possible_copies(clips, found.best_guess):
        pair = {original(first), original(second)}
        if len(pair) > 1:
            kept, copy = sorted(pair, key=lambda row: (found.is_wrong[row], -found.own[row], row))
            correlation = correlate(int(clips.rows[first]), int(clips.rows[second]))
            if correlation >= _COPY_CORRELATION:
                replaced_by[copy] = kept, correlation
    return [(copy, original(copy), correlation) for copy, (_, correlation) in replaced_by.items()]


def _possible_copies(clips: EmbeddedClips, person: Indices) -> Iterator[tuple[int, int]]:
    """Pairs of one person's clips that are about equally long, and are nearest neighbours."""
    for rows in rows_by_label(person):
        rows = rows[np.argsort(clips.seconds[rows], kind="stable")]
        points, seconds = clips.points[rows], clips.seconds[rows]
        pairs: set[tuple[int, int]] = set()
        for batch, table in similarity_tables(clips.scale, points, points):
            table[np.abs(seconds - seconds[batch, None]) > _COPY_SLACK_SECONDS] = -1
            table[np.arange(len(batch)), batch] = -1
            for _ in range(_COPIES_TRIED):
                nearest = table.argmax(axis=1)
                found = np.column_stack([batch, nearest])[table.max(axis=1) >= _COPY_SIMILARITY]
                pairs.update(map(tuple, np.sort(rows[found]).tolist()))
                table[np.arange(len(batch)), nearest] = -1
        yield from sorted(pairs)


def spectrogram_correlator(corpus: Corpus) -> Correlator:
    """Returns a function that correlates the spectrograms of two rows, at their best delay."""

    @lru_cache(maxsize=256)
    def spectrogram_of(row: int) -> NDArray[np.float32]:
        track = without_silence(corpus.waveform(row))
        if isinstance(corpus.content, Audio):
            rate = corpus.content.sample_rate
            samples = convert(track.read(0, _SECONDS * rate), rate, _RATE)
            frames = sliding_window_view(np.pad(samples, (0, _WINDOW)), _WINDOW)[::_HOP]
            powers = np.abs(np.fft.rfft(frames * np.hanning(_WINDOW))[:, _BINS]) ** 2
            values = np.log(powers + 0.03 * powers.mean(axis=0) + 1e-20).astype(np.float32)
        else:
            values = track.read(0, _FRAMES)
        # Removing the mean of each bin and of each frame removes the channel and the loudness.
        values = values - values.mean(axis=0)
        values -= values.mean(axis=1, keepdims=True)
        return values / (np.linalg.norm(values) + 1e-20)

    def correlate(first: int, second: int) -> float:
        products = spectrogram_of(first) @ spectrogram_of(second).T
        delays = range(-_MOST_DELAY, _MOST_DELAY + 1)
        return float(max(np.trace(products, delay) for delay in delays))

    return correlate

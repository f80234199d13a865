"""Decides what each batch holds, from the index alone. No TensorFlow and no state."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tfspk.config import Params
from tfspk.corpus import Corpus

_BATCH_STREAM, _PASS_STREAM = 0, 1


@dataclass(frozen=True)
class Plan:
    """One global batch, grouped by speaker. Arrays are `[batch]`.

    Attributes:
        rows: The corpus rows to read.
        starts: Where each crop starts, from 0 up to 1, among its possible starts.
        speeds: Indices into `Augment.class_speeds`, the same within a speaker's group.
        frames: The length of every crop.
    """

    rows: NDArray[np.intp]
    starts: NDArray[np.float64]
    speeds: NDArray[np.int32]
    frames: int


class Sampler:
    def __init__(self, corpus: Corpus, params: Params) -> None:
        self._seed, self._frame_counts = params.seed, params.data.frame_counts
        self._speeds = len(params.augment.speeds)
        self._group = params.data.segments_per_speaker
        self._groups = params.train.batch_size // self._group
        self._by_speaker = params.data.sampling == "speakers" or self._group > 1
        self._speaker_rows = corpus.rows_by_label()
        self._weights = draws_per_pass(corpus, params)
        self._speaker_weights = np.bincount(corpus.labels, self._weights)
        self._pass = lru_cache(maxsize=2)(self._shuffled_pass)

    def plan(self, step: int) -> Plan:
        random = np.random.default_rng([self._seed, _BATCH_STREAM, step])
        rows = self._speaker_groups(random) if self._by_speaker else self._next_in_pass(step)
        speeds = random.integers(self._speeds, size=self._groups, dtype=np.int32)
        frames = int(random.choice(self._frame_counts))
        return Plan(rows, random.random(len(rows)), speeds.repeat(self._group), frames)

    def _speaker_groups(self, random: np.random.Generator) -> NDArray[np.intp]:
        speakers = _distinct(self._speaker_weights, self._groups, random)
        owned = [self._speaker_rows[speaker] for speaker in speakers]
        return np.concatenate(
            [rows[_distinct(self._weights[rows], self._group, random)] for rows in owned]
        )

    def _next_in_pass(self, step: int) -> NDArray[np.intp]:
        positions = range(step * self._groups, (step + 1) * self._groups)
        places = [divmod(position, len(self._weights)) for position in positions]
        return np.array([self._pass(number)[place] for number, place in places])

    def _shuffled_pass(self, number: int) -> NDArray[np.intp]:
        """As many draws as rows, each row in proportion to its weight: once each, if all equal."""
        random = np.random.default_rng([self._seed, _PASS_STREAM, number])
        count = len(self._weights)
        edges = np.cumsum(self._weights)
        rows = np.searchsorted(edges, np.arange(count) + random.uniform(0.001, 0.999))
        return random.permutation(np.minimum(rows, count - 1))


def _distinct(weights: NDArray, count: int, random: np.random.Generator) -> NDArray[np.intp]:
    """A weighted draw without replacement, which goes round again when there are too few."""
    return np.resize(np.argsort(random.exponential(size=len(weights)) / weights), count)


def draws_per_pass(corpus: Corpus, params: Params) -> NDArray[np.float64]:
    """How often each row is drawn, on average, in as many draws as there are rows."""
    weights = corpus.weights.astype(np.float64)
    if params.data.sampling == "duration":
        weights *= corpus.lengths
    elif params.data.sampling == "speakers":
        weights /= np.bincount(corpus.labels)[corpus.labels]
    return weights / weights.mean()

"""A calibration's cohort: other people over many channels, and what they say of a pair of clips.

Two clips that share a telephone line or a room score high whoever speaks. The cohort allows for
that in three steps:

1. `Compensation` shrinks the directions in which channels move an embedding, and takes the cosine.
2. Each clip's nearest neighbours in the cohort tell its likely channel. From that and its length,
   two regressions predict the mean and the upper spread of impostors' cosines for such a pair. The
   normalised score is (cosine - mean) / spread.
3. A simulated channel is not the real thing, so the cohort also says how unlike its real recordings
   both clips are. That is the pair's novelty, for which the calibration asks a margin.
"""

from __future__ import annotations

import base64
import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

FEWEST_SPEAKERS = 6

_SHRINKING = 1.5  # How hard a direction is shrunk, for its ratio of channel to speaker variance.
_CHANNEL_AXES = 24  # The directions in which channels differ most.
_NEARNESS = 25  # A cohort clip's weight as a neighbour is exp(_NEARNESS * cosine).
_FLOOR_OF_VARIANCE = 0.5  # Added to each direction before whitening, as a share of their mean.
_ROWS_AT_ONCE = 1024
# Novelty grows by this much for each standard deviation of a clip's two distances from the cohort.
# The first also grows by _FOR_FEW_PEOPLE / people, since a small cohort understates it.
_NOVELTY_BY_DISTANCE, _FOR_FEW_PEOPLE = (0.15, 0.1), 2.5
# A clip's description is a row: its place on the channel axes, its compensated embedding, its
# likely channel's mean, three predictors, and two distances from the cohort.
_PREDICTORS, DISTANCES = slice(-5, -2), slice(-2, None)
INPUTS = 8  # Of a regression: the lower and higher of each predictor, the shared channel, and 1.


class CohortClips(NamedTuple):
    """Embedded clips, as columns.

    Attributes:
        vectors: `[clips, size]` embeddings of any length.
        channels: A number from 0 up for each simulated channel. The real recordings of each
            population, such as one corpus, have a negative number.
    """

    vectors: NDArray
    seconds: NDArray
    speakers: NDArray
    channels: NDArray

    def select(self, rows: NDArray) -> CohortClips:
        return CohortClips(*(column[rows] for column in self))

    def joined(self, other: CohortClips) -> CohortClips:
        """With the other's clips after these, as further speakers, channels and populations."""
        further = np.where(other.channels < 0, self.channels.min(), self.channels.max() + 1)
        speakers, channels = other.speakers + self.speakers.max() + 1, other.channels + further
        renumbered = other._replace(speakers=speakers, channels=channels)
        return CohortClips(*map(np.concatenate, zip(self, renumbered, strict=True)))

    def as_stored(self) -> CohortClips:
        """Rounded as a file holds them, so that a fresh calibration and its file agree."""
        peaks = np.maximum(np.abs(self.vectors).max(axis=1, keepdims=True), 1e-30)
        vectors = np.rint(self.vectors / peaks * 127).astype("i1")
        numbers = self.speakers.astype("<i4"), self.channels.astype("<i2")
        return CohortClips(vectors, self.seconds.astype("<f2"), *numbers)


@dataclass(frozen=True, eq=False)
class Compensation:
    """How channels move embeddings, which are first scaled to length 1 and centred.

    Attributes:
        axes: `[size, size]`, the eigenvectors of the covariance between channels, largest last.
        between, within: `[size]`, the variance along each axis between channels and within one.
        whitening: `[size, size]`. After it, the cohort varies alike in every direction.
        populations: `[populations, size]`, the mean of each population's real recordings.
    """

    clips: CohortClips
    centre: NDArray
    axes: NDArray
    between: NDArray
    within: NDArray
    whitening: NDArray
    populations: NDArray

    @classmethod
    def fit(cls, clips: CohortClips) -> Compensation:
        centre = _unit(clips.vectors).mean(axis=0)
        offsets = _unit(clips.vectors) - centre
        numbers, channel_of = np.unique(clips.channels, return_inverse=True)
        means = _sums(offsets, channel_of) / np.bincount(channel_of)[:, None].astype(np.float32)
        residuals, total = offsets - means[channel_of], offsets.T @ offsets / len(offsets)
        scatter = residuals.T @ residuals
        within = scatter / max(1, len(offsets) - len(means))
        # A channel's mean also holds some of its few speakers' variance, which is taken off.
        between, axes = np.linalg.eigh(total - (scatter + len(means) * within) / len(offsets))
        variances, directions = np.linalg.eigh(total)
        variances = np.maximum(variances, 0) + _FLOOR_OF_VARIANCE * variances.mean() + 1e-12
        # Rounding makes a variance slightly negative along an axis that the embeddings never use.
        along = np.maximum(np.einsum("ij,ij->j", axes, within @ axes), 0) + 1e-12
        whitening = directions / np.sqrt(variances / variances.mean())
        halves = axes.astype("<f2"), whitening.astype("<f2")  # The two that take room in a file.
        between, populations = np.maximum(between, 0), means[numbers < 0]
        return cls(clips, centre, halves[0], between, along, halves[1], populations)

    def apply(self, vectors: NDArray) -> NDArray[np.float32]:
        """`[clips, size]` raw embeddings with the channel taken out, at length 1."""
        return _unit((_unit(vectors) - self.centre) @ self._axes * self._gains)

    def describe(self, vectors: NDArray, seconds: NDArray) -> NDArray[np.float32]:
        """A row for each clip, with all that `compare` needs. 0 seconds means unknown."""
        offsets = _unit(vectors) - self.centre
        turned, top = offsets @ self._axes, slice(-_CHANNEL_AXES, None)
        shrunk = turned * self._gains
        known = self.clips.seconds.astype(np.float32)
        seconds = np.clip(np.where(seconds > 0, seconds, known.mean()), known.min(), known.max())
        predictors = [np.log(seconds), np.log(_lengths(shrunk))]
        place, populations = (
            rows[:, top] / np.sqrt(self.within[top])
            for rows in (turned, self.populations @ self._axes)
        )
        to_a_population = np.square(place[:, None] - populations).sum(axis=2).min(axis=1)
        distances = [_lengths(offsets @ self._whitening), to_a_population + 1e-12]
        columns = [place, _unit(shrunk), self._likely_channel(_unit(shrunk)), *predictors]
        return np.column_stack([*columns, *np.log(distances)]).astype(np.float32)

    def compare(self, first: NDArray, second: NDArray) -> tuple[NDArray, NDArray]:
        """The cosines of described clips, and the inputs for the regressions."""
        size, end = len(self.centre), _PREDICTORS.start
        cosines, shared_channel = (
            np.einsum("...i,...i", first[..., part], second[..., part])
            for part in (slice(end - 2 * size, end - size), slice(end - size, end))
        )
        # Sorting the two sides keeps a pair's score the same both ways round.
        sides = first[..., _PREDICTORS], second[..., _PREDICTORS]
        rest = np.stack([shared_channel, np.ones_like(cosines)], axis=-1)
        return cosines, np.concatenate([np.minimum(*sides), np.maximum(*sides), rest], axis=-1)

    def _likely_channel(self, units: NDArray) -> NDArray:
        """Each clip's likely channel: the cohort's `_channels`, weighted by similarity to it."""
        found, speakers = [], self.clips.speakers
        for first in range(0, len(units), _ROWS_AT_ONCE):
            cosines = units[first : first + _ROWS_AT_ONCE] @ self._cohort.T
            # The closest speaker is left out, since it may be the very person.
            cosines[speakers[cosines.argmax(axis=1), None] == speakers] = -1
            weights = np.exp(_NEARNESS * cosines)
            found.append(weights @ self._channels / weights.sum(axis=1, keepdims=True))
        return np.concatenate(found)

    @cached_property
    def _channels(self) -> NDArray[np.float32]:
        """`[clips, size + 1]`: the mean of each clip's channel, and its impostors' mean cosine."""
        channel = np.unique(self.clips.channels, return_inverse=True)[1]
        own = np.unique(
            channel * (self.clips.speakers.max() + 1) + self.clips.speakers, return_inverse=True
        )[1]
        units, sizes = self._cohort, np.bincount(channel)[channel]
        sums = _sums(units, channel)[channel]
        # A clip's impostors are its whole channel, less its own speaker's clips there.
        totals = np.einsum("ij,ij->i", units, sums - _sums(units, own)[own])
        impostor_means = totals / np.maximum(sizes - np.bincount(own)[own], 1)
        return np.column_stack([sums / sizes[:, None], impostor_means]).astype(np.float32)

    @cached_property
    def _axes(self) -> NDArray[np.float32]:
        return self.axes.astype(np.float32)

    @cached_property
    def _whitening(self) -> NDArray[np.float32]:
        return self.whitening.astype(np.float32)

    @cached_property
    def _gains(self) -> NDArray[np.float32]:
        return 1 / np.sqrt(1 + _SHRINKING * self.between / self.within)

    @cached_property
    def _cohort(self) -> NDArray[np.float32]:
        return self.apply(self.clips.vectors)


@dataclass(frozen=True, eq=False)
class Cohort:
    """Normalises the scores of pairs, and measures their novelty.

    Attributes:
        regressions: `[2, inputs]`, the weights for the mean and the spread of impostors' cosines.
        least_spread: `[1]`, which keeps a regression's extrapolation from inflating a score.
        usual_distances: `[2, 2]`. A clip has two distances from the cohort: over all directions,
            and along the channel axes to the nearest population. These are their median and their
            standard deviation among the real recordings of strangers.
    """

    method = "channel compensation"

    compensation: Compensation
    regressions: NDArray
    least_spread: NDArray
    usual_distances: NDArray

    def __len__(self) -> int:
        return len(self.speakers)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Cohort) and (other is self or other.to_json() == self.to_json())

    def __hash__(self) -> int:
        return hash(self.regressions.tobytes())

    @property
    def speakers(self) -> NDArray:
        return self.compensation.clips.speakers

    @cached_property
    def people(self) -> int:
        return len(np.unique(self.speakers))

    def describe(self, vectors: NDArray, seconds: NDArray) -> NDArray:
        return self.compensation.describe(vectors, seconds)

    def normalised(self, cosines: NDArray, first: NDArray, second: NDArray) -> NDArray:
        """The scores of described clips. The plain `cosines` play no part in them."""
        return self.standardised(*self.compensation.compare(first, second))

    def novelty(self, first: NDArray, second: NDArray) -> NDArray:
        """How much further both clips lie from the cohort than strangers usually do, or else 0."""
        median, deviation = self.usual_distances
        nearer = np.minimum(first[..., DISTANCES], second[..., DISTANCES])
        slopes = np.add(_NOVELTY_BY_DISTANCE, (_FOR_FEW_PEOPLE / self.people, 0))
        return np.maximum(((nearer - median) / deviation * slopes).max(axis=-1), 0)

    def gap(self, own: NDArray, others: NDArray) -> float:
        """How differently some described clips were recorded from the nearest of `others`.

        It is in standard deviations above what is usual within one population.
        """
        axes = min(_CHANNEL_AXES, len(self.compensation.centre))
        offsets, count = others[:, :axes] - own[:, None, :axes], max(2, len(others) // 2)
        nearest = np.square(offsets).sum(axis=(0, 2)).argsort()[:count]
        # The mean of a few clips is itself off centre, which adds to each distance.
        distances = np.square(offsets[:, nearest].mean(axis=1)).sum(axis=1) / (1 + 1 / count)
        median, deviation = self.usual_distances[:, 1]
        return float((np.log(distances + 1e-12).mean() - median) / deviation)

    def standardised(self, cosines: NDArray, inputs: NDArray) -> NDArray:
        mean, spread = np.moveaxis(inputs @ self.regressions.T, -1, 0)
        return (cosines - mean) / np.maximum(spread, self.least_spread[0])

    def to_json(self) -> dict[str, Any]:
        arrays = self.compensation.clips._asdict()
        for holder in (self.compensation, self):
            arrays |= {name: getattr(holder, name) for name in _arrays_of(type(holder))}
        return {
            name: [array.dtype.str, list(array.shape), base64.b64encode(array.tobytes()).decode()]
            for name, array in arrays.items()
        }

    @classmethod
    def from_json(cls, content: Any) -> Cohort:
        """Raises a ValueError or a TypeError if it is damaged."""
        arrays = {
            name: np.frombuffer(base64.b64decode(text, validate=True), kind).reshape(shape)
            for name, (kind, shape, text) in dict(content).items()
        }
        names = [CohortClips._fields, _arrays_of(Compensation), _arrays_of(cls)]
        is_whole = set(arrays) == set(itertools.chain(*names))
        if not is_whole or not all(np.isfinite(array).all() for array in arrays.values()):
            raise ValueError("its cohort is damaged")
        clips, compensation, own = ([arrays[name] for name in group] for group in names)
        cohort = cls(Compensation(CohortClips(*clips), *compensation), *own)
        # Arrays that do not fit together fail here, and not in the middle of a verification.
        described = cohort.describe(arrays["vectors"][:1], arrays["seconds"][:1])
        cohort.normalised(cohort.novelty(described, described), described, described)
        return cohort


def _arrays_of(kind: type) -> list[str]:
    """The fields of a Compensation or a Cohort, but for the first, which holds the other."""
    return list(kind.__annotations__)[1:]


def _sums(rows: NDArray, groups: NDArray) -> NDArray:
    counts = np.bincount(groups)
    return np.add.reduceat(rows[np.argsort(groups, kind="stable")], np.cumsum(counts) - counts)


def _lengths(vectors: NDArray) -> NDArray:
    return np.maximum(np.linalg.norm(vectors, axis=-1), 1e-30)


def _unit(vectors: NDArray) -> NDArray[np.float32]:
    vectors = np.asarray(vectors, np.float32)
    return vectors / _lengths(vectors)[..., np.newaxis]

"""A calibration's cohort: other voices over many channels, and what they say about a pair of clips.

Two clips that share a channel score high whoever speaks. Adaptive S-norm takes off much of that,
by how high each also scores against the cohort. For the rest, a pair must clear the threshold by a
margin, which grows as the two clips' profiles stray in the same direction.
"""

from __future__ import annotations

import base64
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfspk.scoring.backend import paired_products, s_norm, top_statistics, unit_length

FEWEST_SPEAKERS = 6

_TOP, _ROWS_AT_ONCE = 50, 1024
_LEAST_SPREAD, _SHRINKAGE, _LEAST_BAD_EXCESS = 1e-4, 0.05, 3.0
# The rest describe the profile and not the network, and were chosen on the conditions that
# benchmarks/conditions.py tunes. A smaller squared offset is within what ordinary recordings span:
_ORDINARY = 30
_USUAL = 45  # That of one clip, in which its words and its voice count too.
# An offset that no channel explains counts from here, plus a share of the whole offset:
_UNEXPLAINED, _UNEXPLAINED_SHARE = 50, 0.08
_UNEXPLAINED_STEP, _STEPS_TO_OUTSIDE = 5, 10
_SAME_CLIP = 0.5  # Two profiles this close are of one recording, and so of one speaker.
_LEAST_MARGIN, _MARGIN_FOR_NOVELTY = 0.6, 2  # Like each step, in units of `bad_excess`.


@dataclass(frozen=True, eq=False)
class Cohort:
    """Attributes:
    vectors: `[rows, size]` embeddings of length 1.
    speakers: `[rows]` numbers.
    origin: `[measures]`, the mean profile of the clips as they were given.
    axes: `[measures, measures]`. Along them, ordinary recordings' profiles vary by 1.
    places: `[channels, measures]`, each one's mean profile less `origin`, times `axes`.
    excess: `[channels]`, how much higher impostors still score over each.
    """

    vectors: NDArray[np.float32]
    speakers: NDArray[np.float32]
    origin: NDArray[np.float32]
    axes: NDArray[np.float32]
    places: NDArray[np.float32]
    excess: NDArray[np.float32]

    @classmethod
    def fit(
        cls,
        vectors: NDArray,
        profiles: NDArray,
        speakers: NDArray,
        channels: NDArray,
        ordinary: NDArray,
        far: float,
    ) -> Cohort:
        """Args:
        channels: `[rows]` numbers, with 0 for the clips as they were given.
        ordinary: The covariance of many people's profiles, which a few speakers understate.
        """
        rows_of = [np.flatnonzero(channels == each) for each in np.unique(channels)]
        means = np.array([profiles[rows].mean(axis=0) for rows in rows_of])
        within = profiles - means[np.unique(channels, return_inverse=True)[1]]
        # People who vary in other ways than the ordinary show it only when they are held out.
        held_out = [
            np.square(within[fold & (channels == 0)] @ _whitening(within[~fold], ordinary)).sum(
                axis=1
            )
            for fold in (speakers % FEWEST_SPEAKERS == each for each in range(FEWEST_SPEAKERS))
        ]
        wider = max(1, np.median(np.concatenate(held_out)) / _USUAL)
        origin, axes = _rounded(means[0]), _rounded(_whitening(within, ordinary) / np.sqrt(wider))
        parts = unit_length(vectors), speakers, origin, axes, (means - origin) @ axes
        cohort = cls(*map(_rounded, (*parts, np.zeros(len(means)))))
        # Each channel is tried without its own rows, as a slightly different one would be.
        highest = [cohort._highest_impostors(rows, far, at > 0) for at, rows in enumerate(rows_of)]
        return replace(cohort, excess=_rounded(np.maximum(np.subtract(highest, highest[0]), 0)))

    def sparing_the_ordinary(self, margin: float) -> Cohort:
        """With at most this margin for the channels that ordinary recordings are taken for."""
        limits = np.where(self._is_apart, np.inf, margin)
        return replace(self, excess=_rounded(np.minimum(self.excess, limits)))

    def __len__(self) -> int:
        return len(self.vectors)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Cohort) and (other is self or other.to_json() == self.to_json())

    def __hash__(self) -> int:
        return hash(self.origin.tobytes())

    def levels(self, vectors: NDArray, without: NDArray | None = None) -> NDArray[np.float64]:
        """`[..., 2]`: the mean and spread of each raw embedding's highest cohort scores.

        The closest speaker is left out, since it may be the very person.

        Args:
            without: `[rows, 2]`, further speakers to leave out for each.
        """
        unit = unit_length(np.atleast_2d(vectors).astype(np.float32))
        levels, top = np.empty((len(unit), 2)), min(_TOP, len(self) // 3)
        for start in range(0, len(unit), _ROWS_AT_ONCE):
            some = slice(start, start + _ROWS_AT_ONCE)
            scores = unit[some] @ self.vectors.T
            for each in () if without is None else without[some].T:
                scores[each[:, None] == self.speakers] = -1
            scores[self.speakers[scores.argmax(axis=1), None] == self.speakers] = -1
            levels[some] = top_statistics(scores, top)
        return levels.reshape(*vectors.shape[:-1], 2)

    def normalised_as_strangers(
        self, scores: NDArray, vectors: NDArray, speakers: NDArray, pairs: NDArray
    ) -> NDArray[np.float64]:
        """For `[2, trials]` pairs of rows, whose `speakers` are the cohort's own, or else -1."""
        cases, case_of = np.unique(
            np.column_stack([pairs.ravel(), speakers[pairs[::-1]].ravel()]),
            axis=0,
            return_inverse=True,
        )
        levels = [
            self.levels(vectors[rows], np.column_stack([speakers[rows], others]))
            for rows, others in (x.T for x in np.array_split(cases, len(cases) // 50_000 + 1))
        ]
        return normalised(scores, *np.concatenate(levels)[case_of.reshape(pairs.shape)])

    def bearings(self, profiles: Sequence[NDArray | None]) -> NDArray[np.float32]:
        """`[clips, 2 + 2 * measures]`, which is what `margins` compares.

        They are the nearest channel's excess, whether it is out of the ordinary, and the profile's
        offsets from `origin` and from that channel. An unknown profile has NaN and then zeros.
        """
        found = np.zeros((len(profiles), 2 + 2 * len(self.origin)), np.float32)
        found[:, 0] = np.nan
        if rows := [
            at for at, x in enumerate(profiles) if x is not None and len(x) == len(self.origin)
        ]:
            places = (np.array([profiles[each] for each in rows]) - self.origin) @ self.axes
            near = (np.square(self.places).sum(axis=1) - 2 * places @ self.places.T).argmin(axis=1)
            parts = self.excess[near], self._is_apart[near], places, places - self.places[near]
            found[rows] = np.column_stack(parts)
        return found

    def margins(self, first: NDArray, second: NDArray) -> NDArray[np.float64]:
        """How far pairs with these `bearings` must clear the threshold, in normalised scores."""
        with np.errstate(invalid="ignore"):
            excess = np.sqrt(first[:, 0] * second[:, 0])
        # Where one clip's profile is unknown, it may well share the other's channel.
        excess = np.where(np.isnan(excess), np.fmax(np.fmax(first[:, 0], second[:, 0]), 0), excess)
        halves = slice(2, 2 + len(self.origin)), slice(2 + len(self.origin), None)
        shared, novel = (np.einsum("...i,...i", first[:, x], second[:, x]) for x in halves)
        is_channel = (first[:, 1] + second[:, 1] > 0) & (shared > _ORDINARY)
        least = _LEAST_MARGIN + _MARGIN_FOR_NOVELTY * np.clip(novel / np.maximum(shared, 1), 0, 1)
        steps = (
            np.maximum(novel - _UNEXPLAINED - _UNEXPLAINED_SHARE * np.abs(shared), 0)
            / _UNEXPLAINED_STEP
        )
        margins = np.maximum(excess, self.bad_excess * is_channel * least) + self.bad_excess * steps
        offsets = first[:, halves[0]] - second[:, halves[0]]
        margins[
            (np.einsum("ij,ij->i", offsets, offsets) < _SAME_CLIP)
            & (shared > 0)
            & np.isfinite(margins)
        ] = 0
        return np.where(steps > _STEPS_TO_OUTSIDE, np.inf, margins)

    @cached_property
    def bad_excess(self) -> float:
        """How far this model's impostors rise over one of the worse channels."""
        return max(_LEAST_BAD_EXCESS, float(np.quantile(self.excess, 0.9)))

    @cached_property
    def _is_apart(self) -> NDArray[np.bool_]:
        return np.square(self.places).sum(axis=1) > _ORDINARY

    def to_json(self) -> dict[str, str]:
        arrays = {each.name: getattr(self, each.name).astype("<f2") for each in fields(self)}
        return {name: base64.b64encode(each.tobytes()).decode() for name, each in arrays.items()}

    @classmethod
    def from_json(cls, content: Any) -> Cohort:
        """Raises a ValueError or TypeError if it is damaged."""
        decoded = (
            np.frombuffer(base64.b64decode(x, validate=True), "<f2") for x in dict(content).values()
        )
        flat = cls(**dict(zip(content, map(_rounded, decoded), strict=True)))
        rows, measures = len(flat.speakers), len(flat.origin)
        if rows < FEWEST_SPEAKERS or not all(
            np.isfinite(each).all() for each in vars(flat).values()
        ):
            raise ValueError("its cohort is damaged")
        return replace(
            flat,
            vectors=flat.vectors.reshape(rows, -1),
            places=flat.places.reshape(len(flat.excess), measures),
            axes=flat.axes.reshape(measures, measures),
        )

    def _highest_impostors(self, rows: NDArray[np.intp], far: float, unheard: bool) -> float:
        """The normalised score that `far` of the impostors among these rows reach, 1% at least."""
        speakers, vectors = self.speakers[rows].astype(int), self.vectors[rows]
        pairs = np.array(np.nonzero(speakers[:, None] < speakers))
        if not pairs.size:
            return -np.inf
        kept = np.setdiff1d(np.arange(len(self)), rows) if unheard else slice(None)
        others = replace(self, vectors=self.vectors[kept], speakers=self.speakers[kept])
        scores = paired_products(vectors, vectors, *pairs)
        scores = others.normalised_as_strangers(scores, vectors, speakers, pairs)
        return float(np.quantile(scores, 1 - max(far, 0.01)))


def normalised(scores: ArrayLike, first: ArrayLike, second: ArrayLike) -> NDArray[np.float64]:
    """Adaptive S-norm, given both sides' `Cohort.levels`."""
    return s_norm(scores, np.asarray(first), np.asarray(second), _LEAST_SPREAD)


def _whitening(offsets: NDArray, ordinary: NDArray) -> NDArray:
    covariance = (offsets.T @ offsets / len(offsets) + ordinary) / 2
    scales = np.sqrt(np.maximum(np.diag(covariance), 1e-4))
    shape = (1 - _SHRINKAGE) * covariance / np.outer(scales, scales)
    sizes, turns = np.linalg.eigh(shape + _SHRINKAGE * np.eye(len(shape)))
    return turns / np.sqrt(sizes) / scales[:, None]


def _rounded(values: NDArray) -> NDArray[np.float32]:
    """As they are stored, so that a fresh calibration and its file give the same answers."""
    return values.astype(np.float16).astype(np.float32)

"""Checks and embeds the clips of a corpus, as points that can be clustered."""

import logging
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError, counted, some_of
from tfspk.clustering.linkage import (
    Clusters,
    Indices,
)
from tfspk.clustering.similarity import SimilarityScale
from tfspk.clustering.speakers import MOST_WEIGHT, measure_scale
from tfspk.corpus import Corpus
from tfspk.embedding.embedder import Embedder
from tfspk.embedding.extraction import embed_corpus
from tfspk.verification.voiceprint import checked

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class EmbeddedClips:
    """A point and a length for each usable row of a corpus, and by row why the others are not."""

    scale: SimilarityScale
    rows: Indices
    points: NDArray[np.float32]
    seconds: NDArray[np.float64]
    unusable: dict[int, str]

    @property
    def weights(self) -> NDArray[np.float64]:
        return np.minimum(self.seconds, MOST_WEIGHT)

    @property
    def singletons(self) -> Clusters:
        return Clusters.singletons(self.scale, self.points, self.weights)


def embed_clips(
    embedder: Embedder, corpus: Corpus, scale: SimilarityScale | None = None
) -> EmbeddedClips:
    """Checks and embeds every clip. By default, the scale is measured on these clips."""
    embedded, failures = embed_corpus(
        embedder, corpus, lambda clip: checked(embedder, clip).waveform
    )
    if len(failures) == len(corpus):
        cause = f"No clip of {corpus.name} holds enough speech."
        raise UserError(cause, "Give other data.", path=corpus.name, code="no_speech")
    unusable = {row: f"{error.reason}: {error.detail}" for row, error in sorted(failures.items())}
    rows, vectors, seconds = np.flatnonzero(embedded.seconds), embedded.vectors, embedded.seconds
    if failures:  # Otherwise a copy of all the embeddings is spared.
        vectors, seconds = vectors[rows], seconds[rows]
    scale = scale or measure_scale(embedder, corpus.select(rows), vectors)
    return EmbeddedClips(scale, rows, scale.points(vectors, seconds), seconds, unusable)


def warn_of_unusable(corpus: Corpus, unusable: dict[int, str]) -> None:
    if unusable:
        listed = [f"{corpus.ids[row]} ({reason})" for row, reason in unusable.items()]
        clips = counted(len(listed), "clip")
        log.warning("Left out %s of %s: %s.", clips, corpus.name, some_of(listed))

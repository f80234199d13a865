"""Checks and embeds the clips of a corpus, as points that can be clustered."""

import logging
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UnusableAudio, UserError, counted, some_of
from tfspk.clustering.linkage import (
    Clusters,
    Indices,
)
from tfspk.clustering.similarity import SimilarityScale
from tfspk.clustering.speakers import MOST_WEIGHT, measure_scale
from tfspk.corpus import Corpus
from tfspk.verification.model import LoadedModel
from tfspk.verification.voiceprint import Voiceprinter

log = logging.getLogger(__name__)

SEVERAL_VOICES = "it holds several voices"
_FOR_CONVERSATIONS = (
    "Each clip must be of one person. tfspk-diarize finds who speaks when in the others."
)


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
    model: LoadedModel,
    corpus: Corpus,
    scale: SimilarityScale | None = None,
    compare_from: float = np.inf,
) -> EmbeddedClips:
    """Checks and embeds every clip. By default, the scale is measured on these clips.

    A clip of at least `compare_from` seconds is also checked for several voices.
    """
    embedder = model.embedder
    maker = Voiceprinter(embedder, model.calibration, compare_from=compare_from)
    vectors = np.zeros((len(corpus), embedder.embedding_size), np.float32)
    seconds, unusable = np.zeros(len(corpus)), {}
    for row, found in maker.over(corpus):
        if isinstance(found, UnusableAudio):
            unusable[row] = f"{found.reason}: {found.detail}"
        elif found.several_voices:
            unusable[row] = SEVERAL_VOICES
        else:
            vectors[row], seconds[row] = found.vector, found.seconds
    if set(unusable.values()) == {SEVERAL_VOICES} and len(unusable) == len(corpus):
        cause = f"Every clip of {corpus.name} holds several voices."
        raise UserError(cause, _FOR_CONVERSATIONS, path=corpus.name, code="several_voices")
    if len(unusable) == len(corpus):
        cause = f"No clip of {corpus.name} holds enough speech of one person."
        raise UserError(cause, "Give other data.", path=corpus.name, code="no_speech")
    rows, unusable = np.flatnonzero(seconds), dict(sorted(unusable.items()))
    if unusable:  # Otherwise a copy of all the embeddings is spared.
        vectors, seconds = vectors[rows], seconds[rows]
    scale = scale or measure_scale(embedder, corpus.select(rows), vectors)
    return EmbeddedClips(scale, rows, scale.points(vectors, seconds), seconds, unusable)


def warn_of_unusable(corpus: Corpus, unusable: dict[int, str]) -> None:
    if unusable:
        listed = [f"{corpus.ids[row]} ({reason})" for row, reason in unusable.items()]
        clips = counted(len(listed), "clip")
        log.warning("Left out %s of %s: %s.", clips, corpus.name, some_of(listed))
    if count := list(unusable.values()).count(SEVERAL_VOICES):
        log.warning("%d of them seem to be conversations. %s", count, _FOR_CONVERSATIONS)

"""A trained model, ready to use: what `tfspk.load` returns."""

import numpy as np
from numpy.typing import NDArray

from tfspk.inference.clips import Clip, as_corpus
from tfspk.inference.extraction import Extractor
from tfspk.scoring.cosine import unit_length


class Model:
    """Embeds and compares recordings. Get one from `tfspk.load`."""

    def __init__(self, extractor: Extractor) -> None:
        self._extractor = extractor

    @property
    def sample_rate(self) -> int:
        """In Hz. Files are converted to it; arrays are taken to have it, unless told otherwise."""
        return self._extractor.card.sample_rate

    @property
    def labels(self) -> tuple[str, ...]:
        """The training speakers."""
        return self._extractor.card.labels

    def embed(self, clip: Clip, sample_rate: int | None = None) -> NDArray[np.float32]:
        """The raw embedding, `[size]`. A clip that is empty, silent or too short is a UserError.

        Args:
            clip: An audio file, or an array `[samples]` or `[samples, channels]`: floats in
                -1..1, or integer PCM. A model trained on stored features takes `[frames, width]`.
            sample_rate: An array's rate in Hz, if it is not the model's.
        """
        corpus = as_corpus(clip, sample_rate, self._extractor.card)
        return self._extractor.extract(corpus, skip=False).vectors[0]

    def score(self, first: Clip, second: Clip, sample_rate: int | None = None) -> float:
        """The cosine of two clips' embeddings: from -1 to 1, higher for the same speaker."""
        vectors = np.stack([self.embed(clip, sample_rate) for clip in (first, second)])
        return float(np.prod(unit_length(vectors), axis=0).sum())

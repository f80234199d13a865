"""A corpus as if it were played faster or slower, which makes every voice another."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tfspk.audio.resampling import resample_part, resampled_length
from tfspk.audio.waveform import Audio
from tfspk.corpus import Corpus


def at_speed(corpus: Corpus, speed: float, sample_rate: int | None = None) -> Corpus:
    """Mono audio at `sample_rate` Hz, if not its own. Anything else stays as it is."""
    if not isinstance(content := corpus.content, Audio) or content.channels > 1:
        return corpus
    played, rate = round(content.sample_rate * speed), sample_rate or content.sample_rate
    if played == rate == content.sample_rate:
        return corpus
    lengths = [max(1, resampled_length(each, played, rate)) for each in corpus.lengths.tolist()]
    return replace(
        corpus,
        content=Audio(rate),
        lengths=np.array(lengths, np.int64),
        items=np.arange(len(corpus)),
        reader=_Resampled(corpus, played, rate),
    )


@dataclass(frozen=True)
class _Resampled:
    corpus: Corpus
    played: int
    rate: int

    def read(self, item: int, start: int, count: int) -> NDArray[np.float32]:
        def fetch(first: int, stop: int) -> NDArray[np.float32]:
            return self.corpus.read(item, first, stop - first)

        samples = resample_part(fetch, self.played, self.rate, start, count)
        return np.pad(samples, (0, count - len(samples)))

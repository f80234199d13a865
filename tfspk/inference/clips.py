"""Turns what a caller hands over, a file or an array, into a corpus of one utterance."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfspk.base.errors import UserError
from tfspk.corpus import NO_SESSION, Audio, Corpus, Features
from tfspk.corpus.audio import convert
from tfspk.experiment.card import Card
from tfspk.tasks.examples import open_for

Clip = str | PathLike[str] | ArrayLike

# Decoders overshoot 1 a little. Far beyond that, the floats are on an integer scale.
_LOUDEST = 16


@dataclass(frozen=True)
class _ArrayReader:
    values: NDArray[np.float32]

    def read(self, item: int, start: int, count: int) -> NDArray[np.float32]:
        return self.values[start : start + count]


def as_corpus(clip: Clip, sample_rate: int | None, card: Card) -> Corpus:
    if isinstance(clip, str | PathLike):
        corpus = open_for(
            card.params, Path(clip), need_speakers=False, channels=card.inputs.channels
        )
        if len(corpus) != 1:
            raise UserError(f"{clip} holds {len(corpus)} utterances. Give one audio file.")
        return corpus
    content, values = _checked(np.asarray(clip), sample_rate or card.sample_rate, card)
    return Corpus(
        name="The array",
        content=content,
        label_names=("",),
        ids=np.array(["The array"], object),
        labels=np.zeros(1, np.int32),
        sessions=np.full(1, NO_SESSION, np.int32),
        lengths=np.array([len(values)]),
        weights=np.ones(1, np.float32),
        items=np.zeros(1, np.int64),
        reader=_ArrayReader(values),
        labelled=False,
    )


def _checked(array: NDArray, rate: int, card: Card) -> tuple[Audio | Features, NDArray[np.float32]]:
    if not array.size:
        raise UserError("The array is empty.")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise UserError("The array is not finite: it holds NaN or infinity.")
    if card.inputs.feature_width is not None:
        if array.shape[1:] != (card.inputs.feature_width,):
            raise UserError(
                f"The array has shape {array.shape}, but the model was trained on stored "
                f"features and takes [frames, {card.inputs.feature_width}]."
            )
        return Features(card.inputs.feature_width), array.astype(np.float32)
    waveform = convert(array, rate, card.sample_rate, card.inputs.channels)
    if (peak := np.abs(waveform).max(initial=0)) > _LOUDEST:
        raise UserError(f"The array reaches {peak:g}. Scale it to -1..1, or give it as int16.")
    return Audio(card.sample_rate, waveform[0].size), waveform

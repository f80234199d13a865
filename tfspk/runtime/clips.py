"""Turns what a caller hands over, a file or an array, into a corpus of one utterance."""

from dataclasses import dataclass
from os import PathLike, fsencode
from pathlib import Path
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfspk.artifacts.card import Card
from tfspk.base.errors import UserError
from tfspk.corpus import NO_SESSION, Audio, Corpus, Features, Rejected, clips
from tfspk.corpus.audio import convert
from tfspk.corpus.options import Options
from tfspk.runtime.inputs import open_inputs

Clip = str | PathLike[str] | ArrayLike | Corpus

# Decoders overshoot 1 a little. Far beyond that, the floats are on an integer scale.
_LOUDEST = 16


@dataclass(frozen=True)
class _ArrayReader:
    values: NDArray[np.float32]

    def read(self, item: int, start: int, count: int) -> NDArray[np.float32]:
        return self.values[start : start + count]


def as_corpus(clip: Clip, sample_rate: int | None, card: Card) -> Corpus:
    if isinstance(clip, Corpus):
        return clip
    if isinstance(clip, str | PathLike):
        return _open_file(clip, card)
    rate = card.sample_rate if sample_rate is None else sample_rate
    content, values = _checked(np.asarray(clip), rate, card)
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


def _open_file(clip: str | PathLike[str], card: Card) -> Corpus:
    """Audio is known by its content, since an upload may have any name."""
    if card.inputs.feature_width is not None:
        corpus = open_inputs(clip if isinstance(clip, str) else Path(clip), card)
        if len(corpus) != 1:
            raise UserError(f"{clip} holds {len(corpus):,} utterances. Give one.")
        card.require_fit(corpus)
        return corpus
    name = fsencode(clip).decode("utf-8", "backslashreplace")

    def refuse(reject: Rejected) -> NoReturn:
        raise UserError(f"{name} is {reject.reason}: {reject.detail}. Give an audio file.")

    options = Options(card.sample_rate, False, refuse, False, channels=card.inputs.channels)
    location = str(Path(clip).expanduser().absolute())
    return clips.index_clips(name, [clips.Clip(name, location)], options)


def _checked(array: NDArray, rate: int, card: Card) -> tuple[Audio | Features, NDArray[np.float32]]:
    if not array.size:
        raise UserError("The array is empty.")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise UserError("The array is not finite: it holds NaN or infinity.")
    if card.inputs.feature_width is not None:
        if array.shape[1:] != (card.inputs.feature_width,) or array.dtype.kind not in "fiu":
            raise UserError(
                f"The array is {array.dtype} {array.shape}, but the model was trained on stored "
                f"features and takes [frames, {card.inputs.feature_width}]."
            )
        return Features(card.inputs.feature_width), array.astype(np.float32)
    waveform = convert(array, rate, card.sample_rate, card.inputs.channels)
    if not len(waveform):
        raise UserError(f"The array is too short: it has no sample at {card.sample_rate} Hz.")
    if (peak := np.abs(waveform).max()) > _LOUDEST:
        raise UserError(f"The array reaches {peak:g}. Scale it to -1..1, or give it as int16.")
    return Audio(card.sample_rate, waveform[0].size), waveform

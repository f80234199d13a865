"""Reads the crops that a plan asks for."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfspk.config import Params
from tfspk.corpus import Audio, Corpus
from tfspk.corpus.prepared import PCM_SCALE
from tfspk.pipeline.sampler import Plan
from tfspk.runtime.batching import pad_together, size_of


class Crops(NamedTuple):
    """`inputs` is `[batch, samples]` or `[batch, frames, width]`, zero past `lengths`.

    `labels` is int32 `[batch]`, or float32 multi-hot `[batch, classes]`. Crops that will be sped
    up are longer, so that all fit in `size` afterwards.
    """

    inputs: NDArray[np.float32]
    lengths: NDArray[np.int32]
    labels: NDArray
    speeds: NDArray[np.int32]
    size: np.int32


def read_crop(corpus: Corpus, row: int, place: float, size: int, least: int) -> NDArray[np.float32]:
    """Up to `size` of an utterance from `place` (0 up to 1), repeated if it is under `least`."""
    spare = max(0, int(corpus.lengths[row]) - size)
    crop = corpus.read(row, int(place * (spare + 1)), size)
    if isinstance(corpus.content, Audio):
        # To 16 bits, as a prepared folder holds it. What a lossy decoder leaves below that is
        # large on a log scale, and a corpus must train alike whether it is prepared or not.
        crop = np.rint(crop * np.float32(PCM_SCALE)) / np.float32(PCM_SCALE)
    return np.resize(crop, (least, *crop.shape[1:])) if len(crop) < least else crop


def read_crops(corpus: Corpus, params: Params, plan: Plan, places: NDArray[np.intp]) -> Crops:
    """The segments at `places` in the planned batch."""
    speeds = np.array(params.augment.class_speeds)[plan.speeds]
    size = size_of(plan.frames, corpus, params)
    shortest = size_of(params.encoder.min_frames, corpus, params)
    if params.data.whole_utterances:
        size = bucket(max(shortest, (corpus.lengths[plan.rows] / speeds).max()))
    least, rows = shortest if params.data.padded else size, plan.rows[places]
    crops = [
        read_crop(corpus, row, start, math.ceil(size * speed), math.ceil(least * speed))
        for row, start, speed in zip(rows, plan.starts[places], speeds[places], strict=True)
    ]
    labels = corpus.labels[rows] if corpus.tags is None else corpus.tags[rows].astype("f4")
    if params.classes_per_label > 1:
        labels = labels + plan.speeds[places] * np.int32(len(corpus.label_names))
    return Crops(*pad_together(crops), labels, plan.speeds[places], np.int32(size))


def bucket(length: float) -> int:
    """The next of a few lengths, a factor of root two apart: XLA compiles once for each."""
    return math.ceil(2 ** (math.ceil(2 * math.log2(length)) / 2))

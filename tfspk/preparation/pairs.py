"""Two-speaker examples for a tagger, made from an ordinary corpus."""

from collections import Counter
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tfspk.audio.waveform import Audio, Features
from tfspk.base.errors import UserError
from tfspk.corpus.assemble import FunctionReader
from tfspk.corpus.table import NO_SESSION, Corpus


def pair_up(corpus: Corpus, count: int, seed: int = 0) -> Corpus:
    """`count` examples, each two clips of different speakers side by side, with two-hot `tags`.

    Audio becomes `[samples, 2]` and features `[frames, 2 * width]`. An example is as long as its
    shorter clip, and the longer is cut at a random offset. Each speaker is as often on one side as
    on the other. Ids read 'a + b', and a pair that is drawn again 'a + b #2'.
    """
    content = _paired_content(corpus)
    corpus.require_speakers(2)
    if count < 1:
        cause = f"Cannot make {count} pairs from {corpus.name}."
        raise UserError(cause, "Choose 1 or more.", path=corpus.name, code="invalid_argument")
    random = np.random.default_rng(seed)
    speakers = _speaker_pairs(len(corpus.label_names), count, random)
    rows = _clips_of(speakers, corpus, random)  # [count, 2]: the row of `corpus` on each side.
    lengths = corpus.lengths[rows].min(axis=1)
    offsets = random.integers(corpus.lengths[rows] - lengths[:, np.newaxis], endpoint=True)
    tags = np.zeros((count, len(corpus.label_names)), bool)
    np.put_along_axis(tags, speakers, True, axis=1)
    ids = _pair_ids(corpus.ids[rows])
    order = np.argsort(ids, kind="stable")

    def read(item: int, start: int, length: int) -> NDArray[np.float32]:
        sides = zip(rows[item].tolist(), offsets[item].tolist(), strict=True)
        return np.column_stack([corpus.read(row, offset + start, length) for row, offset in sides])

    return Corpus(
        name=f"pairs from {corpus.name}",
        content=content,
        label_names=corpus.label_names,
        ids=ids[order],
        labels=speakers.min(axis=1).astype(np.int32)[order],
        sessions=np.full(count, NO_SESSION, np.int32),
        lengths=lengths[order],
        weights=corpus.weights[rows].mean(axis=1)[order],
        items=order.astype(np.int64),
        reader=FunctionReader(read, lambda item: corpus.origin(rows[item, 0])),
        tags=tags[order],
    )


def _paired_content(corpus: Corpus) -> Audio | Features:
    content = corpus.content
    signals = content.channels if isinstance(content, Audio) else content.signals
    if corpus.tags is not None or signals > 1:
        held = "several labels" if corpus.tags is not None else f"{signals} signals"
        cause = f"Cannot pair the utterances of {corpus.name}: they already have {held} each."
        remedy = "Give mono audio or features with one speaker an utterance."
        raise UserError(cause, remedy, path=corpus.name)
    if isinstance(content, Audio):
        return replace(content, channels=2)
    return replace(content, width=2 * content.width, signals=2)


def _speaker_pairs(speakers: int, count: int, random: np.random.Generator) -> NDArray[np.intp]:
    """`[count, 2]` labels. Each round shuffles the speakers into a ring, and pairs neighbours."""
    rounds = -(-count // speakers)
    rings = random.permuted(np.tile(np.arange(speakers), (rounds, 1)), axis=1)
    return np.stack([rings, np.roll(rings, -1, axis=1)], axis=-1).reshape(-1, 2)[:count]


def _clips_of(
    speakers: NDArray[np.intp], corpus: Corpus, random: np.random.Generator
) -> NDArray[np.intp]:
    """A row for each entry of `speakers`. A speaker's clips are used equally often."""
    uses = np.bincount(speakers.ravel(), minlength=len(corpus.label_names))
    drawn = [
        random.permutation(np.resize(random.permutation(own), count))
        for own, count in zip(corpus.rows_by_label(), uses, strict=True)
    ]
    rows = np.empty(speakers.size, np.intp)
    rows[np.argsort(speakers.ravel(), kind="stable")] = np.concatenate(drawn)
    return rows.reshape(speakers.shape)


def _pair_ids(sides: NDArray[np.object_]) -> NDArray[np.object_]:
    seen: Counter[str] = Counter()
    ids = []
    for first, second in sides.tolist():
        name = f"{first} + {second}"
        seen[name] += 1
        ids.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
    return np.array(ids, dtype=object)

"""Corpora in memory whose values tell where they came from."""

import numpy as np

from tfspk.audio.waveform import Audio, Features
from tfspk.config import load_params
from tfspk.corpus import NO_SESSION, Corpus
from tfspk.pipeline.batches import TrainingBatches


class InMemory:
    def __init__(self, clips):
        self.clips = clips

    def read(self, item, start, count):
        return self.clips[item][start : start + count]


def corpus_of(clips, labels, weights=None):
    clips = [np.asarray(clip, np.float32) for clip in clips]
    return Corpus(
        name="memory",
        content=Audio(16000) if clips[0].ndim == 1 else Features(clips[0].shape[1]),
        label_names=tuple(f"s{label:02}" for label in range(max(labels) + 1)),
        ids=np.array([f"u{row:03}" for row in range(len(clips))], object),
        labels=np.array(labels, np.int32),
        sessions=np.full(len(clips), NO_SESSION, np.int32),
        lengths=np.array([len(clip) for clip in clips]),
        weights=np.array(weights or [1] * len(clips), np.float32),
        items=np.arange(len(clips)),
        reader=InMemory(clips),
    )


def numbered(lengths, labels, weights=None):
    """Features whose two columns are the row, and the frame counted from 1."""
    clips = [[[row, frame + 1] for frame in range(size)] for row, size in enumerate(lengths)]
    return corpus_of(clips, labels, weights)


def tones(hertz, seconds=1.5):
    """A speaker for each pitch."""
    time = np.arange(round(16000 * seconds)) / 16000
    return corpus_of([0.1 * np.sin(2 * np.pi * pitch * time) for pitch in hertz], range(len(hertz)))


def params_of(frames=10, batch_size=8, **sections):
    data = {"min_frames": frames, "max_frames": frames} | sections.pop("data", {})
    return load_params({"data": data, "train": {"batch_size": batch_size}, **sections})


def batches_of(corpus, count, first_step=0, **options):
    width, targets = getattr(corpus.content, "width", 80), {"labels": corpus.labels}
    dataset = TrainingBatches(corpus, params_of(**options), width, targets).dataset(first_step)
    return list(dataset.take(count).as_numpy_iterator())

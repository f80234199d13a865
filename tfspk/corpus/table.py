"""The table of utterances, which every format's reader makes and every later stage uses."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from tfspk.audio.recording import Origin
from tfspk.audio.waveform import Audio, Features, Waveform
from tfspk.base.errors import UserError, some_of
from tfspk.base.remote import url_of
from tfspk.config import Params
from tfspk.corpus.rejects import Rejected

NO_SESSION = -1
UNKNOWN_SPEAKER = "unknown"


@dataclass(frozen=True)
class ReadOptions:
    """The caller's choices, as every format's reader receives them. See `open_corpus`."""

    sample_rate: int = 16000
    allow_commands: bool = False
    on_reject: Callable[[Rejected], None] | None = None
    need_speakers: bool = True
    prefer: Literal["features", "audio"] = "features"
    channels: int | None = 1
    default_width: int = 128


class Reader(Protocol):
    """Fetches parts of utterances from wherever they are stored. Safe to call from threads.

    A reader may also have `origin(item) -> Origin`.
    """

    def read(self, item: int, start: int, count: int) -> NDArray[np.float32]:
        """Returns `count` samples or frames from `start`, or raises a UserError about the file."""


@dataclass(frozen=True, eq=False)
class Corpus:
    """An index of utterances, one row each, sorted by id. It holds no audio.

    Columns are arrays, so that millions of rows stay small and quick to sample.
    """

    name: str  # What the user called the corpus, for messages.
    content: Audio | Features  # What the utterances hold: audio at some rate, or feature frames.
    label_names: tuple[str, ...]  # The speakers, in the order of their class numbers.
    ids: NDArray[np.object_]  # Unique utterance ids, as `str` objects.
    labels: NDArray[np.int32]  # Each row's index into `label_names`.
    sessions: NDArray[np.int32]  # The rows of one recording session share a number, or NO_SESSION.
    lengths: NDArray[np.int64]  # In samples at `content.sample_rate`, or in frames. Never 0.
    weights: NDArray[np.float32]  # How much more often than usual a row is drawn in training.
    items: NDArray[np.int64]  # The number by which `reader` knows each row.
    reader: Reader
    labelled: bool = True  # False if the data names no speakers. All rows then share one label.
    # For multi-label data, `[rows, len(label_names)]`: the labels that each row has. `labels` is
    # then each row's first tag, and a label need not have a row.
    tags: NDArray[np.bool_] | None = None
    # Further arrays that a task learns from, such as a teacher's embeddings, with a row for each
    # utterance.
    targets: Mapping[str, NDArray] = field(default_factory=dict)

    @property
    def width(self) -> int:
        """The number of audio channels, or of features in a frame."""
        return self.content.channels if isinstance(self.content, Audio) else self.content.width

    def __len__(self) -> int:
        return len(self.ids)

    def read(self, row: int, start: int = 0, count: int | None = None) -> NDArray[np.float32]:
        """Reads part of an utterance, up to its end at most. `content` says what shape it has."""
        available = int(self.lengths[row]) - start
        count = available if count is None else min(count, available)
        return self.reader.read(int(self.items[row]), start, count)

    def length_of(self, frames: int, params: Params) -> int:
        """A number of frames in the unit of `lengths`: samples of audio, or frames of features."""
        return params.frontend.samples_for(frames) if isinstance(self.content, Audio) else frames

    def waveform(self, row: int) -> Waveform:
        """A whole utterance, which is read only when its samples are needed."""
        whole = np.array([[0, self.lengths[row]]])
        return Waveform(
            self.ids[row], self.content, partial(self.read, row), whole, self.origin(row)
        )

    def origin(self, row: int) -> Origin:
        """Where a row is stored: the corpus itself, if its reader knows nothing more exact."""
        if hasattr(self.reader, "origin"):
            return self.reader.origin(int(self.items[row]))
        if isinstance(self.content, Audio):
            return Origin(self.name, self.content.sample_rate, self.content.channels)
        return Origin(self.name, None)

    def error(self, problem: str, remedy: str = "", code: str | None = None) -> UserError:
        """An error about this corpus, whose cause is its name followed by `problem`."""
        path = self.name if url_of(self.name) or os.path.exists(self.name) else None  # noqa: PTH110
        return UserError(f"{self.name} {problem}", remedy, path=path, code=code)

    def require_speakers(self, least: int) -> None:
        """Raises a UserError unless the corpus names at least this many speakers."""
        count = len(self.label_names) if self.labelled else 0
        if count >= least:
            return
        found = "one speaker only" if count == 1 else f"{count} speakers"
        names = f" ({some_of(self.label_names)})" if count else ""
        raise self.error(
            f"has {found}{names}, and at least {least} are needed.",
            "Add speakers. In a folder of audio each top-level sub-folder is one speaker, so give "
            "the folder just above the speakers' folders, or a manifest that names them.",
            "not_enough_data",
        )

    def select(self, rows: NDArray[np.integer] | NDArray[np.bool_]) -> Corpus:
        """Keeps only these rows. Speakers left with no row are dropped, and the rest renumbered.

        Multi-label data keeps all its labels and their numbers.
        """
        present: NDArray[np.integer]
        if self.tags is None:
            present, labels = np.unique(self.labels[rows], return_inverse=True)
        else:
            present, labels = np.arange(len(self.label_names)), self.labels[rows].astype(np.intp)
        return replace(
            self,
            label_names=tuple(self.label_names[label] for label in present),
            ids=self.ids[rows],
            labels=labels.astype(np.int32),
            sessions=self.sessions[rows],
            lengths=self.lengths[rows],
            weights=self.weights[rows],
            items=self.items[rows],
            tags=None if self.tags is None else self.tags[rows],
            targets={name: values[rows] for name, values in self.targets.items()},
        )

    def unlabelled(self) -> Corpus:
        labels, sessions = np.zeros_like(self.labels), np.full_like(self.sessions, NO_SESSION)
        return replace(
            self, label_names=(UNKNOWN_SPEAKER,), labels=labels, sessions=sessions, labelled=False
        )

    def rows_by_label(self) -> list[NDArray[np.intp]]:
        """For each speaker, the numbers of their rows."""
        order = np.argsort(self.labels, kind="stable")
        counts = np.bincount(self.labels, minlength=len(self.label_names))
        return np.split(order, np.cumsum(counts)[:-1])

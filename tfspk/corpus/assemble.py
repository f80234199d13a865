"""Builds a sorted and numbered Corpus from the columns that a format's reader collected."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tfspk.audio.recording import Origin
from tfspk.audio.waveform import Audio, Features
from tfspk.base.errors import UserError
from tfspk.corpus.table import NO_SESSION, UNKNOWN_SPEAKER, Corpus, Reader


@dataclass
class FunctionReader:
    """A corpus's `Reader`, made of `read(item, start, count)` and `origin(item)`."""

    read: Callable[[int, int, int], NDArray[np.float32]]
    origin: Callable[[int], Origin]


def speaker_name(written: str) -> str:
    """Normalises a name, so that macOS's way of writing accents does not make a second speaker."""
    return unicodedata.normalize("NFC", written)


def assemble(
    name: str,
    content: Audio | Features,
    reader: Reader,
    ids: Sequence[str],
    lengths: NDArray[np.int64],
    speakers: Sequence[str] | None,
    sessions: Sequence[str | None] | None = None,
) -> Corpus:
    """Position `i` of each column is the reader's item `i`. Items of length 0 get no row.

    `speakers` is None for unlabelled data. Session names need only differ within a speaker.
    """
    items = sorted(np.flatnonzero(lengths).tolist(), key=ids.__getitem__)
    if not items:
        cause, remedy = f"{name} has no usable utterance.", "Check its files and their paths."
        raise UserError(cause, remedy, path=name, code="not_enough_data")
    spoken_by = [speaker_name(speakers[item]) if speakers else UNKNOWN_SPEAKER for item in items]
    label_of = {speaker: label for label, speaker in enumerate(sorted(set(spoken_by)))}
    session_numbers = np.full(len(items), NO_SESSION, np.int32)
    if sessions is not None:
        number_of: dict[tuple[str, str], int] = {}
        for row, item in enumerate(items):
            if session := sessions[item]:
                key = spoken_by[row], session
                session_numbers[row] = number_of.setdefault(key, len(number_of))
    return Corpus(
        name=name,
        content=content,
        label_names=tuple(label_of),
        ids=np.array([ids[item] for item in items], dtype=object),
        labels=np.array([label_of[speaker] for speaker in spoken_by], np.int32),
        sessions=session_numbers,
        lengths=lengths[items],
        weights=np.ones(len(items), np.float32),
        items=np.array(items, np.int64),
        reader=reader,
        labelled=speakers is not None,
    )

"""The teacher's embeddings of a run's data, computed once and kept in the user's cache."""

import hashlib
import logging
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfspk.artifacts.cache import cache_folder
from tfspk.base.errors import UserError, some_of
from tfspk.base.files import PRIVATE_FILE, make_private, make_private_folder
from tfspk.config import tasks
from tfspk.corpus import Corpus
from tfspk.corpus.speeds import at_speed
from tfspk.curation.speakers import find_voices
from tfspk.embedding.embedder import Embedder
from tfspk.embedding.extraction import embed_corpus
from tfspk.restoring.embedders import open_embedder
from tfspk.scoring.backend import unit_length
from tfspk.training.data import TrainingData

log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 5000  # What an interruption can lose.
_SECONDS_FOR_A_LOCK = 600


def with_teacher_embeddings(data: TrainingData) -> TrainingData:
    """The data with its teacher's embeddings, centred and of length 1, if there is a teacher.

    Clips without labels are grouped by voice, so that batches can be balanced as with labels.
    """
    params = data.card.params
    if data.teacher is None or not isinstance(params.task, tasks.Distill):
        return data
    teacher, speeds = open_embedder(data.teacher), params.augment.class_speeds
    log.info("Learning from %s.", data.teacher.location)
    train, known = _with_embeddings(teacher, data.train, speeds), data.known
    assert train.taught is not None
    if not train.labelled:
        heard = at_speed(train, 1.0, teacher.card.sample_rate)
        voices = find_voices(teacher, heard, train.taught[:, 0].astype(np.float32))
        names = tuple(f"voice{number + 1}" for number in range(voices.max() + 1))
        train = replace(train, labels=voices.astype(np.int32), label_names=names)
        log.info("The teacher hears about %s voices in %s.", f"{len(names):,}", train.name)
    assert train.taught is not None
    shares = 1 / np.bincount(train.labels)[train.labels] / len(train.label_names)
    mean = np.einsum("r,rsi->i", shares, train.taught) / len(speeds)
    known = known and _centred(_with_embeddings(teacher, known, speeds[:1]), mean)
    task = replace(
        params.task, teacher_fingerprint=teacher.card.fingerprint, teacher_size=len(mean)
    )
    card = replace(data.card, params=replace(params, task=task))
    return replace(data, card=card, train=_centred(train, mean), known=known)


def _with_embeddings(teacher: Embedder, corpus: Corpus, speeds: tuple[float, ...]) -> Corpus:
    """Clips that the teacher cannot embed at every speed are left out."""
    table = np.zeros((len(corpus), len(speeds), teacher.embedding_size), np.float16)
    with _cache_of(teacher) as cache:
        for rows in np.array_split(np.arange(len(corpus)), len(corpus) // _ROWS_AT_ONCE + 1):
            block = corpus.select(rows)
            keys = [_key_of(block, row) for row in range(len(block))]
            for place, speed in enumerate(speeds):
                table[rows, place] = _embedded(teacher, block, speed, keys, cache)
    usable = np.asarray(np.all(table.any(axis=2), axis=1))
    if not usable.any():
        raise UserError(f"The clips of {corpus.name} are silent or too short. Give others.")
    if not usable.all():
        names = some_of(list(corpus.ids[~usable]))
        log.warning("Left out as silent, damaged or too short: %s.", names)
    return replace(corpus, with_teacher_embeddings=table).select(usable)


@contextmanager
def _cache_of(teacher: Embedder) -> Iterator[sqlite3.Connection]:
    path = cache_folder() / "teachers" / f"{teacher.card.fingerprint}.db"
    try:
        make_private_folder(path.parent)
        path.touch(PRIVATE_FILE)  # SQLite gives its journal the same mode.
        make_private(path.parent)  # With what an earlier release left open to others.
        with closing(sqlite3.connect(path, timeout=_SECONDS_FOR_A_LOCK)) as cache:
            cache.execute(
                "CREATE TABLE IF NOT EXISTS vectors (clip, speed, vector, UNIQUE (clip, speed))"
            )
            yield cache
    except (sqlite3.Error, OSError) as error:
        raise UserError(
            f"Cannot keep the teacher's embeddings in {path}: {error}. Make room, delete that "
            "file, or set TFSPK_CACHE to another folder."
        ) from error


def _embedded(
    teacher: Embedder, corpus: Corpus, speed: float, keys: list[bytes], cache: sqlite3.Connection
) -> NDArray[np.float16]:
    """Unit `[rows, size]`, with zeros where there is no embedding."""
    table, missing = np.zeros((len(corpus), teacher.embedding_size), "<f2"), []
    for row, key in enumerate(keys):
        query = "SELECT vector FROM vectors WHERE clip = ? AND speed = ?"
        if found := cache.execute(query, (key, speed)).fetchone():
            table[row] = np.frombuffer(found[0], "<f2")
        else:
            missing.append(row)
    if missing:
        log.info("The teacher embeds %s clips at speed %g, once.", f"{len(missing):,}", speed)
        heard = at_speed(corpus.select(np.array(missing)), speed, teacher.card.sample_rate)
        embedded, failures = embed_corpus(teacher, heard)
        table[missing] = unit_length(embedded.vectors)
        unread = {at for at, failure in failures.items() if failure.reason == "unreadable"}
        # A file that could not be read just now may be readable next time.
        settled = [x for at, x in enumerate(missing) if at not in unread]
        with cache:
            values = [(keys[row], speed, table[row].tobytes()) for row in settled]
            cache.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", values)
    return table


def _key_of(corpus: Corpus, row: int) -> bytes:
    """A clip in a file is known by the file's size and time, and any other by its samples."""
    origin = corpus.origin(row)
    if not (path := Path(origin.path)).is_absolute() or not path.is_file():
        return hashlib.sha256(repr(corpus.content).encode() + corpus.read(row).tobytes()).digest()
    status, part = path.stat(), origin.part or corpus.ids[row]
    facts = (corpus.content, origin.path, part, status.st_size, status.st_mtime_ns)
    return hashlib.sha256(ascii((*facts, int(corpus.lengths[row]))).encode()).digest()


def _centred(corpus: Corpus, mean: NDArray) -> Corpus:
    """In place, since the table can be large."""
    assert corpus.taught is not None
    for block in np.array_split(corpus.taught, len(corpus) // _ROWS_AT_ONCE + 1):
        block[:] = unit_length((block - mean).reshape(-1, len(mean))).reshape(block.shape)
    return corpus

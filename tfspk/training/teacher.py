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
from tfspk.clustering.speakers import find_speakers
from tfspk.config import tasks
from tfspk.corpus import Corpus
from tfspk.corpus.speeds import at_speed
from tfspk.embedding.embedder import Embedder
from tfspk.embedding.extraction import embed_corpus
from tfspk.restoring.embedders import open_embedder
from tfspk.scoring.backend import unit_length
from tfspk.training.data import TrainingData

log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 5000  # An interruption loses the work on at most this many clips.
_SECONDS_FOR_A_LOCK = 600


def with_teacher_embeddings(data: TrainingData) -> TrainingData:
    """Gives the corpora the target `teacher`, if there is one: unit `[rows, speeds, size]`.

    The speakers' mean is subtracted. Clips without labels are clustered into speakers, so that
    batches can be balanced as with labels.
    """
    params = data.card.params
    if data.teacher is None or not isinstance(params.task, tasks.Distill):
        return data
    teacher, speeds = open_embedder(data.teacher), params.augment.class_speeds
    log.info("Learning from %s.", data.teacher.location)
    train = _with_embeddings(teacher, data.train, speeds)
    embeddings = train.targets["teacher"]
    if not train.labelled:
        resampled = at_speed(train, 1.0, teacher.card.sample_rate)
        voices = find_speakers(teacher, resampled, embeddings[:, 0].astype(np.float32))
        names = tuple(f"voice{number + 1}" for number in range(voices.max() + 1))
        train = replace(train, labels=voices.astype(np.int32), label_names=names)
        log.info("The teacher finds about %s speakers in %s.", f"{len(names):,}", train.name)
    row_weights = 1 / np.bincount(train.labels)[train.labels] / len(train.label_names)
    mean = np.einsum("r,rsi->i", row_weights, embeddings) / len(speeds)
    _centre_in_place(embeddings, mean)
    loss_clips = data.loss_clips
    if loss_clips:
        loss_clips = _with_embeddings(teacher, loss_clips, speeds[:1])
        _centre_in_place(loss_clips.targets["teacher"], mean)
    fingerprint = teacher.card.fingerprint
    task = replace(params.task, teacher_fingerprint=fingerprint, teacher_size=len(mean))
    card = replace(data.card, params=replace(params, task=task))
    return replace(data, card=card, train=train, loss_clips=loss_clips)


def _with_embeddings(teacher: Embedder, corpus: Corpus, speeds: tuple[float, ...]) -> Corpus:
    """Clips that the teacher cannot embed at every speed are left out."""
    table = np.zeros((len(corpus), len(speeds), teacher.embedding_size), np.float16)
    with _cache_of(teacher) as cache:
        for rows in np.array_split(np.arange(len(corpus)), len(corpus) // _ROWS_AT_ONCE + 1):
            block = corpus.select(rows)
            keys = [_cache_key(block, row) for row in range(len(block))]
            for column, speed in enumerate(speeds):
                table[rows, column] = _embedded(teacher, block, speed, keys, cache)
    usable = np.asarray(np.all(table.any(axis=2), axis=1))
    if not usable.any():
        cause = f"The clips of {corpus.name} are silent or too short."
        raise UserError(cause, "Give others.", code="not_enough_data")
    if not usable.all():
        names = some_of(list(corpus.ids[~usable]))
        log.warning("Left out as silent, damaged or too short: %s.", names)
    return replace(corpus, targets={"teacher": table}).select(usable)


@contextmanager
def _cache_of(teacher: Embedder) -> Iterator[sqlite3.Connection]:
    path = cache_folder() / "teachers" / f"{teacher.card.fingerprint}.db"
    try:
        make_private_folder(path.parent)
        path.touch(PRIVATE_FILE)  # SQLite gives its journal the same mode.
        make_private(path.parent)  # An earlier release left its files readable by others.
        with closing(sqlite3.connect(path, timeout=_SECONDS_FOR_A_LOCK)) as cache:
            cache.execute(
                "CREATE TABLE IF NOT EXISTS vectors (clip, speed, vector, UNIQUE (clip, speed))"
            )
            yield cache
    except (sqlite3.Error, OSError) as error:
        cause = f"Cannot keep the teacher's embeddings in {path}: {error}."
        remedy = "Make room, delete that file, or set TFSPK_CACHE to another folder."
        raise UserError(cause, remedy, path=path, code="cannot_write") from error


def _embedded(
    teacher: Embedder, corpus: Corpus, speed: float, keys: list[bytes], cache: sqlite3.Connection
) -> NDArray[np.float16]:
    """Unit `[rows, size]` embeddings, from the cache where it has them. A failed clip is zeros."""
    table, missing = np.zeros((len(corpus), teacher.embedding_size), "<f2"), []
    for row, key in enumerate(keys):
        query = "SELECT vector FROM vectors WHERE clip = ? AND speed = ?"
        if found := cache.execute(query, (key, speed)).fetchone():
            table[row] = np.frombuffer(found[0], "<f2")
        else:
            missing.append(row)
    if missing:
        log.info("The teacher embeds %s clips at speed %g, once.", f"{len(missing):,}", speed)
        clips = at_speed(corpus.select(np.array(missing)), speed, teacher.card.sample_rate)
        embedded, failures = embed_corpus(teacher, clips)
        table[missing] = unit_length(embedded.vectors)
        unread = {index for index, failure in failures.items() if failure.reason == "unreadable"}
        # A file that could not be read just now may be readable next time.
        settled = [row for index, row in enumerate(missing) if index not in unread]
        with cache:
            values = [(keys[row], speed, table[row].tobytes()) for row in settled]
            cache.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", values)
    return table


def _cache_key(corpus: Corpus, row: int) -> bytes:
    """Identifies a clip by its file's path, size and time, or by its samples if it has no file."""
    origin = corpus.origin(row)
    path = Path(origin.path)
    if not path.is_absolute() or not path.is_file():
        return hashlib.sha256(repr(corpus.content).encode() + corpus.read(row).tobytes()).digest()
    status, part = path.stat(), origin.part or corpus.ids[row]
    facts = (corpus.content, origin.path, part, status.st_size, status.st_mtime_ns)
    return hashlib.sha256(ascii((*facts, int(corpus.lengths[row]))).encode()).digest()


def _centre_in_place(embeddings: NDArray, mean: NDArray) -> None:
    """Subtracts the mean and scales to length 1, a block at a time: the table can be large."""
    for block in np.array_split(embeddings, len(embeddings) // _ROWS_AT_ONCE + 1):
        block[:] = unit_length((block - mean).reshape(-1, len(mean))).reshape(block.shape)

"""Enrolled speakers' voiceprints in one SQLite file. No TensorFlow.

Each call is one transaction on a connection of its own, so threads and processes can share a file.
"""

import sqlite3
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfspk.base.errors import UserError, did_you_mean
from tfspk.corpus.assemble import UNKNOWN_SPEAKER, speaker_name
from tfspk.runtime.verdicts import Voiceprint

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"tfsk", "big")
_SECONDS_TO_WAIT = 60
_TABLES = (
    "model (fingerprint TEXT NOT NULL, size INTEGER NOT NULL)",
    "clips (speaker TEXT NOT NULL, source TEXT NOT NULL, seconds REAL NOT NULL, "
    "embedding BLOB NOT NULL)",
)
_SCHEMA = (
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
    *(f"CREATE TABLE {table}" for table in _TABLES),
    "CREATE INDEX clips_by_speaker ON clips (speaker)",
)
# A file that its first writer has not filled yet reads as empty, and is left as it is.
_SCRATCH_SCHEMA = tuple(f"CREATE TEMP TABLE {table}" for table in _TABLES)
# A run and its exports give one clip embeddings this close, relative to their length.
_SAME_CLIP = 1e-3


class EnrolledClip(NamedTuple):
    speaker: str
    source: str
    voiceprint: Voiceprint


@dataclass(frozen=True)
class Enrolled:
    """How much of a speaker a gallery holds."""

    clips: int
    seconds: float


@dataclass(frozen=True)
class GalleryFile:
    path: Path

    def add(self, fingerprint: str, clips: Sequence[EnrolledClip]) -> int:
        """Adds all or none, and returns how many were new to their speaker. Makes the file."""
        names, added = [checked_name(clip.speaker) for clip in clips], 0
        size = len(clips[0].voiceprint.vector)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._transaction(writes=True, creates=True) as database:
            database.execute(
                "INSERT INTO model SELECT ?, ? WHERE NOT EXISTS (SELECT * FROM model)",
                (fingerprint, size),
            )
            self._require_model(database, fingerprint)
            for name, (_, source, (vector, seconds)) in zip(names, clips, strict=True):
                known = database.execute("SELECT embedding FROM clips WHERE speaker = ?", (name,))
                distances = [np.linalg.norm(self._vector(each, size) - vector) for (each,) in known]
                if min(distances, default=np.inf) > _SAME_CLIP * np.linalg.norm(vector):
                    row = (name, source, float(seconds), vector.astype("<f4").tobytes())
                    added += database.execute("INSERT INTO clips VALUES (?, ?, ?, ?)", row).rowcount
        return added

    def clips(self, fingerprint: str) -> list[EnrolledClip]:
        """Every clip, of which there is at least one."""
        with self._transaction() as database:
            size = self._require_model(database, fingerprint)
            self._require_somebody(database)
            rows = database.execute(
                "SELECT speaker, source, seconds, embedding FROM clips ORDER BY speaker, rowid"
            )
            return [
                EnrolledClip(speaker, source, Voiceprint(self._vector(embedding, size), seconds))
                for speaker, source, seconds, embedding in rows
            ]

    def speakers(self) -> dict[str, Enrolled]:
        with self._transaction() as database:
            return _speakers(database)

    def remove(self, speaker: str) -> int:
        """Erases a speaker's clips from the file, and returns their number."""
        name = checked_name(speaker)
        with self._transaction(writes=True) as database:
            if name not in (known := _speakers(database)):
                advice = did_you_mean(name, known) if 0 < len(known) < 50 else "See --list."
                raise UserError(f"'{name}' is not enrolled in {self.path}. {advice}")
            return database.execute("DELETE FROM clips WHERE speaker = ?", (name,)).rowcount

    def require_somebody(self) -> None:
        with self._transaction() as database:
            self._require_somebody(database)

    def require_model(self, fingerprint: str) -> None:
        """Refuses another model's gallery. One that does not exist yet suits any."""
        if self.path.exists():
            with self._transaction() as database:
                self._require_model(database, fingerprint)

    def _require_somebody(self, database: sqlite3.Connection) -> None:
        if database.execute("SELECT 1 FROM clips LIMIT 1").fetchone() is None:
            raise UserError(f"Nobody is enrolled in {self.path}. Use tfspk-enroll first.")

    def _require_model(self, database: sqlite3.Connection, fingerprint: str) -> int:
        """The size of the embeddings."""
        found, size = database.execute("SELECT * FROM model").fetchone() or (fingerprint, 0)
        if found != fingerprint:
            raise UserError(
                f"{self.path} was enrolled with another model ({found}; this is {fingerprint}), "
                "and their embeddings cannot be compared. Use that model, with the same "
                "--checkpoint and --node, or enrol everyone again in a new gallery."
            )
        return int(size)

    def _vector(self, stored: object, size: int) -> np.ndarray:
        if not isinstance(stored, bytes) or len(stored) != 4 * size:
            raise UserError(f"{self.path} holds a damaged embedding. Restore it from a copy.")
        return np.frombuffer(stored, "<f4")

    @contextmanager
    def _transaction(
        self, writes: bool = False, creates: bool = False
    ) -> Iterator[sqlite3.Connection]:
        if not (creates or self.path.exists()):
            raise UserError(f"There is no gallery {self.path}. tfspk-enroll makes one.")
        try:
            # An absolute path, so that no name means ':memory:' or a URI.
            database = sqlite3.connect(self.path.absolute(), _SECONDS_TO_WAIT, isolation_level=None)
            with closing(database):
                database.execute("PRAGMA secure_delete = ON")  # Voiceprints are personal data.
                # Taking the lock first makes a second writer wait, where later it would fail.
                database.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                if self._is_blank(database):
                    for statement in _SCHEMA if creates else _SCRATCH_SCHEMA:
                        database.execute(statement)
                yield database
                database.execute("COMMIT")
        except sqlite3.Error as error:
            raise UserError(
                f"Cannot use {self.path} as a gallery: {error}. Check the path and its permissions."
            ) from error

    def _is_blank(self, database: sqlite3.Connection) -> bool:
        """Raises a UserError for any other file than a gallery or an empty one."""
        (owner,), (version,), (tables,) = (
            database.execute(query).fetchone()
            for query in (
                "PRAGMA application_id",
                "PRAGMA user_version",
                "SELECT count(*) FROM sqlite_master",
            )
        )
        if not (owner or tables) and not self.path.stat().st_size:
            return True
        if owner != _APPLICATION_ID:
            raise UserError(f"{self.path} exists and is not a gallery. Name another file.")
        if version > FORMAT_VERSION:
            raise UserError(
                f"{self.path} has format version {version}, and this tfspk reads up to "
                f"{FORMAT_VERSION}. Upgrade tfspk."
            )
        return False


def checked_name(written: str) -> str:
    """A speaker's name as it is stored: any text that prints on one line."""
    if not isinstance(written, str):
        raise UserError(f"The speaker's name {written!r} is not text. Give a string.")
    name = speaker_name(written).strip()
    if not name or any(unicodedata.category(each) in ("Cc", "Cs", "Zl", "Zp") for each in name):
        raise UserError(f"{written!r} cannot be a speaker's name. Give one line of plain text.")
    if name == UNKNOWN_SPEAKER:
        raise UserError(f"'{name}' is the answer for a stranger. Choose another name.")
    return name


def _speakers(database: sqlite3.Connection) -> dict[str, Enrolled]:
    query = "SELECT speaker, count(*), sum(seconds) FROM clips GROUP BY speaker ORDER BY speaker"
    return {name: Enrolled(clips, seconds) for name, clips, seconds in database.execute(query)}

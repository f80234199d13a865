"""Enrolled speakers' voiceprints in one SQLite file.

Each call is one transaction on a connection of its own, so threads and processes can share a file.
"""

import itertools
import math
import shutil
import sqlite3
import unicodedata
import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError, some_of
from tfspk.base.files import PRIVATE_FILE, write_failures_named
from tfspk.corpus.assemble import UNKNOWN_SPEAKER, speaker_name
from tfspk.verification.verdict import EnrolledClips
from tfspk.verification.voiceprint import Voiceprint

FORMAT_VERSION = 2
_APPLICATION_ID = int.from_bytes(b"tfsk", "big")
_SECONDS_TO_WAIT = 60
_TABLES = (
    "model (fingerprint TEXT NOT NULL, size INTEGER NOT NULL)",
    "clips (speaker TEXT NOT NULL, source TEXT NOT NULL, seconds REAL NOT NULL, "
    "embedding BLOB NOT NULL, speech REAL, profile BLOB)",
)
_SCHEMA = (
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
    *(f"CREATE TABLE {table}" for table in _TABLES),
    "CREATE INDEX clips_by_speaker ON clips (speaker)",
)
_TO_VERSION_2 = (
    "ALTER TABLE clips ADD COLUMN speech REAL",
    "ALTER TABLE clips ADD COLUMN profile BLOB",
    "PRAGMA user_version = 2",
)
# Format 1 is read as it is, through this, until somebody is enrolled in it.
_AS_VERSION_2 = (
    "CREATE TEMP VIEW clips AS SELECT *, NULL AS speech, NULL AS profile FROM main.clips"
)
# Added to format 1, and so missing from galleries that tfspk 0.1 began.
_SETTINGS = "CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value)"
# A file that its first writer has not filled yet reads as empty, and is left as it is.
_SCRATCH_SCHEMA = tuple(f"CREATE TEMP TABLE {table}" for table in _TABLES)
# A run and its exports give one clip embeddings this close, relative to their length.
_SAME_CLIP = 1e-3
_JOINERS = "\u200c\u200d"  # Invisible, but part of how Persian, Hindi and emoji are written.
_BLANK_LETTERS = "\u115f\u1160\u2800\u3164\uffa0"


class UnknownSpeaker(UserError):
    """Nobody of this name is enrolled. It names nobody else, since a log-in may pass it on."""

    code = "unknown_speaker"
    _in_place_of_the_path = "the gallery"

    def __init__(self, name: str, path: Path) -> None:
        remedy = "tfspk-enroll --list shows who is."
        super().__init__(f"'{name}' is not enrolled in {path}.", remedy, path=path)


class GalleryBusy(UserError):
    """Another process has held the gallery for too long. Trying again may work."""

    code = "gallery_busy"
    _in_place_of_the_path = "the gallery"

    def __init__(self, path: Path) -> None:
        cause = f"Another process has held {path} for {_SECONDS_TO_WAIT} s."
        super().__init__(cause, "Try again.", path=path)


class EnrolledClip(NamedTuple):
    speaker: str
    source: str
    voiceprint: Voiceprint


@dataclass(frozen=True)
class Enrolled:
    """How much of a speaker a gallery holds. `speech` is None unless every clip's is known."""

    clips: int
    seconds: float
    speech: float | None = None


@dataclass(frozen=True)
class ListedClip:
    """An enrolled clip. `number` counts a speaker's clips from 1; `source` is '' for an array."""

    number: int
    source: str
    seconds: float


class EmbeddingOrigin(NamedTuple):
    """What made some embeddings: the model, and whether pauses were cut out first."""

    fingerprint: str
    vad: bool = False


class GalleryFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._watcher: tuple[tuple[int, int], sqlite3.Connection] | None = None

    def add(self, maker: EmbeddingOrigin, clips: Sequence[EnrolledClip]) -> int:
        """Adds all or none. Returns how many were new to their speaker."""
        by_speaker: dict[str, list[EnrolledClip]] = defaultdict(list)
        for clip in clips:
            by_speaker[checked_name(clip.speaker)].append(clip)
        size, added = len(clips[0].voiceprint.vector), 0
        with write_failures_named(self.path, self.path.parent):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if not self.path.exists() or (self.path.is_file() and not self.path.stat().st_size):
                self.path.touch(PRIVATE_FILE)  # SQLite gives its journal the same permissions.
                self.path.chmod(PRIVATE_FILE)
        with self._transaction(writes=True, creates=True) as database:
            database.execute(
                "INSERT INTO model SELECT ?, ? WHERE NOT EXISTS (SELECT * FROM model)",
                (maker.fingerprint, size),
            )
            self._require_model(database, maker.fingerprint)
            if _is_empty(database):
                database.execute(_SETTINGS)
                database.execute("REPLACE INTO settings VALUES ('vad', ?)", (maker.vad,))
            for name, own in by_speaker.items():
                query = "SELECT embedding FROM clips WHERE speaker = ?"
                known = self._vectors([blob for (blob,) in database.execute(query, (name,))], size)
                vectors = np.array([each.voiceprint.vector for each in own], "<f4")
                for at in _new_among(vectors, known):
                    _, seconds, speech, profile = own[at].voiceprint
                    blob = None if profile is None else np.asarray(profile, "<f4").tobytes()
                    row = name, _as_text(own[at].source), float(seconds), vectors[at].tobytes()
                    insert = "INSERT INTO clips VALUES (?, ?, ?, ?, ?, ?)"
                    added += database.execute(insert, (*row, speech, blob)).rowcount
            return added

    def enrolled_clips(self, fingerprint: str, speaker: str | None = None) -> EnrolledClips:
        """Everybody's clips, or one speaker's. There is at least one."""
        only = [] if speaker is None else [stored_name(speaker)]
        query = "SELECT speaker, seconds, embedding, profile FROM clips"
        query += " WHERE speaker = ?" * len(only)
        with self._transaction() as database:
            size = self._require_model(database, fingerprint)
            if speaker is None:
                self._require_somebody(database)
            if not (rows := database.execute(query, only).fetchall()):
                raise UnknownSpeaker(only[0], self.path)
        speakers, seconds, blobs, stored = zip(*rows, strict=True)
        number_of = {name: number for number, name in enumerate(sorted(set(speakers)))}
        owners = np.array([number_of[name] for name in speakers])
        profiles = [each and np.frombuffer(each, "<f4", len(each) // 4) for each in stored]
        return EnrolledClips(
            list(number_of), owners, self._vectors(blobs, size), np.array(seconds), profiles
        )

    def version(self) -> object:
        """Differs whenever the content does. Not for several threads at once."""
        with self._failures_named():
            status = self.path.stat()
            identity = status.st_dev, status.st_ino
            if self._watcher is None or self._watcher[0] != identity:
                self._watcher = identity, self._connect(check_same_thread=False)
                weakref.finalize(self, self._watcher[1].close)
            # SQLite counts its own commits, which may be quicker than the file's clock.
            commits = self._watcher[1].execute("PRAGMA data_version").fetchall()
        return identity, status.st_mtime_ns, status.st_size, commits

    def speakers(self) -> dict[str, Enrolled]:
        with self._transaction() as database:
            return _speakers(database)

    def vad(self) -> bool | None:
        """Whether pauses were cut out of the enrolled clips. None if there are none, or unknown."""
        if not self.path.exists():
            return None
        with self._transaction() as database:
            return None if _is_empty(database) else _vad(database)

    def has_clips(self) -> bool:
        if not self.path.exists():
            return False
        with self._transaction() as database:
            return not _is_empty(database)

    def clips(self, speaker: str) -> list[ListedClip]:
        with self._transaction() as database:
            return list(self._clips_by_row(database, stored_name(speaker)).values())

    def remove(self, speaker: str, clip: int | str | PathLike[str] | None = None) -> int:
        """Erases a speaker's clips, or the one with this number or source. Returns how many."""
        name = stored_name(speaker)
        with self._transaction(writes=True) as database:
            clips = self._clips_by_row(database, name)
            rows = [row for row, listed in clips.items() if clip is None or _is_meant(listed, clip)]
            if clip is not None and len(rows) != 1:
                numbered = [f"{listed.number} {listed.source}".strip() for listed in clips.values()]
                raise UserError(
                    f"'{name}' has {'several clips' if rows else 'no clip'} '{clip}'. Give the "
                    f"number of one: {some_of(numbered, 10)}."
                )
            database.executemany("DELETE FROM main.clips WHERE rowid = ?", [[row] for row in rows])
            return len(rows)

    def _clips_by_row(self, database: sqlite3.Connection, name: str) -> dict[int, ListedClip]:
        query = "SELECT rowid, source, seconds FROM main.clips WHERE speaker = ? ORDER BY rowid"
        if _is_empty(database) or not (rows := database.execute(query, (name,)).fetchall()):
            raise UnknownSpeaker(name, self.path)
        return {row: ListedClip(number, *clip) for number, (row, *clip) in enumerate(rows, 1)}

    def require_somebody(self) -> None:
        with self._transaction() as database:
            self._require_somebody(database)

    def require_model(self, fingerprint: str) -> None:
        """Refuses another model's gallery. One that does not exist yet suits any."""
        if self.path.exists():
            with self._transaction() as database:
                self._require_model(database, fingerprint)

    def _require_somebody(self, database: sqlite3.Connection) -> None:
        if _is_empty(database):
            raise UserError(f"Nobody is enrolled in {self.path}. Use tfspk-enroll first.")

    def _require_model(self, database: sqlite3.Connection, fingerprint: str) -> int:
        """The size of the embeddings."""
        found, size = database.execute("SELECT * FROM model").fetchone() or (fingerprint, 0)
        if found != fingerprint:
            raise UserError(
                f"{self.path} was enrolled with another model ({found}; this is {fingerprint}), "
                "and their embeddings cannot be compared. Use that model, with the same "
                "`checkpoint` and `node`, or enrol everyone again in a new gallery."
            )
        return int(size)

    def _vectors(self, blobs: Sequence[object], size: int) -> NDArray[np.float32]:
        whole = [each for each in blobs if isinstance(each, bytes) and len(each) == 4 * size]
        if len(whole) < len(blobs):
            raise UserError(f"{self.path} holds a damaged embedding. Restore it from a copy.")
        return np.frombuffer(b"".join(whole), "<f4").reshape(-1, size)

    @contextmanager
    def _transaction(
        self, writes: bool = False, creates: bool = False
    ) -> Iterator[sqlite3.Connection]:
        with self._failures_named(creates), closing(self._connect()) as database:
            database.execute("PRAGMA secure_delete = ON")  # Voiceprints are personal data.
            # Taking the lock first makes a second writer wait, where later it would fail.
            database.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            if self._is_blank(database):
                for statement in _SCHEMA if creates else _SCRATCH_SCHEMA:
                    database.execute(statement)
            elif database.execute("PRAGMA user_version").fetchone()[0] == 1:
                for statement in _TO_VERSION_2 if creates else [_AS_VERSION_2] * (not writes):
                    database.execute(statement)
            yield database
            database.execute("COMMIT")

    def _connect(self, check_same_thread: bool = True) -> sqlite3.Connection:
        # An absolute path, so that no name means ':memory:' or a URI.
        return sqlite3.connect(
            self.path.absolute(),
            timeout=_SECONDS_TO_WAIT,
            isolation_level=None,
            check_same_thread=check_same_thread,
        )

    @contextmanager
    def _failures_named(self, creates: bool = False) -> Iterator[None]:
        if not (creates or self.path.exists()):
            raise UserError(f"There is no gallery {self.path}. tfspk-enroll makes one.")
        try:
            yield
        except sqlite3.Error as error:
            advice = "Check the path and its permissions."
            if "disk is full" in str(error) or not shutil.disk_usage(self.path.parent).free:
                advice = "No space is left on the disk. Make room; the gallery is as it was."
            elif "disk I/O" in str(error):  # Also what SQLite says of a quota or a size limit.
                advice = "Check that the disk has space, and no quota or size limit is reached."
            elif "malformed" in str(error) or self._is_cut_short():
                advice = "It is damaged or cut short. Restore it from a copy, or enrol again."
            elif "not a database" in str(error):
                advice = "It is some other kind of file. Check the path."
            elif "locked" in str(error):
                raise GalleryBusy(self.path) from error
            raise UserError(f"Cannot use {self.path} as a gallery: {error}. {advice}") from error

    def _is_cut_short(self) -> bool:
        """Whether the file ends within SQLite's first page, which SQLite takes for another kind."""
        is_short = self.path.is_file() and 0 < self.path.stat().st_size < 512
        return is_short and b"SQLite format 3".startswith(self.path.read_bytes()[:15])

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


def stored_name(written: str) -> str:
    """A speaker's name as it is looked up."""
    if not isinstance(written, str):
        raise UserError(f"The speaker's name {written!r} is not text. Give a string.")
    name = speaker_name(written).strip()
    if not name or any(unicodedata.category(each) in ("Cc", "Cs", "Zl", "Zp") for each in name):
        raise UserError(f"{written!r} cannot be a speaker's name. Give one line of plain text.")
    return name


def checked_name(written: str) -> str:
    """A name to enrol: one line of text that can be told from other names and from an answer."""
    name = stored_name(written)
    if name in (UNKNOWN_SPEAKER, "?"):
        raise UserError(f"'{name}' is the answer when nobody is recognised. Choose another name.")
    hidden = {c for c in name if unicodedata.category(c) == "Cf" or c in _BLANK_LETTERS}
    is_visible = any(unicodedata.category(c)[0] in "LNPS" for c in name)
    needs_joiners = any(not c.isascii() and c not in hidden for c in name)
    if not is_visible or hidden - set(_JOINERS if needs_joiners else ""):
        raise UserError(
            f"{written!a} cannot be a speaker's name: it has invisible characters. "
            "Type it again without them."
        )
    return name


def _is_meant(listed: ListedClip, clip: int | str | PathLike[str]) -> bool:
    if isinstance(clip, int):
        return listed.number == clip
    return bool(listed.source) and Path(listed.source) == Path(_as_text(fspath(clip)))


def _speakers(database: sqlite3.Connection) -> dict[str, Enrolled]:
    speech = "CASE WHEN count(speech) = count(*) THEN sum(speech) END"
    query = f"SELECT speaker, count(*), sum(seconds), {speech} FROM clips GROUP BY 1 ORDER BY 1"
    return {name: Enrolled(*amounts) for name, *amounts in database.execute(query)}


def _is_empty(database: sqlite3.Connection) -> bool:
    return database.execute("SELECT 1 FROM clips LIMIT 1").fetchone() is None


def _vad(database: sqlite3.Connection) -> bool | None:
    if database.execute("SELECT 1 FROM sqlite_master WHERE name = 'settings'").fetchone() is None:
        return None
    return bool(database.execute("SELECT value FROM settings WHERE name = 'vad'").fetchone()[0])


def _as_text(source: str) -> str:
    """A file's name need not be UTF-8."""
    return source.encode("utf-8", "backslashreplace").decode()


def _new_among(vectors: NDArray[np.float32], known: NDArray[np.float32]) -> list[int]:
    """The rows that repeat neither a known vector nor an earlier row.

    Comparing all pairs would be quadratic, so vectors are filed in a grid by their shadows on four
    axes, and only those in touching cells are compared.
    """
    everything = np.concatenate([known, vectors])
    if len(everything) == 1:
        return [0]
    lengths = np.linalg.norm(everything, axis=1, keepdims=True)
    axes = np.random.default_rng(0).standard_normal((everything.shape[1], 4))
    axes /= np.linalg.norm(axes, axis=0)
    shadows = everything @ axes / np.maximum(lengths, 1e-30) / (2 * _SAME_CLIP)
    cells: dict[tuple[int, ...], list[int]] = defaultdict(list)
    new = []
    for row, cell in enumerate(np.round(shadows).astype(int).tolist()):
        if row >= len(known):
            touching = itertools.product(*((low, low + 1) for low in map(math.floor, shadows[row])))
            near = [other for each in touching for other in cells.get(each, ())]
            distances = np.linalg.norm(everything[near] - everything[row], axis=1)
            if (distances <= _SAME_CLIP * lengths[row]).any():
                continue
            new.append(row - len(known))
        cells[tuple(cell)].append(row)
    return new

"""A private record of the results that were shown, since a label means nothing without its result.

It holds times and labels under a hash of the recording: no sound, voiceprint, name or path. It
cannot be made again, so it is kept with the user's state and not in the cache.
"""

import json
import logging
import os
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from tfspk.base.errors import UserError
from tfspk.base.files import PRIVATE_FILE, make_private_folder
from tfspk.diarization.conversation import Conversation
from tfspk.diarization.turns import Turn

log = logging.getLogger(__name__)

_MOST_RESULTS = 100_000
_SCHEMA = """
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS results (digest TEXT, part TEXT, settings TEXT, turns BLOB);
CREATE INDEX IF NOT EXISTS results_by_digest ON results (digest);
"""
_FAILURES = (OSError, RuntimeError, sqlite3.Error, zlib.error)  # RuntimeError: no home folder.


class ShownResult(NamedTuple):
    """`settings` are those that decide the labels, and None for a run that enrolled somebody."""

    part: str
    settings: str | None
    turns: list[Turn]


def remember(recording: Conversation, settings: str | None, turns: Sequence[Turn]) -> None:
    """Diarizing goes on where nothing can be written. `recall` fails there too, and says so."""
    row = recording.digest, recording.part, settings, zlib.compress(json.dumps(turns).encode())
    try:
        with _database() as database:
            newest = database.execute("INSERT INTO results VALUES (?, ?, ?, ?)", row).lastrowid
            database.execute("DELETE FROM results WHERE rowid <= ? - ?", (newest, _MOST_RESULTS))
    except _FAILURES as error:
        log.debug("The result is not recorded: %s", error)


def recall(recording: Conversation) -> list[ShownResult]:
    """The results shown for any part of this content, oldest first."""
    query = "SELECT part, settings, turns FROM results WHERE digest = ? ORDER BY rowid"
    try:
        with _database() as database:
            # A record that can be read and not written may lack the latest results.
            database.execute("DELETE FROM results WHERE rowid = 0")
            rows = database.execute(query, (recording.digest,)).fetchall()
        return [
            ShownResult(
                part, settings, [Turn(*turn) for turn in json.loads(zlib.decompress(turns))]
            )
            for part, settings, turns in rows
        ]
    except _FAILURES as error:
        raise UserError(
            f"Cannot tell which result your labels are from: {_folder()} cannot be used ({error}). "
            "Give that result as `seen`: its .json, .rttm or .html file."
        ) from error


def _folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state") / "tfspk"


@contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    path = _folder().expanduser() / "diarized.db"
    make_private_folder(path.parent)
    path.touch(PRIVATE_FILE)
    with closing(sqlite3.connect(path, timeout=30)) as database, database:
        database.executescript(_SCHEMA)
        yield database

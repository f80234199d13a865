"""A private history of the results that were shown, which says whom a label like speaker2 meant.

It holds times and labels under a hash of the recording: no sound, voiceprint, name or path. It
cannot be made again, so it is kept with the user's state and not in the cache.
"""

import json
import logging
import os
import re
import sqlite3
import zlib
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from tfspk.base.errors import UserError
from tfspk.base.files import PRIVATE_FILE, make_private_folder
from tfspk.diarization.conversation import Conversation
from tfspk.diarization.turns import Diarization, Turn

log = logging.getLogger(__name__)

GIVE_SEEN = "Give the result that you looked at as `seen`: its .json, .rttm or .html file."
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


def remember(
    conversation: Conversation, settings: str | None, found: Diarization, names: Mapping[str, str]
) -> None:
    """Stores the turns if it can. A name is stored only if it could be mistaken for a label."""
    like_labels = {label: name for label, name in names.items() if re.match(r"speaker\d", name)}
    turns = zlib.compress(json.dumps(found.renamed(like_labels).turns).encode())
    row = conversation.digest, conversation.part, settings, turns
    try:
        with _database() as database:
            newest = database.execute("INSERT INTO results VALUES (?, ?, ?, ?)", row).lastrowid
            database.execute("DELETE FROM results WHERE rowid <= ? - ?", (newest, _MOST_RESULTS))
    except _FAILURES as error:  # `recall` will fail too, and that is the time to say so.
        log.debug("The result is not recorded: %s", error)


def recall(conversation: Conversation) -> list[ShownResult]:
    """The results shown for any part of this content, oldest first."""
    query = "SELECT part, settings, turns FROM results WHERE digest = ? ORDER BY rowid"
    try:
        with _database() as database:
            # This fails on a read-only history, which may lack the latest results.
            database.execute("DELETE FROM results WHERE rowid = 0")
            rows = database.execute(query, (conversation.digest,)).fetchall()
        return [
            ShownResult(part, settings, list(map(Turn._make, json.loads(zlib.decompress(turns)))))
            for part, settings, turns in rows
        ]
    except _FAILURES as error:
        folder = _folder()
        cause = f"Cannot tell which result your labels are from: {folder} cannot be used ({error})."
        raise UserError(cause, GIVE_SEEN, path=folder, code="cannot_write") from error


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

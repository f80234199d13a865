"""Kaldi's way of naming a table, such as `ark,scp:a.ark,a.scp`, and opening one as a Corpus."""

import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import IO

from tfspk.audio.locations import Buffer
from tfspk.base.errors import UserError
from tfspk.base.files import write_failures_named
from tfspk.base.text import read_text
from tfspk.corpus.clips import ListedUtterance, index_clips
from tfspk.corpus.kaldi.archives import Archive, ArchiveFile, next_key, read_layout
from tfspk.corpus.kaldi.directory import RECORDING_FORM, index_recordings, is_kaldi
from tfspk.corpus.kaldi.features import index_features
from tfspk.corpus.kaldi.tables import SCRIPT_FORM, KaldiTable, parse_table
from tfspk.corpus.rejects import malformed, unreadable
from tfspk.corpus.table import Corpus, ReadOptions

STANDARD_STREAM = "-"

_SPECIFIER = re.compile(r"((?:[a-z]+,)*(?:ark|scp)(?:, ?[a-z]+)*):(.*)", re.DOTALL)
# Kaldi's hints on order, flushing and tolerance, none of which changes a result here.
_HINTS = {"b", "t", "f", "nf", "o", "no", "s", "ns", "cs", "ncs", "p", "np", "bg"}
_INTO_ARCHIVE = re.compile(r":\d+(\[[^\[]*\])?$")


@dataclass(frozen=True)
class Specifier:
    """A table to read or write."""

    text: str  # As the user wrote it.
    kinds: tuple[str, ...]  # "ark", "scp" or both, in the order given.
    place: str  # What follows the colon: file names, a command with its `|`, or `-`.
    is_text: bool = False


def parse_specifier(text: str) -> Specifier | None:
    """Parses a specifier, or returns None for an ordinary path. A bare `-` is `ark:-`."""
    if text == STANDARD_STREAM:
        return Specifier(text, ("ark",), STANDARD_STREAM)
    if not (found := _SPECIFIER.fullmatch(text)):
        return None
    words = [word.strip() for word in found[1].split(",")]
    kinds = tuple(word for word in words if word in ("ark", "scp"))
    if unknown := [word for word in words if word not in {*_HINTS, *kinds}]:
        cause = f"'{text}' has the option '{unknown[0]}', which Kaldi lacks."
        raise UserError(cause, "Remove it.", code="invalid_argument")
    return Specifier(text, kinds, found[2].strip() or STANDARD_STREAM, "t" in words)


def table_named_by(source: str | Path) -> Specifier | None:
    """The table that an rspecifier or a lone .ark or .scp file names. None for other data."""
    if isinstance(source, str) and (specifier := parse_specifier(source)):
        return specifier
    path = Path(source).expanduser()
    if path.suffix in (".ark", ".scp") and path.is_file() and not is_kaldi(path):
        return Specifier(str(source), (path.suffix[1:],), str(path))
    return None


def read_specified(specifier: Specifier, options: ReadOptions) -> Corpus:
    """Reads a table alone, as Kaldi does: without `segments`, `vad.scp` or speakers beside it."""
    name = specifier.text
    if len(specifier.kinds) > 1:
        remedy = "Give ark:FILE or scp:FILE."
        raise UserError(f"'{name}' names two tables to read.", remedy, code="invalid_argument")
    # Batching by length needs random access, so a stream is copied. An open archive outlives
    # its file's name.
    with tempfile.NamedTemporaryFile() as copy:
        path = Path(specifier.place).expanduser()
        is_file = specifier.place != STANDARD_STREAM and path.is_file()
        if not is_file:
            with write_failures_named(f"a copy of '{name}'", Path(copy.name).parent):
                _copy_stream(specifier, copy, options.allow_commands)
                copy.flush()
            path = Path(copy.name)
        if not path.stat().st_size:
            remedy = "Check the step that should have written it."
            raise malformed(name, f"'{name}' is empty.", remedy)
        origin = specifier.place if is_file else name
        if specifier.kinds == ("ark",):
            corpus = _index_archive(origin, ArchiveFile(str(path), name), options)
        else:
            corpus = _index_script(origin, name, read_text(path, name=name), options)
    return replace(corpus, name=name)


def require_allowed(text: str, allow_commands: bool) -> None:
    if not allow_commands:
        remedy = "To run it, pass `allow_commands=True`."
        raise UserError(f"'{text}' holds a shell command.", remedy)


def require_success(command: str, status: int) -> None:
    if status:
        raise UserError(f"`{command}` exited with status {status}.", "See its messages above.")


def _copy_stream(specifier: Specifier, copy: IO[bytes], allow_commands: bool) -> None:
    place = specifier.place
    if place.endswith("|"):
        require_allowed(specifier.text, allow_commands)
        status = subprocess.run(place[:-1], shell=True, stdout=copy).returncode
        require_success(place[:-1].strip(), status)
    elif place == STANDARD_STREAM:
        if sys.stdin.isatty():
            cause = f"'{specifier.text}' reads standard input."
            raise UserError(cause, "Pipe a Kaldi table into it.", code="invalid_argument")
        shutil.copyfileobj(sys.stdin.buffer, copy)
    else:
        try:
            stream = Path(place).expanduser().open("rb")
        except OSError as error:
            raise unreadable(place, error, "Check the path.") from error
        with stream:
            shutil.copyfileobj(stream, copy)


def _index_script(origin: str, name: str, text: str, options: ReadOptions) -> Corpus:
    takes_audio = options.prefer == "audio"
    table = parse_table(text, name, RECORDING_FORM if takes_audio else SCRIPT_FORM)
    if takes_audio and not any(map(_INTO_ARCHIVE.search, table.values[:1])):
        return index_recordings(origin, table, options)
    return index_features(origin, table, options)


def _index_archive(origin: str, archive: Archive, options: ReadOptions) -> Corpus:
    """Indexes an archive of matrices, or of WAV files."""
    keys, matrices, clips, offset = [], [], [], 0
    while found := next_key(archive, offset):
        key, offset = found
        keys.append(key)
        header = archive.read(offset, 8)
        if header.startswith(b"RIFF"):
            size = min(8 + int.from_bytes(header[4:], "little"), archive.size - offset)
            wav = _ArchivedWav(f"'{key}' in {origin}", archive, offset, size)
            clips.append(ListedUtterance(key, wav, listed_at=f"{archive.name}, entry {len(keys)}"))
            offset += size
        else:
            matrices.append(f"ark:{offset}")
            offset = read_layout(archive, offset).end
    if clips and matrices:
        cause = f"{archive.name} holds both audio and features."
        raise malformed(archive.name, cause, "Give one kind.")
    if clips:
        return index_clips(origin, clips, options)
    table = KaldiTable(archive.name, None, keys, matrices, range(1, len(keys) + 1))
    return index_features(origin, table, options, archive)


class _ArchivedWav(Buffer):
    """A WAV file in an archive. It is read on demand, since the archive may not fit in memory."""

    _span: tuple[Archive, int, int]

    def __init__(self, name: str, archive: Archive, offset: int, size: int) -> None:
        vars(self).update(name=name, _span=(archive, offset, size))

    @property
    def content(self) -> bytes:
        return _fetched(*self._span)


@lru_cache(maxsize=4)  # A long recording is read in many parts.
def _fetched(archive: Archive, offset: int, size: int) -> bytes:
    return archive.read(offset, size)

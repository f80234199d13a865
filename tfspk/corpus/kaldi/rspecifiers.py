"""Opens a Kaldi rspecifier as a corpus, by laying it out as a data directory. No TensorFlow.

Batching by length needs random access, so a stream is first copied to a temporary file.
"""

import re
import shutil
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from tfspk.base.errors import UserError
from tfspk.base.text import read_start
from tfspk.corpus import Corpus
from tfspk.corpus.kaldi.files import Archive, open_archive
from tfspk.corpus.kaldi.matrices import read_layout
from tfspk.corpus.kaldi.specifiers import (
    STANDARD_STREAM,
    Specifier,
    require_allowed,
    require_success,
)

_COPY, _FEATURES, _AUDIO = "table", "feats.scp", "wav.scp"
_KEY = re.compile(rb"\s*(?:([^\s\0]+)[ \t]|\Z)")
_LONGEST_KEY = 4096
_POINTS_INTO_ARCHIVE = re.compile(r"\s*\S+[ \t]+.*:\d+(\[.*\])?\s*$", re.MULTILINE)


def open_table(
    name: str,
    specifier: Specifier,
    open_directory: Callable[[Path], Corpus],
    takes_audio: bool,
    allow_commands: bool,
) -> Corpus:
    """The table alone, as in Kaldi: no `segments`, `vad.scp` or speakers from beside it."""
    if len(specifier.kinds) > 1:
        raise UserError(f"'{name}' names two tables to read. Give ark:FILE or scp:FILE.")
    folder = Path(tempfile.mkdtemp(prefix="tfspk-"))
    try:
        table = _fetch(name, specifier.place, folder / _COPY, allow_commands)
        if not table.stat().st_size:
            raise UserError(f"'{name}' is empty. Check the step that should have written it.")
        if specifier.kinds == ("ark",):
            _list_entries(open_archive(str(table)), folder)
        else:
            is_audio = takes_audio and not _POINTS_INTO_ARCHIVE.match(read_start(table))
            table.rename(folder / (_AUDIO if is_audio else _FEATURES))
        corpus = open_directory(folder)
    except BaseException as error:
        shutil.rmtree(folder)
        if not isinstance(error, UserError):
            raise
        temporary = rf"{re.escape(str(folder))}(/({_COPY}|{_FEATURES}|{_AUDIO}))?"
        raise UserError(re.sub(temporary, lambda _: name, str(error))) from error
    weakref.finalize(corpus.reader, shutil.rmtree, folder, ignore_errors=True)
    return replace(corpus, name=name)


def _fetch(name: str, place: str, copy: Path, allow_commands: bool) -> Path:
    if place.endswith("|"):
        require_allowed(name, allow_commands)
        with copy.open("wb") as file:
            status = subprocess.run(place[:-1], shell=True, stdout=file).returncode
        require_success(place[:-1].strip(), status)
    elif place == STANDARD_STREAM:
        if sys.stdin.isatty():
            raise UserError(f"'{name}' reads standard input. Pipe a Kaldi table into it.")
        with copy.open("wb") as file:
            shutil.copyfileobj(sys.stdin.buffer, file)
    elif (path := Path(place).expanduser()).is_file():
        copy.symlink_to(path.absolute())
    else:
        try:
            with path.open("rb") as stream, copy.open("wb") as file:  # As from the shell's <(...).
                shutil.copyfileobj(stream, file)
        except OSError as error:
            raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    return copy


def _list_entries(archive: Archive, folder: Path) -> None:
    """Writes feats.scp for an archive of matrices, or wav.scp for one of WAV files."""
    lines: dict[str, list[bytes]] = {_FEATURES: [], _AUDIO: []}
    offset = 0
    while offset < archive.size:
        if not (found := _KEY.match(head := archive.read(offset, _LONGEST_KEY))):
            raise UserError(
                f"{archive.name} is truncated or not a Kaldi archive: at byte {offset} there is "
                f"{head[:16]!r} and no key. For a list of files, write scp: in place of ark:."
            )
        key, offset = found[1], offset + found.end()
        if key and (header := archive.read(offset, 8)).startswith(b"RIFF"):
            size, file = 8 + int.from_bytes(header[4:], "little"), f"{offset}.wav"
            (folder / file).write_bytes(archive.read(offset, min(size, archive.size - offset)))
            lines[_AUDIO].append(key + f" {file}\n".encode())
            offset += size
        elif key:
            lines[_FEATURES].append(key + f" {_COPY}:{offset}\n".encode())
            offset = read_layout(archive, offset).end
    if all(lines.values()):
        raise UserError(f"{archive.name} holds both audio and features. Give one kind.")
    listing = _AUDIO if lines[_AUDIO] else _FEATURES
    (folder / listing).write_bytes(b"".join(lines[listing]))

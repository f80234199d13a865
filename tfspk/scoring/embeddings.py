"""Embeddings with their ids, and the files that hold them."""

import subprocess
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError, cannot_read, some_of
from tfspk.base.files import check_writable, replacing
from tfspk.base.npz import Npz, open_npz
from tfspk.corpus.kaldi.archives import read_ark
from tfspk.corpus.kaldi.specifiers import (
    STANDARD_STREAM,
    parse_specifier,
    require_allowed,
    require_success,
)
from tfspk.corpus.kaldi.tables import read_scp
from tfspk.corpus.kaldi.writing import script_text, write_entries
from tfspk.scoring.errors import invalid_argument, malformed
from tfspk.scoring.ids import id_array

_ZIP_MARK = b"PK\x03\x04"
_MOST_BYTES = 2**34
_FORMS = "Write ark:FILE, ark,t:FILE or ark,scp:ARCHIVE,SCRIPT."


@dataclass(frozen=True, eq=False)
class Embeddings:
    """Embeddings and their ids: row i of `vectors`, `[count, size]`, belongs to `ids[i]`."""

    ids: NDArray[np.object_]
    vectors: NDArray[np.float32]

    def __len__(self) -> int:
        return len(self.ids)


def read_embeddings(path: str | Path) -> Embeddings:
    """Reads an .npz with the arrays `ids` and `embeddings`, or Kaldi's .ark or .scp."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            is_npz = file.read(4) == _ZIP_MARK or path.suffix.lower() == ".npz"
    except OSError as error:
        raise cannot_read(path, error) from error
    ids, vectors = _read_npz(path) if is_npz else _read_kaldi(path)
    if vectors.size == 0:
        raise malformed(path, f"{path} holds no embeddings.", "Make some with tfspk-extract.")
    if len(set(ids)) < len(ids):
        cause = f"{path} has several embeddings for {some_of(_repeated(ids))}."
        raise malformed(path, cause, "Keep one of each.")
    with np.errstate(over="ignore", invalid="ignore"):
        vectors = vectors.astype(np.float32, copy=False)
    if broken := list(ids[~np.isfinite(vectors).all(axis=1)]):
        cause = f"{path} holds NaN or infinity for {some_of(broken)}."
        raise malformed(path, cause, "Extract them again.")
    return Embeddings(ids, vectors)


def _repeated(ids: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(ids).items() if count > 1]


def _read_kaldi(path: Path) -> tuple[NDArray[np.object_], NDArray]:
    entries = read_scp(path) if path.suffix.lower() == ".scp" else read_ark(path)
    ids: list[str] = []
    vectors: list[NDArray] = []
    for name, array in entries:
        vector = array[0] if array.ndim == 2 and len(array) == 1 else array
        if vector.ndim != 1 or (vectors and vector.shape != vectors[0].shape):
            cause = f"{path}: '{name}' has shape {array.shape}. Embeddings are vectors of one size."
            raise malformed(path, cause, "Make them with tfspk-extract.")
        ids.append(name)
        vectors.append(vector)
    return id_array(ids), np.array(vectors)


def _read_npz(path: Path) -> tuple[NDArray[np.object_], NDArray]:
    with open_npz(path) as archive:
        ids, vectors = (_read_array(path, archive, name) for name in ("ids", "embeddings"))
        if ids.ndim != 1 or ids.dtype.kind not in "USiu":
            cause = f"{path}: 'ids' is {ids.dtype} {ids.shape}."
            raise malformed(path, cause, "Save a list of strings.")
        names = id_array(np.char.decode(ids, "utf-8") if ids.dtype.kind == "S" else ids)
    if vectors.ndim != 2 or vectors.dtype.kind not in "fiu" or len(vectors) != len(names):
        cause = f"{path}: 'embeddings' is {vectors.dtype} {vectors.shape}."
        raise malformed(path, cause, f"Save one row of numbers for each of the {len(names):,} ids.")
    return names, vectors


def _read_array(path: Path, archive: Npz, name: str) -> NDArray:
    if name not in archive.names:
        cause = f"{path} has no array '{name}', only: {some_of(archive.names) or 'nothing'}."
        raise malformed(path, cause, "Save it with numpy.savez(path, ids=..., embeddings=...).")
    member = archive.member(name)
    if member.dtype.hasobject:
        cause = f"{path}: '{name}' is pickled, and loading a pickle can run code."
        remedy = "Save ids as numpy.array(ids, dtype=str) and embeddings as one float array."
        raise malformed(path, cause, remedy)
    if member.size > _MOST_BYTES:
        found, limit = member.size / 2**30, _MOST_BYTES // 2**30
        cause = f"{path}: '{name}' takes {found:.0f} GiB, and the limit is {limit}."
        remedy = "Split the embeddings over several files."
        raise UserError(cause, remedy, path=path, code="limit_exceeded")
    return archive.load(member, _MOST_BYTES)


@dataclass(frozen=True)
class Output:
    """Where embeddings are written: an .npz, an .ark, or a Kaldi wspecifier."""

    place: str  # A file. For a Kaldi archive it may also be `-` or `| command`.
    is_kaldi: bool
    is_text: bool = False
    script: str | None = None  # Where the .scp goes, in the same forms.

    @classmethod
    def parse(cls, text: str, allow_commands: bool = False) -> "Output":
        """Takes a file name or a wspecifier, and refuses at once what could not be written."""
        specifier = parse_specifier(text)
        if specifier is None:
            path = Path(text)
            if path.is_dir():
                remedy = "Name a file that ends in .npz or .ark."
                raise invalid_argument(f"{text} is a folder.", remedy, path=text)
            if path.suffix.lower() not in (".npz", ".ark"):
                cause = f"Cannot write embeddings to {text}."
                raise invalid_argument(cause, "End the name in .npz or .ark.", path=text)
            check_writable(path)
            return cls(str(path.absolute()), path.suffix.lower() == ".ark")
        places = [specifier.place]
        if specifier.kinds == ("ark", "scp"):
            places = [place.strip() for place in specifier.place.split(",", 1)]
            if len(places) < 2 or not all(places) or not _is_file(places[0]):
                raise invalid_argument(f"'{text}' needs an archive file, then a script.", _FORMS)
        elif specifier.kinds != ("ark",):
            raise invalid_argument(f"'{text}' does not name an archive first.", _FORMS)
        for place in places:
            if place.startswith("|"):
                require_allowed(text, allow_commands)
            elif place.endswith("|"):
                cause = f"'{text}' is a command to read from."
                raise invalid_argument(cause, "Write 'ark:| COMMAND'.")
            elif _is_file(place) and Path(place).expanduser().is_dir():
                raise invalid_argument(f"{place} is a folder.", "Name a file.", path=place)
        output = cls(places[0], True, specifier.is_text, *places[1:])
        if len(set(output.files)) < len(output.files):
            raise invalid_argument(f"'{text}' names one file twice.", _FORMS)
        check_writable(*output.files)
        return output

    @property
    def files(self) -> list[Path]:
        places = filter(None, [self.place, self.script])
        return [Path(place).expanduser().resolve() for place in places if _is_file(place)]

    def check_ids(self, ids: Iterable[str]) -> None:
        """Refuses ids that a Kaldi archive cannot hold."""
        keys = list(ids) if self.is_kaldi else []
        if twice := _repeated(keys):
            cause = f"Cannot write {some_of(twice)} to {self.place} twice."
            raise UserError(cause, "Rename one.", path=self.place)
        if spaced := [key for key in keys if key.split() != [key]]:
            cause = f"A Kaldi key cannot hold white space, as these ids do: {some_of(spaced)}."
            raise UserError(cause, "Rename them, or write an .npz.")

    def write(self, embeddings: Embeddings) -> None:
        """Writes the embeddings. A file is written whole or not at all."""
        vectors = np.asarray(embeddings.vectors, np.float32)
        self.check_ids(embeddings.ids)
        # The archive is closed first, so that a script never points into a missing one.
        script_file = _opened(self.script) if self.script else nullcontext()
        with script_file as script, _opened(self.place) as archive:
            if not self.is_kaldi:
                np.savez(archive, ids=np.array(list(embeddings.ids), dtype=str), embeddings=vectors)
                return
            entries = zip(embeddings.ids, vectors, strict=True)
            offsets = write_entries(archive, self.place, entries, text=self.is_text)
            archive.flush()
            if script:
                script.write(script_text(self.files[0], offsets).encode())


def _is_file(place: str) -> bool:
    return place != STANDARD_STREAM and not place.startswith("|")


@contextmanager
def _opened(place: str) -> Iterator[IO[bytes]]:
    if place == STANDARD_STREAM:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif place.startswith("|"):
        yield from _piped(place[1:].strip())
    else:
        path = Path(place).expanduser()
        with replacing(path, private=True) as scratch, scratch.open("wb") as file:
            yield file


def _piped(command: str) -> Iterator[IO[bytes]]:
    process, all_read = subprocess.Popen(command, shell=True, stdin=subprocess.PIPE), False
    with suppress(BrokenPipeError), process:
        assert process.stdin is not None
        yield process.stdin
        process.stdin.flush()
        all_read = True
    require_success(command, process.wait())
    if not all_read:
        cause = f"`{command}` ended before it had read every embedding."
        raise UserError(cause, code="cannot_write")

"""Embeddings with their ids, and the files that hold them."""

import subprocess
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError, some_of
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
from tfspk.scoring.ids import id_array

_ZIP_MARK = b"PK\x03\x04"
_MOST_BYTES = 2**34
_FORMS = "Write ark:FILE, ark,t:FILE or ark,scp:ARCHIVE,SCRIPT."


@dataclass(frozen=True, eq=False)
class Embeddings:
    """`vectors[i]`, of float32 `[count, size]`, belongs to the `str` object `ids[i]`."""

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
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    ids, vectors = _read_npz(path) if is_npz else _read_kaldi(path)
    if vectors.size == 0:
        raise UserError(f"{path} holds no embeddings. Make some with tfspk-extract.")
    if len(set(ids)) < len(ids):
        twice = [name for name, count in Counter(ids).items() if count > 1]
        raise UserError(f"{path} has several embeddings for {some_of(twice)}. Keep one of each.")
    with np.errstate(over="ignore", invalid="ignore"):
        vectors = vectors.astype(np.float32, copy=False)
    if broken := list(ids[~np.isfinite(vectors).all(axis=1)]):
        raise UserError(f"{path} holds NaN or infinity for {some_of(broken)}. Extract them again.")
    return Embeddings(ids, vectors)


def _read_kaldi(path: Path) -> tuple[NDArray[np.object_], NDArray]:
    entries = read_scp(path) if path.suffix.lower() == ".scp" else read_ark(path)
    ids: list[str] = []
    vectors: list[NDArray] = []
    for name, array in entries:
        vector = array[0] if array.ndim == 2 and len(array) == 1 else array
        if vector.ndim != 1 or (vectors and vector.shape != vectors[0].shape):
            raise UserError(
                f"{path}: '{name}' has shape {array.shape}. Embeddings are vectors of one size; "
                "make them with tfspk-extract."
            )
        ids.append(name)
        vectors.append(vector)
    return id_array(ids), np.array(vectors)


def _read_npz(path: Path) -> tuple[NDArray[np.object_], NDArray]:
    with open_npz(path) as archive:
        ids, vectors = (_read_array(path, archive, name) for name in ("ids", "embeddings"))
        if ids.ndim != 1 or ids.dtype.kind not in "USiu":
            raise UserError(f"{path}: 'ids' is {ids.dtype} {ids.shape}. Save a list of strings.")
        names = id_array(np.char.decode(ids, "utf-8") if ids.dtype.kind == "S" else ids)
    if vectors.ndim != 2 or vectors.dtype.kind not in "fiu" or len(vectors) != len(names):
        raise UserError(
            f"{path}: 'embeddings' is {vectors.dtype} {vectors.shape}. "
            f"Save one row of numbers for each of the {len(names):,} ids."
        )
    return names, vectors


def _read_array(path: Path, archive: Npz, name: str) -> NDArray:
    if name not in archive.names:
        raise UserError(
            f"{path} has no array '{name}', only: {some_of(archive.names) or 'nothing'}. "
            "Save it with numpy.savez(path, ids=..., embeddings=...)."
        )
    if (member := archive.member(name)).dtype.hasobject:
        raise UserError(
            f"{path}: '{name}' is pickled, and loading a pickle can run code. "
            "Save ids as numpy.array(ids, dtype=str) and embeddings as one float array."
        )
    if member.size > _MOST_BYTES:
        raise UserError(
            f"{path}: '{name}' takes {member.size / 2**30:.0f} GiB, and the limit is "
            f"{_MOST_BYTES // 2**30}. Split the embeddings over several files."
        )
    return archive.load(member, _MOST_BYTES)


@dataclass(frozen=True)
class Output:
    """Where embeddings are written: an .npz, an .ark, or a Kaldi wspecifier.

    Parsing one refuses what cannot be written, before any work is spent.

    Attributes:
        place: A file; for a Kaldi archive also `-`, or `| command`.
        script: Likewise, for the list of each vector's position in the archive.
    """

    place: str
    is_kaldi: bool
    is_text: bool = False
    script: str | None = None

    @classmethod
    def file(cls, path: str | Path) -> "Output":
        suffix = Path(path).suffix.lower()
        if Path(path).is_dir():
            raise UserError(f"{path} is a folder. Name a file that ends in .npz or .ark.")
        if suffix not in (".npz", ".ark"):
            raise UserError(f"Cannot write embeddings to {path}. End the name in .npz or .ark.")
        check_writable(Path(path))
        return cls(str(Path(path).absolute()), suffix == ".ark")

    @classmethod
    def parse(cls, text: str, allow_commands: bool = False) -> "Output":
        if (specifier := parse_specifier(text)) is None:
            return cls.file(text)
        places = [specifier.place]
        if specifier.kinds == ("ark", "scp"):
            places = [each.strip() for each in specifier.place.split(",", 1)]
            if len(places) < 2 or not all(places) or not _is_file(places[0]):
                raise UserError(f"'{text}' needs an archive file, then a script. {_FORMS}")
        elif specifier.kinds != ("ark",):
            raise UserError(f"'{text}' does not name an archive first. {_FORMS}")
        for place in places:
            if place.startswith("|"):
                require_allowed(text, allow_commands)
            elif place.endswith("|"):
                raise UserError(f"'{text}' is a command to read from. Write 'ark:| COMMAND'.")
            elif _is_file(place) and Path(place).expanduser().is_dir():
                raise UserError(f"{place} is a folder. Name a file.")
        output = cls(places[0], True, specifier.is_text, *places[1:])
        if len(set(output.files)) < len(output.files):
            raise UserError(f"'{text}' names one file twice. {_FORMS}")
        check_writable(*output.files)
        return output

    @property
    def files(self) -> list[Path]:
        places = filter(None, [self.place, self.script])
        return [Path(place).expanduser().resolve() for place in places if _is_file(place)]

    def check_ids(self, ids: Iterable[str]) -> None:
        counts = Counter(ids if self.is_kaldi else ())
        if twice := [name for name, count in counts.items() if count > 1]:
            raise UserError(f"Cannot write {some_of(twice)} to {self.place} twice. Rename one.")
        if spaced := [name for name in counts if name.split() != [name]]:
            raise UserError(
                f"A Kaldi key cannot hold white space, as these ids do: {some_of(spaced)}. "
                "Rename them, or write an .npz."
            )

    def write(self, embeddings: Embeddings) -> None:
        """Files are written whole or not at all."""
        if not self.is_kaldi:
            ids = np.array(list(embeddings.ids), dtype=str)
            with _opened(self.place) as file:
                np.savez(file, ids=ids, embeddings=np.asarray(embeddings.vectors, np.float32))
            return
        self.check_ids(embeddings.ids)
        entries = zip(embeddings.ids, np.asarray(embeddings.vectors, np.float32), strict=True)
        with ExitStack() as stack:
            # The archive is closed first, so that a script never points into a missing one.
            script = stack.enter_context(_opened(self.script)) if self.script else None
            archive = stack.enter_context(_opened(self.place))
            offsets = write_entries(archive, self.place, entries, text=self.is_text)
            archive.flush()
            if script:
                script.write(script_text(self.files[0], offsets).encode())


def write_embeddings(path: str | Path, embeddings: Embeddings) -> None:
    """Writes an .npz or a Kaldi .ark, whole or not at all."""
    Output.file(path).write(embeddings)


def _is_file(place: str) -> bool:
    return place != STANDARD_STREAM and not place.startswith("|")


@contextmanager
def _opened(place: str) -> Iterator[IO[bytes]]:
    if place == STANDARD_STREAM:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif place.startswith("|"):
        yield from _piped(place[1:].strip())
    elif (path := Path(place).expanduser()).exists() and not path.is_file():
        with path.open("wb") as device:  # Such as /dev/null, or the shell's >(...).
            yield device
    else:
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
        raise UserError(f"`{command}` ended before it had read every embedding.")

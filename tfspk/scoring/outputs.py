"""Where embeddings are written: an .npz, an .ark, or a Kaldi wspecifier. No TensorFlow."""

import struct
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from numpy.typing import NDArray

from tfspk.base.errors import UserError, some_of
from tfspk.base.files import replacing
from tfspk.corpus.kaldi.specifiers import (
    STANDARD_STREAM,
    parse_specifier,
    require_allowed,
    require_success,
)
from tfspk.scoring.embeddings import Embeddings, check_output_path, write_embeddings

_FORMS = "Write ark:FILE, ark,t:FILE or ark,scp:ARCHIVE,SCRIPT."


@dataclass(frozen=True)
class Output:
    """Parsing one refuses what cannot be written, before any work is spent.

    Attributes:
        place: A file; for a Kaldi archive also `-`, or `| command`.
        script: Likewise, for the list of each vector's position in the archive.
    """

    place: str
    is_kaldi: bool
    is_text: bool = False
    script: str | None = None

    @classmethod
    def parse(cls, text: str, allow_commands: bool = False) -> "Output":
        if (specifier := parse_specifier(text)) is None:
            check_output_path(text)
            return cls(str(Path(text).absolute()), Path(text).suffix.lower() == ".ark")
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
        return output

    @property
    def files(self) -> list[Path]:
        places = filter(None, [self.place, self.script])
        return [Path(place).expanduser().resolve() for place in places if _is_file(place)]

    def check_ids(self, ids: Iterable[str]) -> None:
        if self.is_kaldi and (spaced := [name for name in ids if name.split() != [name]]):
            raise UserError(
                f"A Kaldi key cannot hold white space, as these ids do: {some_of(spaced)}. "
                "Rename them, or write an .npz."
            )

    def write(self, embeddings: Embeddings) -> None:
        """Files are written whole or not at all."""
        if not self.is_kaldi:
            write_embeddings(self.place, embeddings)
            return
        self.check_ids(embeddings.ids)
        listed = self.files[0] if self.script else None
        with ExitStack() as stack:
            # The archive is closed first, so that a script never points into a missing one.
            script = stack.enter_context(_opened(self.script)) if self.script else None
            archive, offset, lines = stack.enter_context(_opened(self.place)), 0, []
            for name, vector in zip(embeddings.ids, embeddings.vectors, strict=True):
                offset += archive.write(f"{name} ".encode())
                lines.append(f"{name} {listed}:{offset}\n".encode())
                offset += archive.write(_as_text(vector) if self.is_text else _as_binary(vector))
            archive.flush()
            if script:
                script.writelines(lines)


def _as_binary(vector: NDArray) -> bytes:
    return b"\0BFV \4" + struct.pack("<i", len(vector)) + vector.astype("<f4").tobytes()


def _as_text(vector: NDArray) -> bytes:
    """Nine digits give back the same float32."""
    return f" [ {' '.join(f'{value:#.9g}' for value in vector.tolist())} ]\n".encode()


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
        with replacing(path) as scratch, scratch.open("wb") as file:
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

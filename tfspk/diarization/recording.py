"""Opens a recording for diarizing, and tells it from others by its content."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path

import numpy as np

from tfspk.base.errors import UserError
from tfspk.corpus import Audio, Corpus
from tfspk.corpus.clips import split_clip_id
from tfspk.corpus.table import Options
from tfspk.diarization.segmentation import RATE
from tfspk.embedding.clips import Clip, content_of, gather, refuse

_BLOCK = 1 << 20  # Bytes or samples.


@dataclass(frozen=True)
class Recording:
    """One recording at `RATE` Hz, as the only utterance of `corpus`.

    Attributes:
        name: What the outputs call it.
        digest: The SHA-256 of the whole file or array, however it is named and opened.
        part: Such as "@1.5-4" or "#1", or empty for the whole.
    """

    corpus: Corpus
    name: str
    digest: str
    part: str

    @property
    def seconds(self) -> float:
        return int(self.corpus.lengths[0]) / RATE

    @property
    def source(self) -> str:
        """Equal only for the same part of the same content."""
        return self.digest + self.part


def open_recording(clip: Clip, sample_rate: int, by_channel: bool) -> Recording:
    """All audio tracks are heard: mixed, or with `by_channel` as a channel each."""
    if not isinstance(clip, str | PathLike | Corpus):
        clip = content_of(clip, "The clip")  # A stream can be read only once.
    options = Options(RATE, on_reject=refuse, channels=None if by_channel else 1, tracks="all")
    corpus = gather([clip], options, sample_rate)
    if by_channel and corpus.content == Audio(RATE):
        raise UserError(f"{corpus.name} has one channel, so it cannot be split `by_channel`.")
    name = recording_name(corpus.name).encode(errors="backslashreplace").decode()
    if not isinstance(clip, str | PathLike):
        return Recording(corpus, name, _digest(_blocks_of(clip, corpus)), "")
    file, part = file_and_part(clip)
    return Recording(corpus, name, _digest(_blocks_of(file, corpus)), part)


def file_and_part(path: str | PathLike[str]) -> tuple[Path, str]:
    """'call.wav@1.5-4' is the file call.wav and the part '@1.5-4'."""
    file = split_clip_id(fspath(path))[0]
    return Path(file).expanduser(), fspath(path)[len(file) :]


def recording_name(path: str | PathLike[str]) -> str:
    """The file's name without its extension: 'call', or for a part 'call@1.5-4'."""
    file, part = file_and_part(path)
    return file.stem + part


def _blocks_of(content: object, corpus: Corpus) -> Iterator[bytes]:
    if isinstance(content, bytes):
        yield content
    elif isinstance(content, np.ndarray):
        yield str(corpus.lengths[0]).encode()  # At another rate, it is another recording.
        yield content.tobytes()
    elif isinstance(content, Path) and content.is_file():
        with content.open("rb") as file:
            yield from iter(lambda: file.read(_BLOCK), b"")
    else:
        length = int(corpus.lengths[0])
        for start in range(0, length, _BLOCK):
            yield corpus.read(0, start, min(_BLOCK, length - start)).tobytes()


def _digest(blocks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for block in blocks:
        digest.update(block)
    return digest.hexdigest()

"""Reads the folders that `tfspk-prepare` writes: TFRecord shards, with an index into them.

An utterance's payload is its samples or features, which lie unbroken inside its record.
"""

import io
import json
import logging
import os
import tokenize
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfspk.audio.recording import Origin
from tfspk.audio.waveform import Audio, Features
from tfspk.base.errors import UserError
from tfspk.base.files import read_versioned, write_text, write_versioned
from tfspk.base.remote import Mirror, names_in, read_range
from tfspk.corpus.rejects import unreadable
from tfspk.corpus.speeds import at_speed
from tfspk.corpus.table import NO_SESSION, Corpus

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
DESCRIPTION, NAMES, INDEX = "prepared.json", "names.json", "index.npy"
UNFINISHED = "tfspk-unfinished"  # The folder that holds work in progress.
SIDES = ("train", "valid")
PCM_SCALE = 32768
INDEX_COLUMNS = np.dtype(
    [
        ("label", "<i4"),
        ("session", "<i4"),
        ("weight", "<f4"),
        ("shard", "<i4"),
        ("offset", "<i8"),  # Of the payload, in bytes from the start of the shard.
        ("length", "<i8"),
    ]
)

Shard = Path | str  # A local file, or a URL.

_REMEDY = "Copy the folder again, or run tfspk-prepare into a new one."
_RATES = range(1000, 1_000_001)
_WIDTHS = range(1, 1_000_001)


def is_prepared(path: Path) -> bool:
    """Whether `tfspk-prepare` wrote this folder, or has begun to."""
    return (path / DESCRIPTION).is_file() or _unfinished_folder(path) is not None


def _unfinished_folder(path: Path) -> Path | None:
    folders = [path, path.parent] if path.name in SIDES else [path]
    return next((folder for folder in folders if (folder / UNFINISHED).is_dir()), None)


def read_prepared(path: Path, sample_rate: int) -> Corpus:
    """Opens a prepared folder, having checked every shard's size. Audio comes at `sample_rate`."""
    if unfinished := _unfinished_folder(path):
        cause = f"{unfinished} is not finished: tfspk-prepare was stopped, or is still running."
        raise UserError(cause, "To finish it, run the command again.", path=unfinished)
    return _read(path, str(path), partial(_local_shard, path), sample_rate)


def read_remote(url: str, sample_rate: int) -> Corpus:
    """As `read_prepared`, from an object store. Only the index is downloaded.

    A store's listing has no sizes, so a shard that is cut short shows only when it is read.
    """
    listing = cache(names_in)
    if DESCRIPTION not in listing(url):
        found = f"it has no {DESCRIPTION}" if listing(url) else "there is nothing there"
        raise UserError(
            f"{url} is not a prepared folder: {found}.",
            "Data in an object store must be TFRecords from tfspk-prepare, as in: "
            f"tfspk-prepare DATA {url}",
            path=url,
            code="invalid_input" if listing(url) else "not_found",
        )

    def find(name: str, size: int) -> Shard:
        shard = f"{url}/{name}"
        folder, _, file = shard.rpartition("/")
        if file not in listing(folder):
            raise _broken(shard, f"The shard {shard} is missing.")
        return shard

    mirror = Mirror(url)
    mirror.fetch(listing(url) & {DESCRIPTION, NAMES, INDEX})
    try:
        return _read(mirror.path, url, find, sample_rate)
    except UserError as error:
        cause, path = mirror.in_store(error.cause), error.path and mirror.in_store(error.path)
        raise UserError(cause, error.remedy, path=path, code=error.code) from error


def _local_shard(folder: Path, name: str, expected: int) -> Shard:
    if not (path := folder / name).is_file():
        raise _broken(path, f"The shard {path} is missing.")
    if (size := path.stat().st_size) != expected:
        problem = "is truncated" if size < expected else "has grown"
        raise _broken(path, f"The shard {path} {problem}: it has {size:,} bytes, not {expected:,}.")
    return path


def _read(path: Path, name: str, find: Callable[[str, int], Shard], sample_rate: int) -> Corpus:
    """Opens the index in `path`. `find` locates a shard, given its name and its expected size."""
    content, sizes = _read_description(path / DESCRIPTION)
    speakers, ids = _read_names(path / NAMES)
    index = _read_index(path / INDEX, len(ids))
    shards = [find(shard, size) for shard, size in sizes.items()]
    stored = Corpus(
        name=name,
        content=content,
        label_names=tuple(speakers),
        ids=np.array(ids, dtype=object),
        labels=index["label"].copy(),
        sessions=index["session"].copy(),
        lengths=index["length"].astype(np.int64),
        weights=index["weight"].copy(),
        items=np.arange(len(ids), dtype=np.int64),
        reader=ShardReader(shards, index, content),
    )
    _check_index(path / INDEX, index, stored, list(sizes.values()))
    if isinstance(content, Audio) and content.sample_rate < sample_rate:
        message = "%s is stored at %d Hz and is upsampled to %d Hz: it holds nothing above %d Hz."
        log.warning(message, name, content.sample_rate, sample_rate, content.sample_rate // 2)
    return at_speed(stored, 1, sample_rate)


def write_index(
    folder: Path,
    corpus: Corpus,
    shards: Sequence[Path],
    shard_of: NDArray[np.integer],
    offsets: NDArray[np.integer],
) -> None:
    """Makes `folder` open as `corpus`, whose payloads lie at `offsets` in `shards[shard_of]`."""
    used, numbers = np.unique(shard_of, return_inverse=True)
    columns: list[NDArray]
    columns = [corpus.labels, corpus.sessions, corpus.weights, numbers, offsets, corpus.lengths]
    index = np.asarray(np.rec.fromarrays(columns, dtype=INDEX_COLUMNS), INDEX_COLUMNS)
    saved = io.BytesIO()
    np.save(saved, index)  # Given a path, NumPy can miss a full disk.
    (folder / INDEX).write_bytes(saved.getvalue())
    names = {"speakers": corpus.label_names, "ids": corpus.ids.tolist()}
    write_text(folder / NAMES, json.dumps(names, indent=0) + "\n")
    sizes = {shards[n].relative_to(folder).as_posix(): shards[n].stat().st_size for n in used}
    description = {payload_key(corpus.content): asdict(corpus.content), "shard_bytes": sizes}
    write_versioned(folder / DESCRIPTION, FORMAT_VERSION, description)


def payload_key(content: Audio | Features) -> str:
    """The payload's name in each `tf.train.Example`, and its section in the description."""
    return "audio" if isinstance(content, Audio) else "features"


def bytes_per_step(content: Audio | Features) -> int:
    """The stored size of one sample or one frame."""
    return 2 if isinstance(content, Audio) else 4 * content.width


class ShardReader:
    """Reads part of a payload with one `pread`. `index` has `shard` and `offset` columns."""

    def __init__(
        self, shards: Sequence[Shard], index: NDArray[np.void], content: Audio | Features
    ) -> None:
        self._shards = [shard.absolute() if isinstance(shard, Path) else shard for shard in shards]
        self._shard_of, self._offsets = index["shard"], index["offset"]
        self._content = content

    def read(self, item: int, start: int, count: int) -> NDArray[np.float32]:
        shard, step = self._shards[self._shard_of[item]], bytes_per_step(self._content)
        offset = int(self._offsets[item]) + start * step
        try:
            raw = _read_bytes(shard, offset, count * step)
        except OSError as error:
            raise unreadable(shard, error, _REMEDY) from error
        if len(raw) != count * step:
            end = offset + count * step
            raise _broken(shard, f"{shard} is truncated: it ends before byte {end:,}.")
        if isinstance(self._content, Audio):
            return np.frombuffer(raw, "<i2") * np.float32(1 / PCM_SCALE)
        return np.frombuffer(raw, "<f4").reshape(count, self._content.width).astype(np.float32)

    def origin(self, item: int) -> Origin:
        rate = self._content.sample_rate if isinstance(self._content, Audio) else None
        return Origin(str(self._shards[self._shard_of[item]]), rate)

    def shards_of(self, items: NDArray[np.int64]) -> list[str]:
        return [str(self._shards[number]) for number in np.unique(self._shard_of[items])]


def _read_bytes(shard: Shard, offset: int, size: int) -> bytes:
    if isinstance(shard, str):
        return read_range(shard, offset, size)
    # Opened for each read: a large corpus has more shards than a process has descriptors.
    descriptor = os.open(shard, os.O_RDONLY)
    try:
        return os.pread(descriptor, size, offset)
    finally:
        os.close(descriptor)


def _broken(path: Shard, cause: str) -> UserError:
    return UserError(cause, _REMEDY, path=path, code="damaged_file")


def _damaged(path: Path, problem: str) -> UserError:
    return _broken(path, f"{path} is damaged: {problem}.")


def _read_description(path: Path) -> tuple[Audio | Features, dict[str, int]]:
    """What the utterances hold, and the size of each shard in bytes, by its relative path."""
    description = read_versioned(path, FORMAT_VERSION)
    sizes = description.get("shard_bytes")
    if not isinstance(sizes, dict) or not all(type(size) is int for size in sizes.values()):
        raise _damaged(path, "shard_bytes does not give each shard's size")
    for name in sizes:
        if Path(name).is_absolute() or ".." in Path(name).parts or not name.isprintable():
            raise _damaged(path, f"the shard {name!r} is not inside the folder")
    match description:
        case {"audio": {"sample_rate": int(rate)}} if rate in _RATES:
            return Audio(rate), sizes
        case {"features": {"width": int(width), "frontend": dict() | None as frontend}} if (
            width in _WIDTHS
        ):
            signals = description["features"].get("signals", 1)
            if type(signals) is int and signals > 0 and width % signals == 0:
                return Features(width, frontend, signals), sizes
    found = description.get("audio", description.get("features"))
    raise _damaged(path, f"expected a sample rate or a feature width, found {found!r:.80}")


def _read_names(path: Path) -> tuple[list[str], list[str]]:
    try:
        names = json.loads(path.read_bytes())
    except OSError as error:
        raise unreadable(path, error, _REMEDY) from error
    except (ValueError, RecursionError) as error:
        raise _damaged(path, str(error)) from error
    for key in ("speakers", "ids"):
        column = names.get(key) if isinstance(names, dict) else None
        if not isinstance(column, list) or set(map(type, column)) != {str}:
            raise _damaged(path, f"'{key}' is not a list of names")
        if len(set(column)) < len(column):
            repeated, _ = Counter(column).most_common(1)[0]
            raise _damaged(path, f"'{key}' holds '{repeated}' twice")
    return names["speakers"], names["ids"]


def _read_index(path: Path, rows: int) -> NDArray[np.void]:
    """Reads the index, checking its header first so that a false size is never allocated."""
    try:
        with path.open("rb") as file:
            np.lib.format.read_magic(file)
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            if shape != (rows,) or dtype != INDEX_COLUMNS:
                raise ValueError(f"expected {rows:,} index rows, found {shape} of {dtype}")
            index = np.fromfile(file, INDEX_COLUMNS, rows)
    except OSError as error:
        raise unreadable(path, error, _REMEDY) from error
    except (ValueError, TypeError, SyntaxError, tokenize.TokenError) as error:
        raise _damaged(path, str(error)[:200]) from error
    if len(index) < rows:
        raise _damaged(path, f"it ends after {len(index):,} of {rows:,} rows")
    return index


def _check_index(path: Path, index: NDArray[np.void], corpus: Corpus, sizes: list[int]) -> None:
    """Refuses an index that points outside `corpus`'s speakers, or shards of `sizes` bytes."""
    ids, speakers = corpus.ids, len(corpus.label_names)

    def require(column: str, valid: NDArray[np.bool_]) -> None:
        if not valid.all():
            row = int(np.argmin(valid))
            raise _damaged(path, f"{ids[row]} has the impossible {column} {index[column][row]}")

    require("label", (index["label"] >= 0) & (index["label"] < speakers))
    require("session", index["session"] >= NO_SESSION)
    require("weight", np.isfinite(index["weight"]) & (index["weight"] >= 0))
    require("shard", (index["shard"] >= 0) & (index["shard"] < len(sizes)))
    ends = np.array(sizes, dtype=np.int64)[index["shard"]]
    require("offset", (index["offset"] >= 0) & (index["offset"] < ends))
    room = (ends - index["offset"]) // bytes_per_step(corpus.content)
    require("length", (index["length"] > 0) & (index["length"] <= room))
    if len(np.unique(index["label"])) < speakers:
        raise _damaged(path, "it leaves a speaker without utterances")

"""SeNoT-Net's `seq_diff_*.npz` files: log-mel segments of the left, right and difference signal."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfspk.audio.waveform import Features
from tfspk.base.errors import UserError, some_of
from tfspk.base.npz import ArrayHeader, Npz, StoredArray, open_npz
from tfspk.corpus.assemble import assemble
from tfspk.corpus.rejects import malformed, require_finite
from tfspk.corpus.table import Corpus, ReadOptions

log = logging.getLogger(__name__)

TRAIN_FILE, VALID_FILE = "seq_diff_train.npz", "seq_diff_val.npz"

_MAX_SIGNALS = 8
_MAX_CLIP_VALUES = 2**27


@dataclass(frozen=True)
class _SegmentReader:
    """Reads frames of clips, each stored with `shape`: (segments, mels, frames, signals)."""

    path: Path
    stored: StoredArray
    shape: tuple[int, ...]
    ids: Sequence[str]

    def read(self, item: int, start: int, count: int) -> NDArray[np.float32]:
        segments, mels, frames, signals = self.shape
        first, stop = start // frames, -(-(start + count) // frames)
        size = mels * frames * signals
        flat = self.stored.read((item * segments + first) * size, (stop - first) * size)
        by_frame = flat.reshape(-1, mels, frames, signals).transpose(0, 2, 3, 1)
        joined = np.array(by_frame, np.float32, order="C").reshape(-1, signals * mels)
        part = joined[start - first * frames :][:count]
        return require_finite(part, f"{self.ids[item]} in {self.path}")


def is_senot(path: Path) -> bool:
    return _file(path).suffix.lower() == ".npz" and _file(path).is_file()


def read_senot(path: Path, options: ReadOptions) -> Corpus:
    """A clip is `[segments * frames, signals * mels]`: segments in a row, signals side by side."""
    path = _file(path)
    with open_npz(path) as archive:
        split = _split_name(path, archive)
        member = archive.member(f"X_{split}")
        _check_segments(path, member)
        clips, segments, mels, frames, signals = member.shape
        labels = _labels(path, archive, f"y_{split}", clips)
        ids = _ids(path, archive, clips)
        stored = archive.on_disk(member)
    content = Features(signals * mels, signals=signals)
    lengths = np.full(clips, segments * frames, np.int64)
    reader = _SegmentReader(path, stored, member.shape[1:], ids)
    return assemble(str(path), content, reader, ids, lengths, labels)


def _file(path: Path) -> Path:
    return path / TRAIN_FILE if path.is_dir() else path


def _split_name(path: Path, archive: Npz) -> str:
    """The suffix of the arrays' names: 'train', 'val' or 'test'."""
    splits = [name.removeprefix("X_") for name in archive.names if name.startswith("X_")]
    if len(splits) != 1 or not {f"y_{splits[0]}", "class_names"} <= set(archive.names):
        raise malformed(
            path,
            f"{path} holds the arrays {some_of(archive.names, 6) or '(none)'}.",
            "As data, an .npz file must hold X_train, y_train and class_names, or the same with "
            "_val or _test.",
        )
    return splits[0]


def _check_segments(path: Path, member: ArrayHeader) -> None:
    shape, name = member.shape, member.entry.filename.removesuffix(".npy")
    if len(shape) != 5 or 0 in shape or shape[4] > _MAX_SIGNALS or member.dtype.kind != "f":
        layout = f"[clips, segments, mels, frames, signals] with up to {_MAX_SIGNALS} signals"
        cause = f"{path}: {name} is {list(shape)} of {member.dtype}."
        raise malformed(path, cause, f"It must hold floats, as {layout}.")
    if math.prod(shape[1:]) > _MAX_CLIP_VALUES:
        found = f"{path}: each clip of {name} is {list(shape[1:])}"
        cause = f"{found}, and the limit is {_MAX_CLIP_VALUES:,} values."
        raise UserError(cause, "Cut the clips shorter.", path=path, code="limit_exceeded")
    if member.fortran_order:
        cause = f"{path}: {name} is in Fortran order, which spreads each clip over the whole file."
        raise malformed(path, cause, f"Save numpy.ascontiguousarray({name}).")


def _labels(path: Path, archive: Npz, key: str, clips: int) -> list[str]:
    names, member = _names(path, archive, "class_names"), archive.member(key)
    if member.shape not in ((clips,), (clips, 1)) or member.dtype.kind not in "iuf":
        cause = f"{path}: {key} is {list(member.shape)} of {member.dtype}."
        remedy = f"It must hold a class number for each of the {clips:,} clips."
        raise malformed(path, cause, remedy)
    numbers = archive.load(member).ravel()
    unknown = np.flatnonzero(~np.isin(numbers, np.arange(len(names))))
    if unknown.size:
        row = unknown[0]
        cause = f"{path}: {key}[{row}] is {numbers[row]}, and class_names has {len(names)} names."
        raise malformed(path, cause, "Number the classes from 0.")
    return [names[int(number)] for number in numbers]


def _ids(path: Path, archive: Npz, clips: int) -> list[str]:
    if "audio_ids" not in archive.names or archive.member("audio_ids").dtype.hasobject:
        log.warning("%s: audio_ids is missing or pickled, so the clips go by number.", path)
        return [f"{path.name}#{number:05d}" for number in range(clips)]
    ids = _names(path, archive, "audio_ids")
    if len(ids) != clips:
        cause = f"{path} has {len(ids):,} audio_ids for {clips:,} clips."
        raise malformed(path, cause, "Give one each.")
    return ids


def _names(path: Path, archive: Npz, key: str) -> list[str]:
    member = archive.member(key)
    if len(member.shape) != 1 or member.dtype.kind not in "USiu" or not member.size:
        found = "pickled" if member.dtype.hasobject else f"{list(member.shape)} of {member.dtype}"
        cause = f"{path}: {key} is {found}, and must be a plain list of names."
        raise malformed(path, cause, f"Save numpy.array({key}, dtype=str).")
    names = [
        name.decode(errors="backslashreplace") if isinstance(name, bytes) else str(name)
        for name in archive.load(member).tolist()
    ]
    repeated, times = Counter(names).most_common(1)[0]
    if times > 1:
        cause = f"{path}: {key} holds '{repeated}' {times} times."
        raise malformed(path, cause, "Make the names differ.")
    return names

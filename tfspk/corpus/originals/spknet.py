"""spknet's lists of TFRecord files, each a `tf.train.SequenceExample` with multi-hot labels."""

import re
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from tfspk.audio.recording import Origin
from tfspk.audio.waveform import Features
from tfspk.base.errors import UnusableAudio
from tfspk.base.text import numbered_lines, read_start
from tfspk.corpus import tfrecord
from tfspk.corpus.assemble import FunctionReader, assemble
from tfspk.corpus.listings import path_resolver
from tfspk.corpus.rejects import Rejected, malformed, report, require_finite
from tfspk.corpus.table import Corpus, ReadOptions
from tfspk.corpus.tfrecord import FEATURE_LISTS, Malformed

TRAIN_LIST, VALID_LIST = "tr.lst", "cv.lst"

# A line's first word. Spaces count as part of it inside quotes, or up to a TFRecord's extension.
_PATH = re.compile(r'"([^"]+)"|(.+?\.tfrecords?)(?!\S)|(\S+)', re.IGNORECASE)
_MAX_WIDTH = 1_000_000


@dataclass(frozen=True, slots=True)
class _Sequence:
    """One example. The byte range `inputs` holds frames, each `prefix` and `width` floats."""

    path: str
    record: range
    inputs: range
    prefix: bytes
    width: int
    classes: int
    tags: tuple[int, ...]

    @property
    def stride(self) -> int:
        return len(self.prefix) + 4 * self.width

    def read(self, start: int, count: int) -> NDArray[np.float32]:
        first = self.inputs.start + start * self.stride
        part, skip = range(first, first + count * self.stride), len(self.prefix)
        with tfrecord.opened(self.path) as file:
            if part == self.inputs:
                raw = tfrecord.read_verified(file, self.record, part)
            else:
                raw = tfrecord.read_bytes(file, part)
            frames = np.frombuffer(raw, np.uint8).reshape(count, self.stride)
            if (frames[:, :skip] != np.frombuffer(self.prefix, np.uint8)).any():
                raise Malformed("the frames of its 'inputs' differ in width")
        floats = frames[:, skip:].copy().view("<f4").astype(np.float32, copy=False)
        return require_finite(floats, self.path)


def is_spknet(path: Path) -> bool:
    if not path.is_file():
        return (path / TRAIN_LIST).is_file()
    return path.name in (TRAIN_LIST, VALID_LIST) or _starts_with_records(path)


def read_spknet(path: Path, options: ReadOptions) -> Corpus:
    """Reads a list, or a folder's training list. The files name no labels, so they are numbered."""
    listing = path / TRAIN_LIST if path.is_dir() else path
    lines = _listed_files(listing)
    resolve = path_resolver(listing, list(lines))
    ids, sequences, rejects = [], [], []
    for name, number in lines.items():
        try:
            sequences.append(_index_file(resolve(name)))
            ids.append(name)
        except UnusableAudio as error:
            rejects.append(Rejected.of(error, name, f"{listing}, line {number}"))
    report(str(listing), rejects, options.on_reject, "Write them again, or remove their lines.")
    if not sequences:
        remedy = "Give a TFRecord's path on each line."
        raise malformed(listing, f"{listing} lists no usable file.", remedy)

    first = sequences[0]
    tags = np.zeros((len(sequences), first.classes), bool)
    for name, sequence, row in zip(ids, sequences, tags, strict=True):
        if (sequence.width, sequence.classes) != (first.width, first.classes):
            cause = (
                f"{listing}, line {lines[name]}: {name} has {sequence.width} inputs and "
                f"{sequence.classes} labels, but {ids[0]} has {first.width} and {first.classes}."
            )
            raise malformed(listing, cause, "List files of one kind.")
        row[list(sequence.tags)] = True
    reader = FunctionReader(
        read=lambda item, start, count: sequences[item].read(start, count),
        origin=lambda item: Origin(sequences[item].path, None),
    )
    lengths = np.array([len(found.inputs) // found.stride for found in sequences], np.int64)
    corpus = assemble(str(listing), Features(first.width), reader, ids, lengths, speakers=None)
    digits, tags = len(str(first.classes - 1)), tags[corpus.items]
    names = tuple(f"{number:0{digits}d}" for number in range(first.classes))
    labels = tags.argmax(axis=1).astype(np.int32)
    return replace(corpus, label_names=names, labels=labels, tags=tags, labelled=True)


def _starts_with_records(path: Path) -> bool:
    lines = (line.strip("\ufeff \t") for line in read_start(path).splitlines())
    first = next((line for line in lines if line and not line.startswith("#")), "")
    return bool(first) and _path_in(first).lower().endswith((".tfrecord", ".tfrecords"))


def _path_in(line: str) -> str:
    found = _PATH.search(line)
    return found[found.lastindex or 0] if found else line


def _listed_files(listing: Path) -> dict[str, int]:
    """Each listed path, with its line number."""
    lines: dict[str, int] = {}
    for number, line in numbered_lines(listing):
        name = _path_in(line)
        if not line.startswith("#") and lines.setdefault(name, number) != number:
            cause = f"{listing}, line {number} repeats '{name}' of line {lines[name]}."
            raise malformed(listing, cause, "Remove one.")
    return lines


def _index_file(path: str) -> _Sequence:
    with tfrecord.opened(path) as file:
        record, *more = islice(tfrecord.records(file), 2)
        if more:
            raise Malformed("it holds several examples, and spknet's files hold one each")
        inputs, labels = tfrecord.features_by_key(file, record, FEATURE_LISTS, ("inputs", "labels"))
        first_frame = _first_step(file, inputs, "inputs")
        if len(inputs) % (first_frame.stop - inputs.start):
            raise Malformed("the frames of its 'inputs' differ in width")
        prefix = tfrecord.read_bytes(file, range(inputs.start, first_frame.start))
        return _Sequence(path, record, inputs, prefix, len(first_frame) // 4, *_tags(file, labels))


def _first_step(file: BinaryIO, steps: range, key: str) -> range:
    """The floats of a feature list's first step."""
    step = next(tfrecord.fields(file, steps, tfrecord.ITEMS), None)
    if step is None:
        raise Malformed(f"its '{key}' has no steps")
    floats = tfrecord.packed_values(file, step, tfrecord.FLOAT_LIST, key)
    if len(floats) % 4 or floats.stop != step.stop:
        raise Malformed(f"its '{key}' is not one run of floats")
    if len(floats) > 4 * _MAX_WIDTH:
        raise Malformed(f"its '{key}' is {len(floats) // 4:,} wide; the limit is {_MAX_WIDTH:,}")
    return floats


def _tags(file: BinaryIO, labels: range) -> tuple[int, tuple[int, ...]]:
    """The number of classes, and those that the example has."""
    floats = _first_step(file, labels, "labels")
    if floats.stop != labels.stop:
        raise Malformed("its 'labels' has several steps, as for separation, and tagging takes one")
    row = np.frombuffer(tfrecord.read_bytes(file, floats), "<f4")
    others = row[(row != 0) & (row != 1)]
    if others.size:
        raise Malformed(f"its 'labels' holds {others[0]:g}, and each must be 0 or 1")
    if not row.any():
        raise Malformed("its 'labels' are all 0, and at least one must be 1")
    return len(row), tuple(np.flatnonzero(row).tolist())

"""spknet's lists of TFRecord files, each a `tf.train.SequenceExample` with multi-hot labels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from tfspk.audio.recording import Origin
from tfspk.audio.waveform import Features
from tfspk.base.errors import UnusableAudio, UserError
from tfspk.base.text import numbered_lines, read_start
from tfspk.corpus.assemble import assemble
from tfspk.corpus.originals import examples
from tfspk.corpus.originals.examples import ByteRange, Malformed
from tfspk.corpus.paths import path_resolver
from tfspk.corpus.rejects import Rejected, report, require_finite
from tfspk.corpus.table import Corpus, ReadOptions

TRAIN_LIST, VALID_LIST = "tr.lst", "cv.lst"

# A line's first word. Spaces count as part of it inside quotes, or up to a TFRecord's extension.
_PATH = re.compile(r'"([^"]+)"|(.+?\.tfrecords?)(?!\S)|(\S+)', re.IGNORECASE)
_MAX_WIDTH = 1_000_000


@dataclass(frozen=True, slots=True)
class _Sequence:
    """One example. Its `inputs` are frames of equal size: `prefix`, then `width` floats."""

    path: str
    record: ByteRange
    inputs: ByteRange
    prefix: bytes
    width: int
    classes: int
    tags: tuple[int, ...]

    @property
    def stride(self) -> int:
        return len(self.prefix) + 4 * self.width


@dataclass(frozen=True)
class _SequenceReader:
    sequences: Sequence[_Sequence]

    def read(self, item: int, start: int, count: int) -> NDArray[np.float32]:
        sequence = self.sequences[item]
        first = sequence.inputs.start + start * sequence.stride
        part, skip = ByteRange(first, first + count * sequence.stride), len(sequence.prefix)
        with examples.opened(sequence.path) as file:
            if part == sequence.inputs:
                raw = examples.verified(file, sequence.record, part)
            else:
                raw = examples.content(file, part)
            frames = np.frombuffer(raw, np.uint8).reshape(count, sequence.stride)
            if (frames[:, :skip] != np.frombuffer(sequence.prefix, np.uint8)).any():
                raise Malformed("the frames of its 'inputs' differ in width")
        floats = frames[:, skip:].copy().view("<f4").astype(np.float32, copy=False)
        return require_finite(floats, sequence.path)

    def origin(self, item: int) -> Origin:
        return Origin(self.sequences[item].path, None)


def is_spknet(path: Path) -> bool:
    if not path.is_file():
        return (path / TRAIN_LIST).is_file()
    return path.name in (TRAIN_LIST, VALID_LIST) or _starts_with_records(path)


def validation_beside(path: Path) -> Path | None:
    listing = _listing(path)
    is_training = listing.name == TRAIN_LIST and listing.is_file()
    return listing.with_name(VALID_LIST) if is_training else None


def read_spknet(path: Path, options: ReadOptions) -> Corpus:
    """The labels are named by their numbers, since the files hold no names."""
    listing = _listing(path)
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
        raise UserError(f"{listing} lists no usable file. Give a TFRecord's path on each line.")

    first = sequences[0]
    tags = np.zeros((len(sequences), first.classes), bool)
    for name, sequence, row in zip(ids, sequences, tags, strict=True):
        if (sequence.width, sequence.classes) != (first.width, first.classes):
            raise UserError(
                f"{listing}, line {lines[name]}: {name} has {sequence.width} inputs and "
                f"{sequence.classes} labels, but {ids[0]} has {first.width} and {first.classes}. "
                "List files of one kind."
            )
        row[list(sequence.tags)] = True
    corpus = assemble(
        str(listing),
        Features(first.width),
        _SequenceReader(sequences),
        ids=ids,
        lengths=np.array([each.inputs.size // each.stride for each in sequences], np.int64),
        speakers=None,
    )
    digits, tags = len(str(first.classes - 1)), tags[corpus.items]
    names = tuple(f"{number:0{digits}d}" for number in range(first.classes))
    labels = tags.argmax(axis=1).astype(np.int32)
    return replace(corpus, label_names=names, labels=labels, tags=tags, labelled=True)


def _listing(path: Path) -> Path:
    return path / TRAIN_LIST if path.is_dir() else path


def _starts_with_records(path: Path) -> bool:
    lines = (line.strip("\ufeff \t") for line in read_start(path).splitlines())
    first = next((line for line in lines if line and not line.startswith("#")), "")
    return bool(first) and _path_in(first).lower().endswith((".tfrecord", ".tfrecords"))


def _path_in(line: str) -> str:
    found = _PATH.search(line)
    return found[found.lastindex or 0] if found else line


def _listed_files(listing: Path) -> dict[str, int]:
    """The number of the line of each path."""
    lines: dict[str, int] = {}
    for number, line in numbered_lines(listing):
        if not line.startswith("#") and lines.setdefault(name := _path_in(line), number) != number:
            raise UserError(
                f"{listing}, line {number} repeats '{name}' of line {lines[name]}. Remove one."
            )
    return lines


def _index_file(path: str) -> _Sequence:
    with examples.opened(path) as file:
        record, *more = islice(examples.records(file), 2)
        if more:
            raise Malformed("it holds several examples, and spknet's files hold one each")
        inputs, labels = examples.named(file, record, examples.FEATURE_LISTS, ("inputs", "labels"))
        first_frame = _first_step(file, inputs, "inputs")
        if inputs.size % (first_frame.stop - inputs.start):
            raise Malformed("the frames of its 'inputs' differ in width")
        prefix = examples.content(file, ByteRange(inputs.start, first_frame.start))
        return _Sequence(path, record, inputs, prefix, first_frame.size // 4, *_tags(file, labels))


def _first_step(file: BinaryIO, steps: ByteRange, key: str) -> ByteRange:
    """The floats of a feature list's first step."""
    step = next(examples.fields(file, steps, examples.ITEMS), None)
    if step is None:
        raise Malformed(f"its '{key}' has no steps")
    floats = examples.values(file, step, examples.FLOAT_LIST, key)
    if floats.size % 4 or floats.stop != step.stop:
        raise Malformed(f"its '{key}' is not one run of floats")
    if floats.size > 4 * _MAX_WIDTH:
        raise Malformed(f"its '{key}' is {floats.size // 4:,} wide; the limit is {_MAX_WIDTH:,}")
    return floats


def _tags(file: BinaryIO, labels: ByteRange) -> tuple[int, tuple[int, ...]]:
    """The number of classes, and those that the example has."""
    floats = _first_step(file, labels, "labels")
    if floats.stop != labels.stop:
        raise Malformed("its 'labels' has several steps, as for separation, and tagging takes one")
    row = np.frombuffer(examples.content(file, floats), "<f4")
    if (others := row[(row != 0) & (row != 1)]).size:
        raise Malformed(f"its 'labels' holds {others[0]:g}, and each must be 0 or 1")
    if not row.any():
        raise Malformed("its 'labels' are all 0, and at least one must be 1")
    return len(row), tuple(np.flatnonzero(row).tolist())

"""Turns what a caller has in hand, a path, bytes, an open file or samples, into a corpus."""

import mmap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike, fsdecode, fsencode
from pathlib import Path
from typing import IO, Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfspk.audio import convert, kinds
from tfspk.audio.recording import RATES
from tfspk.base.errors import UserError
from tfspk.corpus import Audio, Corpus, Features, Origin, Rejected, clips
from tfspk.corpus.assemble import assemble
from tfspk.corpus.locations import Buffer
from tfspk.corpus.table import Options

Clip = str | PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | ArrayLike | Corpus
Pairs = Iterable[tuple[Clip, str]]

# Decoders overshoot 1 a little. Far beyond that, the floats are on an integer scale.
_LOUDEST = 16
_MOST_CHANNELS = 32


@dataclass(frozen=True)
class _Parts:
    """Each item is an array, or a row of another corpus."""

    content: Audio | Features
    parts: Sequence[NDArray[np.float32] | tuple[Corpus, int] | None]

    def read(self, item: int, start: int, count: int) -> NDArray[np.float32]:
        part = self.parts[item]
        assert part is not None
        if isinstance(part, tuple):
            return part[0].read(part[1], start, count)
        return part[start : start + count]

    def origin(self, item: int) -> Origin:
        if isinstance(part := self.parts[item], tuple):
            return part[0].origin(part[1])
        if isinstance(self.content, Audio):
            return Origin("an array", self.content.sample_rate, self.content.channels)
        return Origin("an array", None)


def gather(
    given: Sequence[Clip],
    options: Options,
    sample_rate: int | None = None,
    *,
    speakers: Sequence[str] | None = None,
    feature_width: int | None = None,
) -> Corpus:
    """One corpus of the clips. Its `items` are their places in `given`.

    Args:
        sample_rate: Of the arrays in Hz, if it is not `options.sample_rate`.
        feature_width: Arrays are features this wide, and no waveforms.
    """
    ids = _ids_of(given)
    name = ids[0] if len(ids) == 1 else "the clips"
    parts: list[Any] = [None] * len(given)
    lengths = np.zeros(len(given), np.int64)
    files = []
    contents: list[Audio | Features] = []
    for place, (clip, own) in enumerate(zip(given, ids, strict=True)):
        if isinstance(clip, Corpus):
            if len(clip) != 1:
                raise UserError(f"{clip.name} holds {len(clip):,} utterances. Give one.")
            if isinstance(clip.content, Audio):
                _require_short(own, clip.lengths[0] / clip.content.sample_rate, options)
            parts[place], lengths[place] = (clip, 0), clip.lengths[0]
            contents.append(clip.content)
        elif isinstance(clip, str | PathLike):
            files.append(clips.named_clip(own, fsdecode(clip)))
        elif not isinstance(held := content_of(clip, own), np.ndarray):
            file_name = getattr(clip, "name", "")  # A number, for a file opened by descriptor.
            files.append(clips.Clip(own, Buffer(own, held, str(file_name))))
        elif feature_width is None:
            waveform = _waveform(held, own, sample_rate, options)
            parts[place], lengths[place] = waveform, len(waveform)
            contents.append(Audio(options.sample_rate, waveform[0].size))
        else:
            parts[place], lengths[place] = _features(held, own, feature_width), len(held)
            contents.append(Features(feature_width))
    if files:
        found = clips.index_clips(
            name, files, replace(options, need_speakers=False), is_corpus=False
        )
        place_of = {own: place for place, own in enumerate(ids)}
        for row, own in enumerate(found.ids):
            parts[place_of[own]], lengths[place_of[own]] = (found, row), found.lengths[row]
        contents.append(found.content)
    if any(each != contents[0] for each in contents):
        raise UserError("The clips differ in their number of channels, or in kind. Give one kind.")
    reader = _Parts(contents[0], parts)
    return assemble(name, contents[0], reader, ids=ids, lengths=lengths, speakers=speakers)


def gather_pairs(
    pairs: Pairs, options: Options, sample_rate: int | None, feature_width: int | None = None
) -> Corpus:
    listed = list(pairs)
    for place, pair in enumerate(listed):
        if not _is_pair(pair):
            raise UserError(
                f"Item {place} of the data is no (clip, speaker) pair. Give only pairs."
            )
        if not str(pair[1]).strip():
            raise UserError(f"Item {place} of the data has no speaker. Name them, or remove it.")
    if not listed:
        raise UserError("The data holds no (clip, speaker) pairs. Give some.")
    given, speakers = [clip for clip, _ in listed], [str(speaker) for _, speaker in listed]
    return gather(given, options, sample_rate, speakers=speakers, feature_width=feature_width)


def is_pairs(data: object) -> bool:
    """Whether data is (clip, speaker) pairs, as from `zip`, and not one or more corpora."""
    if isinstance(data, Sequence) and not isinstance(data, str | bytes):
        return len(data) > 0 and isinstance(data[0], tuple | list)
    return isinstance(data, Iterable) and not isinstance(data, str | bytes | Mapping)


def several(clip: object, takes_features: bool) -> list[Clip] | None:
    """The clips of a list, or None for one clip, which may be a list of samples or of frames."""
    if isinstance(clip, Iterator) and not hasattr(clip, "read"):
        return list(clip)
    if isinstance(clip, np.ndarray) and clip.dtype.kind in "OU" and clip.ndim == 1:
        return clip.tolist()
    if not isinstance(clip, list | tuple):
        return None
    first = clip[0] if clip else ""
    if isinstance(first, int | float | np.number):
        return None
    if isinstance(first, list | tuple | np.ndarray):
        is_row = np.ndim(first) < 2 and (takes_features or np.size(first) <= _MOST_CHANNELS)
        return None if is_row else list(clip)
    return list(clip)


def refuse(reject: Rejected) -> NoReturn:
    """For `Options.on_reject`, where every clip is needed."""
    is_in_memory = reject.source == reject.id and not Path(reject.id).is_absolute()
    if reject.reason == "too long":
        remedy = "Give a shorter clip, or a part of a file, as in call.wav@0-30."
    elif is_in_memory:
        remedy = (
            "Give a whole audio file, or raw samples as an array: np.frombuffer(raw, np.int16)."
        )
    elif clips.split_clip_id(reject.id)[0] != reject.id:
        remedy = "Give a part or a channel that an audio file has."
    else:
        remedy = "Give an audio file."
    raise UserError(f"{reject.id} is {reject.reason}: {reject.detail}. {remedy}")


def _is_pair(pair: object) -> bool:
    is_two = isinstance(pair, tuple | list) and len(pair) == 2
    return is_two and isinstance(pair[1], str | int | np.integer)  # type: ignore[index]


def _ids_of(given: Sequence[Clip]) -> list[str]:
    """A path as it was written, and for the rest their place, counted from 0."""
    ids: dict[str, None] = {}
    for place, clip in enumerate(given):
        if isinstance(clip, Corpus):
            name = str(clip.ids[0])
        elif isinstance(clip, str | PathLike):
            name = fsencode(clip).decode("utf-8", "backslashreplace")
        else:
            name = "The clip" if len(given) == 1 else f"clip-{place:0{len(str(len(given)))}}"
        ids[name if name not in ids else f"{name}#{place}"] = None
    return list(ids)


def content_of(clip: Any, name: str) -> bytes | NDArray:
    """An encoded file, or samples."""
    if isinstance(clip, memoryview) and clip.itemsize > 1:
        clip = np.asarray(clip)
    if isinstance(clip, bytes | bytearray | memoryview | mmap.mmap):
        return bytes(clip)
    if hasattr(clip, "read"):
        return _whole_file(clip, name)
    try:
        array = np.asarray(clip)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind in "SV":  # What `np.asarray` makes of bytes, and of a tensor of them.
        return array.tobytes()
    if array.dtype == object and array.ndim == 0 and isinstance(array.item(), bytes):
        return array.item()
    if array.ndim == 0 or array.dtype == object:
        raise UserError(
            f"{name} is a {type(clip).__name__}. Give a path, a file's bytes, an open file, or an "
            "array of samples with its rate as `sample_rate`."
        )
    # `np.frombuffer` makes an array of a whole file, which holds no samples.
    head = array.flat[: kinds.MAGIC_BYTES].tobytes()[: kinds.MAGIC_BYTES]
    is_file = kinds.has_header(head) or (array.itemsize == 1 and kinds.may_be_mpeg(head))
    return array.tobytes() if is_file else array


def _whole_file(file: Any, name: str) -> bytes:
    """From its start, wherever it has been read or written to, and leaving it there."""
    try:
        position = file.tell() if getattr(file, "seekable", bool)() else None
        if position is not None:
            file.seek(0)
        content = file.read()
        if position is not None:
            file.seek(position)
    except (OSError, ValueError) as error:
        cause = "it is open as text" if isinstance(error, UnicodeError) else error
        raise UserError(f"{name} cannot be read: {cause}. Open it with the mode 'rb'.") from error
    if not isinstance(content, bytes | bytearray):
        raise UserError(f"{name} does not give bytes. Open the file with the mode 'rb'.")
    return bytes(content)


def _require_numbers(array: NDArray, name: str) -> None:
    if not array.size:
        raise UserError(f"{name} is empty.")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise UserError(f"{name} is not finite: it holds NaN or infinity.")


def _require_short(name: str, seconds: float, options: Options) -> None:
    if options.max_seconds is not None and seconds > options.max_seconds:
        refuse(clips.too_long(name, options.max_seconds).rejected(name))


def _features(array: NDArray, name: str, width: int) -> NDArray[np.float32]:
    _require_numbers(array, name)
    if array.shape[1:] != (width,) or array.dtype.kind not in "fiu":
        raise UserError(
            f"{name} is {array.dtype} {array.shape}, but the model was trained on stored "
            f"features and takes [frames, {width}]."
        )
    return array.astype(np.float32)


def _waveform(array: NDArray, name: str, rate: int | None, options: Options) -> NDArray[np.float32]:
    _require_numbers(array, name)
    if array.ndim == 2 and min(array.shape) > _MOST_CHANNELS:
        raise UserError(
            f"{name} has the shape {array.shape}, and audio has at most {_MOST_CHANNELS} channels. "
            "Give samples and not features, and several clips as a list."
        )
    wanted = options.sample_rate
    rate = wanted if rate is None else rate
    if not RATES[0] <= rate <= RATES[-1]:
        raise UserError(
            f"`sample_rate` is {rate!r}. Give it in Hz, from {RATES[0]:,} to {RATES[-1]:,}."
        )
    _require_short(name, len(array) / rate, options)
    waveform = convert(array, rate, wanted, options.channels)
    if not len(waveform):
        raise UserError(f"{name} is too short: it has no sample at {wanted} Hz.")
    if (peak := np.abs(waveform).max()) > _LOUDEST:
        raise UserError(f"{name} reaches {peak:g}. Scale it to -1..1, or give it as int16.")
    return waveform

"""A corpus of (clip, speaker) pairs that a program holds in memory."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfspk.audio.channels import common_channels, doubled
from tfspk.audio.recording import Origin
from tfspk.audio.waveform import Audio, Clip, Features, name_in_list, open_clip, open_features
from tfspk.base.errors import UnusableAudio, UserError
from tfspk.corpus.assemble import FunctionReader, assemble
from tfspk.corpus.rejects import Rejected, report
from tfspk.corpus.table import Corpus, ReadOptions

Pairs = Iterable[tuple[Clip, str]]

_NAME = "the clips"


def is_pairs(data: object) -> bool:
    """Whether `data` is (clip, speaker) pairs, as from `zip`, and not one or more corpora."""
    if isinstance(data, Sequence) and not isinstance(data, str | bytes):
        return len(data) > 0 and isinstance(data[0], tuple | list)
    return isinstance(data, Iterable) and not isinstance(data, str | bytes | Mapping)


def open_pairs(
    pairs: Pairs,
    options: ReadOptions,
    array_rate: int | None,
    feature_width: int | None = None,
    channel: int | str | None = None,
) -> Corpus:
    """Indexes pairs. Arrays are samples at `array_rate` Hz, or features of `feature_width`."""
    listed = [_checked(pair, place) for place, pair in enumerate(pairs)]
    if not listed:
        cause = "The data holds no (clip, speaker) pairs."
        raise UserError(cause, "Give some.", code="not_enough_data")
    ids: dict[str, None] = {}
    waveforms, rejects, lengths = {}, [], np.zeros(len(listed), np.int64)
    for place, (clip, _) in enumerate(listed):
        name = name_in_list(place, len(listed))
        try:
            if feature_width is None:
                mono = options.channels == 1
                waveform = open_clip(
                    clip, options.sample_rate, array_rate, name=name, mono=mono, channel=channel
                )
            else:
                waveform = open_features(clip, feature_width, name)
            waveforms[place], lengths[place], name = waveform, len(waveform), waveform.name
        except UnusableAudio as error:
            name = error.source
            rejects.append(Rejected.of(error, name))
        ids[f"{name}#{place}" if name in ids else name] = None
    report(_NAME, rejects, options.on_reject)
    content: Audio | Features
    if feature_width is None:
        counts = {kept.name: getattr(kept.content, "channels", 1) for kept in waveforms.values()}
        content = Audio(options.sample_rate, common_channels(_NAME, counts, options.channels))
    else:
        content = Features(feature_width)

    def read(item: int, start: int, count: int) -> NDArray[np.float32]:
        values = waveforms[item].read(start, count)
        return values if waveforms[item].content == content else doubled(values)

    of_an_array = Origin("an array", options.sample_rate if feature_width is None else None)
    reader = FunctionReader(read, lambda item: waveforms[item].origin or of_an_array)
    return assemble(_NAME, content, reader, list(ids), lengths, [speaker for _, speaker in listed])


def _checked(pair: Any, place: int) -> tuple[Clip, str]:
    match pair:
        case (clip, str() | int() | np.integer() as speaker):
            if str(speaker).strip():
                return clip, str(speaker)
            raise UserError(f"Item {place} of the data has no speaker.", "Name them, or remove it.")
    raise UserError(f"Item {place} of the data is no (clip, speaker) pair.", "Give only pairs.")

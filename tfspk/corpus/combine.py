"""Joining several corpora into one."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from tfspk.audio.channels import common_channels, doubled
from tfspk.audio.waveform import Audio, Features
from tfspk.base.errors import UserError, counted, some_of
from tfspk.corpus.assemble import FunctionReader
from tfspk.corpus.table import NO_SESSION, UNKNOWN_SPEAKER, Corpus

log = logging.getLogger(__name__)

SameNames = Literal["merge", "separate"]


def combine(parts: Sequence[Corpus], same_names: SameNames | None) -> Corpus:
    """Joins corpora. Colliding ids, and speakers if 'separate', get their source as a prefix."""
    if len(parts) == 1:
        return parts[0]
    name = " + ".join(part.name for part in parts)
    content, prefixes = _common_content(name, parts), _prefixes(parts)
    labelled = all(part.labelled for part in parts)
    if labelled:
        names = _speaker_names(parts, prefixes, same_names)
    else:
        names = [[UNKNOWN_SPEAKER] * len(part.label_names) for part in parts]
    label_of = {name: label for label, name in enumerate(sorted(set().union(*names)))}

    ids = [list(part.ids) for part in parts]
    if shared := _shared(ids):
        log.warning(
            "The sources share %s, so ids start with their source's name (%s): %s.",
            counted(len(shared), "utterance id"),
            ", ".join(f"{prefix}/" for prefix in prefixes),
            some_of(sorted(shared)),
        )
    all_ids = np.array(list(chain.from_iterable(_prefixed(ids, prefixes))), dtype=object)
    order = np.argsort(all_ids, kind="stable")

    def column(arrays: Iterable[NDArray], dtype: type) -> NDArray:
        return np.concatenate(list(arrays)).astype(dtype)[order]

    count = len(parts)
    labels = [np.array([label_of[name] for name in speakers]) for speakers in names]
    sessions = (
        np.where(part.sessions == NO_SESSION, NO_SESSION, part.sessions * count + number)
        for number, part in enumerate(parts)
    )
    first_labels = column((labels[n][part.labels] for n, part in enumerate(parts)), np.int32)
    tags = None
    if labelled and any(part.tags is not None for part in parts):
        rows = (_tags(part, labels[n], len(label_of)) for n, part in enumerate(parts))
        tags = column(rows, np.bool_)
    return Corpus(
        name=name,
        content=content,
        label_names=tuple(label_of),
        ids=all_ids[order],
        labels=first_labels if tags is None else tags.argmax(axis=1).astype(np.int32),
        sessions=column(sessions, np.int32),
        lengths=column((part.lengths for part in parts), np.int64),
        weights=column((part.weights for part in parts), np.float32),
        items=column((np.arange(len(part)) * count + n for n, part in enumerate(parts)), np.int64),
        reader=_joined_reader(parts, isinstance(content, Audio) and content.channels == 2),
        labelled=labelled,
        tags=tags,
    )


def _joined_reader(parts: Sequence[Corpus], stereo: bool) -> FunctionReader:
    """Item `row * len(parts) + part` is that row of that part."""

    def read(item: int, start: int, count: int) -> NDArray[np.float32]:
        row, part = divmod(item, len(parts))
        values = parts[part].read(row, start, count)
        return doubled(values) if stereo and values.ndim == 1 else values

    return FunctionReader(read, lambda item: parts[item % len(parts)].origin(item // len(parts)))


def _tags(part: Corpus, columns: NDArray[np.integer], width: int) -> NDArray[np.bool_]:
    """`[rows, width]`, with the part's label `i` in column `columns[i]`."""
    tags = np.zeros((len(part), width), bool)
    if part.tags is None:
        tags[np.arange(len(part)), columns[part.labels]] = True
    else:
        tags[:, columns] = part.tags
    return tags


def _common_content(name: str, parts: Sequence[Corpus]) -> Audio | Features:
    first, kind = parts[0], _describe(parts[0].content)
    for part in parts:
        if _describe(part.content) != kind:
            cause = f"{first.name} holds {kind}, but {part.name} holds {_describe(part.content)}."
            raise UserError(cause, "Give sources of one kind.")
    if isinstance(first.content, Audio):
        counts = {part.name: part.width for part in parts}
        return replace(first.content, channels=common_channels(name, counts, None))
    known = [part for part in parts if getattr(part.content, "frontend", None) is not None]
    for part in known:
        if part.content != known[0].content:
            cause = f"{known[0].name} and {part.name} hold features of different front ends."
            raise UserError(cause, "Prepare them with the same parameters.")
    return first.content if len(known) == len(parts) else replace(first.content, frontend=None)


def _describe(content: Audio | Features) -> str:
    if isinstance(content, Audio):
        return f"audio at {content.sample_rate} Hz"
    signals = f" for {content.signals} signals" if content.signals > 1 else ""
    return f"features of width {content.width}{signals}"


def _prefixes(parts: Sequence[Corpus]) -> list[str]:
    """A short name for each source, without white space so that Kaldi keys stay valid."""
    stems = ["_".join(Path(part.name).resolve().stem.split()) for part in parts]
    if len(set(stems)) == len(stems):
        return stems
    return [f"{stem}-{number}" for number, stem in enumerate(stems, start=1)]


def _speaker_names(
    parts: Sequence[Corpus], prefixes: Sequence[str], same_names: SameNames | None
) -> list[list[str]]:
    names = [list(part.label_names) for part in parts]
    if same_names is None and (shared := _shared(names)):
        holders = [part.name for part in parts if not shared.isdisjoint(part.label_names)]
        raise UserError(
            f"{' and '.join(holders)} share {counted(len(shared), 'speaker name')}: "
            f"{some_of(sorted(shared))}.",
            'Pass `same_names="merge"` if they are the same people, '
            'or `same_names="separate"` if they are not.',
        )
    return _prefixed(names, prefixes) if same_names == "separate" else names


def _shared(groups: Sequence[list[str]]) -> set[str]:
    counts = Counter(name for group in groups for name in group)
    return {name for name, count in counts.items() if count > 1}


def _prefixed(groups: list[list[str]], prefixes: Sequence[str]) -> list[list[str]]:
    # A prefixed name may collide with another name, so this repeats.
    while shared := _shared(groups):
        groups = [
            [f"{prefix}/{name}" if name in shared else name for name in group]
            for group, prefix in zip(groups, prefixes, strict=True)
        ]
    return groups

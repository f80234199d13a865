"""`tfspk.audit`: what is wrong with a labelled corpus, and the corpus without it."""

import logging
from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.corpus import Corpus
from tfspk.curation import findings
from tfspk.curation.copies import sound_comparer
from tfspk.curation.faults import Attribution, Voices, likenesses, possible_copies
from tfspk.curation.findings import Audit, check_folder, write_audit
from tfspk.curation.speakers import (
    EmbeddedClips,
    hear,
    link,
    mean_points,
    rows_of,
    warn_of_unusable,
)
from tfspk.embedding.inputs import CorpusSource, open_inputs
from tfspk.verification.model import LoadedModel

log = logging.getLogger(__name__)

_IS_A_COPY = 0.75  # The correlation of two spectrograms.
# Each clip is compared with every speaker, and with its own speaker's other clips. Up to this many
# of either, that costs less than embedding it.
_MOST_COMPARED = 100_000


def audit(
    model: LoadedModel,
    data: CorpusSource,
    output: str | PathLike[str] | None = None,
    *,
    test: CorpusSource | None = None,
    overwrite: bool = False,
    sample_rate: int | None = None,
    allow_commands: bool = False,
) -> Audit:
    """Finds the faults of a corpus's labels, as `tfspk-audit` does. The corpus is not changed.

    Args:
        output: A folder for the tables, `report.html` and `cleaned.csv`.
        test: Another corpus, whose speakers must not be in `data`.
        overwrite: Whether to replace files of those names.
    """
    folder = None if output is None else Path(output).expanduser()
    if folder is not None:
        check_folder(folder, data, test, overwrite)
    corpus = open_inputs(data, model.card, allow_commands, sample_rate)
    corpus.require_speakers(2)
    _require_within_limits(corpus)
    others = None if test is None else open_inputs(test, model.card, allow_commands, sample_rate)
    if seen := set(corpus.label_names) & set(model.card.labels):
        log.warning(
            "The model was trained on %d speakers of these names, and may have learned their wrong "
            "labels by heart. Prefer another, such as campplus.",
            len(seen),
        )
    heard = hear(model.embedder, corpus)
    found = find_faults(corpus, heard, sound_comparer(corpus))
    if others is not None:
        theirs = hear(model.embedder, others, heard.scale)
        warn_of_unusable(others, theirs.unusable)
        found = _without_shared(found, corpus, heard, others, theirs)
    if folder is not None:
        write_audit(folder, found, corpus, others)
    return found


def _require_within_limits(corpus: Corpus) -> None:
    clips = np.bincount(corpus.labels)
    if max(len(clips), clips.max()) > _MOST_COMPARED:
        raise UserError(
            f"{corpus.name} has {len(clips):,} speakers, with up to {clips.max():,} clips each. "
            f"An audit takes up to {_MOST_COMPARED:,} of either. Audit it in parts."
        )


def find_faults(
    corpus: Corpus, heard: EmbeddedClips, compare: Callable[[int, int], float]
) -> Audit:
    """`compare` says how alike two of the corpus's rows sound."""
    ids, labels = corpus.ids[heard.rows], corpus.labels[heard.rows]
    voices = Voices.of(heard, labels)
    clips = Attribution.of(heard, voices)
    given, names = np.array(corpus.label_names, object), _names_of(voices, corpus.label_names)
    speakers = np.where(clips.person < 0, None, names[clips.person])  # type: ignore[call-overload]
    wrong = [
        findings.WrongLabel(
            ids[x], given[labels[x]], speakers[x], _two(clips.own[x]), _two(clips.other[x])
        )
        for x in np.flatnonzero(clips.is_wrong)
    ]
    example = np.empty(len(names), object)
    typical = np.lexsort([clips.own, ~clips.is_wrong])
    example[voices.of_clips[typical]] = ids[typical]
    is_alias = voices.is_main & (voices.person != np.arange(len(names)))
    aliases = [
        findings.SamePerson(
            given[voices.labels[x]], names[to], _two(voices.likeness[x]), example[x], example[to]
        )
        for x, to in zip(np.flatnonzero(is_alias), voices.person[is_alias], strict=True)
    ]
    mains = {voices.labels[x]: x for x in np.flatnonzero(voices.is_main)}
    mixed = []
    for second in np.flatnonzero(voices.is_someone & ~voices.is_main):
        first = mains[label := voices.labels[second]]
        likeness = voices.centres[first] @ heard.scale.mirrored(voices.centres[[second]])[0]
        counts = int(voices.sizes[second]), _two(likeness)
        mixed.append(
            findings.TwoPeople(
                given[label], names[second], *counts, example[first], example[second]
            )
        )
    copies = _copies(heard, clips, compare)
    kept = clips.person >= 0
    kept[list(copies)] = False
    return Audit(
        clips=len(corpus),
        same=voices.same,
        unchecked=int(np.sum(np.bincount(labels) == 1)),
        wrong_labels=sorted(wrong, key=lambda each: each.own_likeness - each.other_likeness),
        same_person=sorted(aliases, key=lambda each: -each.likeness),
        two_people=sorted(mixed, key=lambda each: each.likeness),
        duplicates=sorted(
            (findings.Duplicate(ids[x], ids[to], _two(how)) for x, (to, how) in copies.items()),
            key=lambda each: -each.correlation,
        ),
        no_speech=[
            findings.WithoutSpeech(corpus.ids[row], given[corpus.labels[row]], reason)
            for row, reason in heard.unusable.items()
        ],
        shared_with_test=None,
        cleaned=dict(zip(ids[kept], speakers[kept], strict=True)),
    )


def _names_of(voices: Voices, given: tuple[str, ...]) -> NDArray[np.object_]:
    """A label's second person is `name#2`."""
    names, taken = np.array(given, object)[voices.labels], set(given)
    for voice in np.flatnonzero(voices.is_someone & ~voices.is_main):
        number = 2
        while (name := f"{names[voice]}#{number}") in taken:
            number += 1
        names[voice] = name
        taken.add(name)
    return names


def _copies(
    heard: EmbeddedClips, clips: Attribution, compare: Callable[[int, int], float]
) -> dict[int, tuple[int, float]]:
    """For each copy, the clip that stays: one that is labelled rightly, and most like its voice."""
    kept_for: dict[int, tuple[int, float]] = {}

    def original(clip: int) -> int:
        while clip in kept_for:
            clip = kept_for[clip][0]
        return clip

    for pair in possible_copies(heard, clips.home):
        ends = sorted(set(map(original, pair)), key=lambda x: (clips.is_wrong[x], -clips.own[x], x))
        if len(ends) > 1 and (found := compare(*heard.rows[list(pair)].tolist())) >= _IS_A_COPY:
            kept_for[ends[1]] = ends[0], found
    return {copy: (original(copy), found) for copy, (_, found) in kept_for.items()}


def _without_shared(
    found: Audit, corpus: Corpus, heard: EmbeddedClips, test: Corpus, theirs: EmbeddedClips
) -> Audit:
    """Each test speaker's every voice counts, since the test set may be mislabelled too."""
    ids, their_ids = corpus.ids[heard.rows], test.ids[theirs.rows]
    if test.labelled:
        voices = Voices.of(theirs, test.labels[theirs.rows])
        is_counted = voices.is_main | voices.is_someone
        their_voices, names = voices.of_clips, np.array(test.label_names, object)[voices.labels]
    else:
        their_voices = link(theirs.scale, theirs.points, theirs.weights)
        names = np.full(their_voices.max() + 1, "", object)
        is_counted = np.ones(len(names), bool)
    own = np.unique([found.cleaned.get(name, "") for name in ids], return_inverse=True)
    examples = [
        [x[rows[0]] for rows in rows_of(y)] for x, y in [(ids, own[1]), (their_ids, their_voices)]
    ]
    shared, centres = [], mean_points(heard.points, heard.weights, own[1])
    their_centres = mean_points(theirs.points, theirs.weights, their_voices)
    for rows, table in likenesses(heard.scale, centres, their_centres):
        table[:, ~is_counted] = -1
        for row, to, likeness in zip(rows, table.argmax(axis=1), table.max(axis=1), strict=True):
            if likeness >= found.same and (speaker := str(own[0][row])):
                clips = examples[0][row], examples[1][to]
                shared.append(findings.SharedSpeaker(speaker, names[to], _two(likeness), *clips))
    gone = {each.speaker for each in shared}
    return replace(
        found,
        shared_with_test=sorted(shared, key=lambda each: -each.likeness),
        cleaned={name: speaker for name, speaker in found.cleaned.items() if speaker not in gone},
    )


def _two(value: float) -> float:
    """To two decimals."""
    return round(float(value), 2)

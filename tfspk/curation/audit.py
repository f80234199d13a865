"""`tfspk.audit`: finds the faults of a labelled corpus, and lists the corpus without them."""

import logging
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.clustering.linkage import centroids_of, rows_by_label
from tfspk.clustering.speakers import cluster_clips
from tfspk.corpus import Corpus
from tfspk.curation import findings
from tfspk.curation.copies import Correlator, find_copies, spectrogram_correlator
from tfspk.curation.faults import Attribution, LabelClusters, similarity_tables
from tfspk.curation.findings import Audit, check_folder, write_audit
from tfspk.curation.speakers import EmbeddedClips, embed_clips, warn_of_unusable
from tfspk.embedding.inputs import CorpusSource, open_inputs
from tfspk.verification.model import LoadedModel

log = logging.getLogger(__name__)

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
        overwrite: Whether to replace those files, if the folder has them already.
    """
    folder = None if output is None else Path(output).expanduser()
    if folder is not None:
        check_folder(folder, data, test, overwrite)
    corpus = open_inputs(data, model.card, allow_commands, sample_rate)
    corpus.require_speakers(2)
    sizes = np.bincount(corpus.labels)
    if max(len(sizes), sizes.max()) > _MOST_COMPARED:
        cause = (
            f"{corpus.name} has {len(sizes):,} speakers, with up to {sizes.max():,} clips each. "
            f"An audit takes up to {_MOST_COMPARED:,} of either."
        )
        raise UserError(cause, "Audit it in parts.", path=corpus.name, code="limit_exceeded")
    test_set = None if test is None else open_inputs(test, model.card, allow_commands, sample_rate)
    if trained_on := set(corpus.label_names) & set(model.card.labels):
        log.warning(
            "The model was trained on %d speakers of these names, and may have learned their wrong "
            "labels by heart. Prefer another, such as campplus-zh-en.",
            len(trained_on),
        )
    clips = embed_clips(model, corpus)
    found = find_faults(corpus, clips, spectrogram_correlator(corpus))
    if test_set is not None:
        test_clips = embed_clips(model, test_set, clips.scale)
        warn_of_unusable(test_set, test_clips.unusable)
        found = _without_test_speakers(found, corpus, clips, test_set, test_clips)
    if folder is not None:
        write_audit(folder, found, corpus, test_set)
    return found


def find_faults(corpus: Corpus, clips: EmbeddedClips, correlate: Correlator) -> Audit:
    ids, labels = corpus.ids[clips.rows], corpus.labels[clips.rows]
    clusters = LabelClusters.of(clips, labels)
    found, given = Attribution.of(clips, clusters), np.array(corpus.label_names, object)
    names = _cluster_names(clusters, corpus.label_names)
    speakers = names[found.person]
    speakers[found.person < 0] = None
    wrong = []
    for clip in np.flatnonzero(found.is_wrong):
        scores = _rounded(found.own[clip]), _rounded(found.other[clip])
        wrong.append(findings.WrongLabel(ids[clip], given[labels[clip]], speakers[clip], *scores))

    # A cluster's example is its most typical clip, which is the last to be assigned here.
    example, order = np.empty(len(names), object), np.lexsort([found.own, ~found.is_wrong])
    example[clusters.of_clips[order]] = ids[order]
    aliases = []
    for alias in np.flatnonzero(clusters.is_main & ~clusters.is_person):
        pair, score = [alias, clusters.person[alias]], _rounded(clusters.similarity[alias])
        aliases.append(findings.SamePerson(names[alias], names[pair[1]], score, *example[pair]))
    mixed, main_of = [], clusters.main
    for second in np.flatnonzero(clusters.is_person & ~clusters.is_main):
        main = main_of[second]
        score = clips.scale.paired(clusters.centroids[[main]], clusters.centroids[[second]])[0]
        cells = int(clusters.sizes[second]), _rounded(score), example[main], example[second]
        mixed.append(findings.TwoPeople(names[main], names[second], *cells))

    duplicates, is_kept = [], found.person >= 0
    for copy, original, correlation in find_copies(clips, found, correlate):
        duplicates.append(findings.Duplicate(ids[copy], ids[original], _rounded(correlation)))
        is_kept[copy] = False
    return Audit(
        clips=len(corpus),
        same=clusters.threshold,
        unchecked=int(np.sum(np.bincount(labels) == 1)),
        wrong_labels=sorted(wrong, key=lambda row: row.own_likeness - row.other_likeness),
        same_person=sorted(aliases, key=lambda row: -row.likeness),
        two_people=sorted(mixed, key=lambda row: row.likeness),
        duplicates=sorted(duplicates, key=lambda row: -row.correlation),
        no_speech=[
            findings.WithoutSpeech(corpus.ids[row], given[corpus.labels[row]], reason)
            for row, reason in clips.unusable.items()
        ],
        shared_with_test=None,
        cleaned=dict(zip(ids[is_kept], speakers[is_kept], strict=True)),
    )


def _cluster_names(clusters: LabelClusters, given: tuple[str, ...]) -> NDArray[np.object_]:
    """Each cluster has its label's name, but a second person under a label is `name#2`."""
    names, taken = np.array(given, object)[clusters.labels], set(given)
    for cluster in np.flatnonzero(clusters.is_person & ~clusters.is_main):
        number = 2
        while f"{names[cluster]}#{number}" in taken:
            number += 1
        names[cluster] += f"#{number}"
        taken.add(names[cluster])
    return names


def _without_test_speakers(
    found: Audit, corpus: Corpus, clips: EmbeddedClips, test: Corpus, test_clips: EmbeddedClips
) -> Audit:
    """Every person under a test label counts, since the test set may be mislabelled too."""
    if test.labelled:
        clusters = LabelClusters.of(test_clips, test.labels[test_clips.rows])
        test_labels, is_counted = clusters.of_clips, clusters.is_main | clusters.is_person
        test_names = np.array(test.label_names, object)[clusters.labels]
    else:
        test_labels = cluster_clips(test_clips.singletons)
        test_names = np.full(test_labels.max() + 1, "", object)
        is_counted = np.ones(len(test_names), bool)
    ids, test_ids = corpus.ids[clips.rows], test.ids[test_clips.rows]
    # The clips that are left out already go under the name "".
    names, labels = np.unique([found.cleaned.get(clip, "") for clip in ids], return_inverse=True)
    members, test_members = rows_by_label(labels), rows_by_label(test_labels)
    shared, centroids = [], centroids_of(clips.points, clips.weights, labels)
    test_centroids = centroids_of(test_clips.points, test_clips.weights, test_labels)
    for rows, table in similarity_tables(clips.scale, centroids, test_centroids):
        table[:, ~is_counted] = -1
        for row, match, score in zip(rows, table.argmax(axis=1), table.max(axis=1), strict=True):
            if score >= found.same and names[row]:
                cells = _rounded(score), ids[members[row][0]], test_ids[test_members[match][0]]
                shared.append(findings.SharedSpeaker(str(names[row]), test_names[match], *cells))
    gone = {row.speaker for row in shared}
    cleaned = {clip: speaker for clip, speaker in found.cleaned.items() if speaker not in gone}
    shared.sort(key=lambda row: -row.likeness)
    return replace(found, shared_with_test=shared, cleaned=cleaned)


def _rounded(value: float) -> float:
    return round(float(value), 2)

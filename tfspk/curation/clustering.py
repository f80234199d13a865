"""`tfspk.cluster`: groups unlabelled clips into speakers."""

import csv
import re
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError, counted
from tfspk.base.files import check_outputs, refuse_existing
from tfspk.clustering.speakers import cluster_clips
from tfspk.corpus import Corpus
from tfspk.corpus.manifests.writing import COLUMNS, require_listable, write_manifest
from tfspk.curation.speakers import embed_clips, warn_of_unusable
from tfspk.embedding.inputs import CorpusSource, open_inputs
from tfspk.verification.model import LoadedModel
from tfspk.verification.voiceprint import CONVERSATION_SECONDS

_LABEL = re.compile(r"speaker\d+")


@dataclass(frozen=True, eq=False)
class Clustering:
    """`speakers[i]` speaks in the clip `ids[i]`. The one with the most clips is "speaker1".

    Attributes:
        left_out: The id of each clip that has no speaker, and the reason.
        agreement: `purity`, `nmi` and `ari` against the data's own labels, if it has any.
    """

    ids: NDArray[np.object_]
    speakers: NDArray[np.object_]
    left_out: dict[str, str]
    agreement: dict[str, float]

    def summary(self) -> dict[str, Any]:
        counts = {"clips": len(self.ids), "speakers": len(set(self.speakers))}
        return counts | {"left_out": len(self.left_out)} | self.agreement

    def describe(self) -> str:
        speakers = counted(len(set(self.speakers)), "speaker")
        clips = counted(len(self.ids), "clip")
        text = f"Found {speakers} in {clips}, and left out {len(self.left_out):,}."
        if self.agreement:
            text += (
                "\nAgainst the data's own labels: purity {purity:.3f}, normalised mutual "
                "information {nmi:.3f}, adjusted Rand index {ari:.3f}."
            )
        return text.format_map(self.summary())


def cluster(
    model: LoadedModel,
    data: CorpusSource,
    output: str | PathLike[str] | None = None,
    *,
    speakers: int | None = None,
    min_clips: int = 1,
    overwrite: bool = False,
    sample_rate: int | None = None,
    allow_commands: bool = False,
) -> Clustering:
    """Groups clips, each of one person, by speaker, as `tfspk-cluster` does.

    Args:
        data: Any corpus. Its own labels, if it has any, are only compared with the result.
        output: A CSV manifest to write, which `train` takes as it is.
        speakers: How many people there are, if that is known.
        min_clips: Leave out the speakers who have fewer clips than this.
        overwrite: Whether to replace an `output` that holds anything but an earlier clustering.
    """
    for name, value in {"speakers": speakers, "min_clips": min_clips}.items():
        if value is not None and value < 1:
            raise UserError(f"`{name}` is {value}.", "Give 1 or more.", code="invalid_argument")
    check_outputs({"model": model.stored.path, "data": data, "output": output}, "output")
    path = None if output is None else Path(output).expanduser()
    if path is not None and not _is_a_clustering(path):
        refuse_existing([path], overwrite)
    corpus = open_inputs(data, model.card, allow_commands, sample_rate)
    if path is not None:
        require_listable(corpus, path)
    _require_clips_for(speakers, len(corpus), corpus)
    clips = embed_clips(model, corpus, compare_from=CONVERSATION_SECONDS)
    warn_of_unusable(corpus, clips.unusable)
    _require_clips_for(speakers, len(clips.rows), corpus)
    labels = cluster_clips(clips.singletons, count=speakers)
    kept = np.bincount(labels)[labels] >= min_clips
    if not kept.any():
        cause = f"Nobody in {corpus.name} has {min_clips} clips."
        raise UserError(cause, "Lower `min_clips`.", path=corpus.name, code="not_enough_data")
    digits, rows = len(str(labels[kept].max() + 1)), clips.rows[kept]
    names = np.array([f"speaker{label + 1:0{digits}}" for label in labels[kept].tolist()], object)
    left_out = {corpus.ids[row]: reason for row, reason in clips.unusable.items()}
    left_out |= dict.fromkeys(corpus.ids[clips.rows[~kept]], "its speaker has too few clips")
    if path is not None:
        write_manifest(path, corpus, rows, names)
    is_labelled = len(corpus.label_names) > 1
    found = agreement(corpus.labels[rows], labels[kept]) if is_labelled else {}
    return Clustering(corpus.ids[rows], names, left_out, found)


def _is_a_clustering(path: Path) -> bool:
    """Whether the file is empty, or is a manifest from `cluster` with no speaker renamed."""
    if not path.is_file():
        return False
    with path.open(encoding="utf-8", errors="replace", newline="") as file, suppress(csv.Error):
        rows = csv.reader(file)
        heading = next(rows, COLUMNS)
        if heading[:2] == COLUMNS[:2] and set(heading) <= set(COLUMNS):
            return all(len(row) == len(heading) and _LABEL.fullmatch(row[1]) for row in rows)
    return False


def _require_clips_for(speakers: int | None, clips: int, corpus: Corpus) -> None:
    if speakers is not None and speakers > clips:
        cause = f"`speakers` is {speakers:,}, but {corpus.name} has {clips:,} usable clips."
        raise UserError(cause, path=corpus.name, code="not_enough_data")


def agreement(true: NDArray[np.integer], found: NDArray[np.integer]) -> dict[str, float]:
    """Purity, mutual information over the mean entropy, and the adjusted Rand index."""
    cells, both = np.unique(np.column_stack([found, true]), axis=0, return_counts=True)
    largest = np.zeros(found.max() + 1)
    np.maximum.at(largest, cells[:, 0], both)
    counts = [np.unique(labels, return_counts=True)[1] for labels in (true, found)] + [both]
    shares = [count / len(true) for count in counts]
    true_entropy, found_entropy, joint_entropy = (-share @ np.log(share) for share in shares)
    true_pairs, found_pairs, shared_pairs = (float(count @ (count - 1.0)) for count in counts)
    by_chance = true_pairs * found_pairs / max(1, len(true) * (len(true) - 1))
    entropies, at_best = true_entropy + found_entropy, (true_pairs + found_pairs) / 2
    return {
        "purity": float(largest.sum() / len(true)),
        "nmi": float(2 - 2 * joint_entropy / entropies) if entropies else 1.0,
        "ari": (shared_pairs - by_chance) / (at_best - by_chance) if at_best != by_chance else 1.0,
    }

"""`tfspk.cluster`: a pile of clips becomes speakers."""

import csv
import logging
import re
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError, counted
from tfspk.base.files import check_outputs, refuse_existing
from tfspk.corpus import Corpus
from tfspk.corpus.manifests.writing import COLUMNS, require_listable, write_manifest
from tfspk.curation.speakers import hear, link, warn_of_unusable
from tfspk.embedding.inputs import CorpusSource, open_inputs
from tfspk.verification.model import LoadedModel

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Clustering:
    """`speakers[i]` speaks in the clip `ids[i]`. They are numbered by their clips, most first.

    Attributes:
        left_out: By id, why a clip has no speaker.
        agreement: With the data's own labels, if it has any: `purity`, `nmi` and `ari`.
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
    """Groups clips, each of one person, by their voices, as `tfspk-cluster` does.

    Args:
        data: Any corpus. Its own labels, if it has any, are only compared with the result.
        output: A CSV manifest to write, which `train` takes as it is.
        speakers: How many people there are, if that is known.
        min_clips: Leave out the speakers who have fewer.
        overwrite: Whether to replace an `output` that holds anything but an earlier clustering.
    """
    for name, value in {"speakers": speakers, "min_clips": min_clips}.items():
        if value is not None and value < 1:
            raise UserError(f"`{name}` is {value}. Give 1 or more.")
    check_outputs({"model": model.stored.path, "data": data, "output": output}, "output")
    if output is not None and not _is_a_clustering(path := Path(output).expanduser()):
        refuse_existing([path], overwrite)
    corpus = open_inputs(data, model.card, allow_commands, sample_rate)
    if output is not None:
        require_listable(corpus, Path(output).expanduser())
    _require_clips_for(speakers, len(corpus), corpus)
    heard = hear(model.embedder, corpus)
    warn_of_unusable(corpus, heard.unusable)
    _require_clips_for(speakers, len(heard.rows), corpus)
    labels = link(heard.scale, heard.points, heard.weights, count=speakers)
    kept = np.bincount(labels)[labels] >= min_clips
    if not kept.any():
        raise UserError(f"Nobody in {corpus.name} has {min_clips} clips. Lower `min_clips`.")
    digits = len(str(labels[kept].max() + 1))
    names = np.array([f"speaker{label + 1:0{digits}}" for label in labels[kept].tolist()], object)
    rows, left_out = heard.rows[kept], {corpus.ids[row]: x for row, x in heard.unusable.items()}
    left_out |= dict.fromkeys(corpus.ids[heard.rows[~kept]], "its speaker has too few clips")
    if output is not None:
        write_manifest(Path(output).expanduser(), corpus, rows, names)
    is_labelled = len(corpus.label_names) > 1
    found = agreement(corpus.labels[rows], labels[kept]) if is_labelled else {}
    return Clustering(corpus.ids[rows], names, left_out, found)


def _is_a_clustering(path: Path) -> bool:
    """Whether the file is empty, or as `cluster` writes it: nobody has put a name in it since."""
    if not path.is_file():
        return False
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        try:
            rows = csv.reader(file)
            heading = next(rows, COLUMNS)
            return (
                heading[:2] == COLUMNS[:2]
                and set(heading) <= set(COLUMNS)
                and all(
                    len(row) == len(heading) and re.fullmatch(r"speaker\d+", row[1]) for row in rows
                )
            )
        except csv.Error:
            return False


def _require_clips_for(speakers: int | None, clips: int, corpus: Corpus) -> None:
    if speakers is not None and speakers > clips:
        raise UserError(
            f"`speakers` is {speakers:,}, but {corpus.name} has {clips:,} usable clips."
        )


def agreement(true: NDArray[np.integer], found: NDArray[np.integer]) -> dict[str, float]:
    """Purity, mutual information over the mean entropy, and the adjusted Rand index."""
    cells, both = np.unique(np.column_stack([found, true]), axis=0, return_counts=True)
    largest = np.zeros(found.max() + 1)
    np.maximum.at(largest, cells[:, 0], both)
    counts = [np.unique(each, return_counts=True)[1] for each in (true, found)] + [both]
    one, other, joint = (-(x / len(true)) @ np.log(x / len(true)) for x in counts)
    first, second, shared = (float(x @ (x - 1.0)) for x in counts)
    chance = first * second / max(1, len(true) * (len(true) - 1))
    room = (first + second) / 2 - chance
    return {
        "purity": float(largest.sum() / len(true)),
        "nmi": float(2 - 2 * joint / (one + other)) if one + other else 1.0,
        "ari": (shared - chance) / room if room else 1.0,
    }

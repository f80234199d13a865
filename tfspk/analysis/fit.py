"""How well a model fits labelled data, utterance by utterance."""

import logging
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfspk.corpus import Corpus
from tfspk.exporting.networks import KerasNetwork
from tfspk.models.ensemble import over_members
from tfspk.runtime.embedder import Embedder
from tfspk.scoring.backend import unit_length
from tfspk.tasks.base import Task, Tensors

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fit:
    """Attributes:
    corpus: The utterances that could be used; the arrays have a row for each.
    figures: Mean `loss` and `accuracy`, where the model has the data's classes.
    angles: Radians to the utterance's own class; NaN where there is nothing to compare with.
    reference: What the angles are measured against, in words.
    """

    corpus: Corpus
    figures: dict[str, float]
    embeddings: NDArray[np.float32]
    angles: NDArray[np.float64]
    reference: str

    def worst_first(self) -> list[tuple[str, str, float]]:
        """(utterance, label, angle). The first are the likeliest to be wrongly labelled."""
        corpus = self.corpus
        return [
            (corpus.ids[row], corpus.label_names[corpus.labels[row]], float(self.angles[row]))
            for row in np.argsort(-self.angles)
            if not np.isnan(self.angles[row])
        ]


def measure_fit(task: Task, corpus: Corpus, has_classes: bool) -> Fit:
    """`has_classes` is False for an export that left its class vectors behind."""
    known = has_classes and not set(corpus.label_names).isdisjoint(task.card.labels)

    def with_classes(inputs: tf.Tensor, lengths: tf.Tensor, labels: tf.Tensor) -> Tensors:
        nodes = task.model(inputs, lengths)
        measured = task.measure(nodes, labels)
        cosines = over_members(task.objective.cosines, nodes.members)
        if cosines is None:
            return measured
        return measured | {"cosine": tf.gather(cosines, labels, batch_dims=1)}

    def embedding_only(inputs: tf.Tensor, lengths: tf.Tensor) -> Tensors:
        return {"embedding": task.model(inputs, lengths).vectors[task.params.embedding.node]}

    embedder = Embedder(task.card, KerasNetwork(with_classes if known else embedding_only))
    labels = {"labels": np.maximum(task.card.targets_of(corpus), 0)} if known else {}
    rows, outputs = embedder.run(corpus, labels)
    corpus, embeddings = corpus.select(rows), outputs["embedding"]
    trained_on = np.isin(corpus.label_names, task.card.labels)[corpus.labels]
    if known and not trained_on.all():
        log.info("%d utterances of other labels count only in a picture.", (~trained_on).sum())
    measured = [name for name in ("loss", "accuracy") if name in outputs and trained_on.any()]
    figures: dict[str, float] = {name: float(outputs[name][trained_on].mean()) for name in measured}
    cosines: NDArray
    if "cosine" in outputs:
        cosines, reference = np.where(trained_on, outputs["cosine"], np.nan), "its class vector"
    else:
        cosines, reference = _cosines_to_peers(embeddings, corpus.labels), "its label's other clips"
    return Fit(corpus, figures, embeddings, np.arccos(np.clip(cosines, -1, 1)), reference)


def _cosines_to_peers(embeddings: NDArray, labels: NDArray) -> NDArray[np.float64]:
    directions = unit_length(embeddings - embeddings.mean(axis=0))
    sums = np.zeros((labels.max() + 1, directions.shape[1]))
    np.add.at(sums, labels, directions)
    cosines = np.sum(directions * unit_length(sums[labels] - directions), axis=1)
    return np.where(np.bincount(labels)[labels] > 1, cosines, np.nan)

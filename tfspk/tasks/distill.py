"""The task of imitating a teacher's embeddings, with or without labels."""

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfspk.config import tasks
from tfspk.corpus import Corpus
from tfspk.models.speaker import Nodes
from tfspk.objectives import Objective, Progress
from tfspk.objectives.distillation import VOICES, DistillationLoss
from tfspk.pipeline.augment import Batch
from tfspk.tasks.base import Task, Tensors


class DistillTask(Task):
    """The target `taught` is `[batch, speeds, size]`, since another speed is another voice."""

    def make_objective(self) -> Objective:
        options = self.params.task
        assert isinstance(options, tasks.Distill)
        members, size = len(self.model.members), self.model.sizes["judged"]
        classifier = super().make_objective() if self.card.labels else None
        self.imitation = DistillationLoss(options, size // members, members, classifier)
        return self.imitation

    def targets_of(self, corpus: Corpus) -> dict[str, NDArray]:
        assert corpus.taught is not None
        return {"taught": corpus.taught} | (super().targets_of(corpus) if self.card.labels else {})

    def start_from(self, corpus: Corpus) -> None:
        """The voices to rank: every speaker in turn, at each speed."""
        assert corpus.taught is not None
        random, speeds = np.random.default_rng(0), corpus.taught.shape[1]
        groups = corpus.rows_by_label()
        speakers = np.resize(random.permutation(len(groups)), VOICES // speeds + 1).repeat(speeds)
        rows = [random.choice(groups[speaker]) for speaker in speakers[:VOICES]]
        chosen = corpus.taught[rows, np.arange(VOICES) % speeds]
        self.imitation.voices.assign(chosen.T.astype(np.float32))

    def prepare(self, batch: Batch) -> Batch:
        speeds = batch.get("speeds", tf.zeros_like(batch["keys"][:, 0], tf.int32))
        return super().prepare(batch | {"taught": tf.gather(batch["taught"], speeds, batch_dims=1)})

    def losses(self, batch: Batch, progress: Progress) -> tuple[Tensors, Tensors]:
        nodes = self.model.embed(batch["inputs"], batch.get("lengths"), training=True)
        terms = self.imitation.gaps(nodes.judged, batch["taught"])
        if "labels" in batch:
            terms |= self.terms(nodes, batch["labels"], progress)
        return {name: tf.reduce_mean(term) for name, term in terms.items()}, {}

    def measure(  # type: ignore[override]
        self, nodes: Nodes, taught: tf.Tensor, labels: tf.Tensor | None = None
    ) -> Tensors:
        figures = {} if labels is None else super().measure(nodes, labels)
        gaps = self.imitation.gaps(nodes.judged, taught[:, 0])
        return figures | {"loss": tf.add_n(list(gaps.values()))}

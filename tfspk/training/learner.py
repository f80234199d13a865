"""A model with its objective: what the step trains, without knowing what either is."""

import tensorflow as tf

from tfspk.experiment.card import Card
from tfspk.models.speaker import build_model
from tfspk.models.weights import named_weights
from tfspk.objectives import Progress, build_objective
from tfspk.pipeline.augment import Batch

Scalars = dict[str, tf.Tensor]


class Learner:
    def __init__(self, card: Card, precision: str = "float32") -> None:
        self.model = build_model(card.params, card.feature_width, precision)
        self.objective = build_objective(
            card.params.objective, self.model.output_size, card.classes
        )
        self.weights = named_weights(self.model, self.objective)
        self.needs_global_batch = card.params.objective.compares_segments
        self.faster_with_xla = self.model.encoder.faster_with_xla

    def prepare(self, batch: Batch) -> Batch:
        """Turns `inputs` into features. This part has no weights, and is not compiled with XLA."""
        features, lengths = self.model.features(batch["inputs"], batch.get("lengths"), True)
        if "kept_frames" in batch:
            features *= batch["kept_frames"][:, :, tf.newaxis] * batch["kept_bins"][:, tf.newaxis]
        return batch | {"inputs": features} | ({} if lengths is None else {"lengths": lengths})

    def losses(self, batch: Batch, progress: Progress) -> tuple[Scalars, Scalars]:
        """One replica's loss terms, and other figures to watch, from a prepared batch."""
        embeddings = self.model.embed(batch["inputs"], batch.get("lengths"), True)["output"]
        labels = batch["labels"]
        if self.needs_global_batch:
            replica = tf.distribute.get_replica_context()
            if replica.num_replicas_in_sync > 1:
                embeddings, labels = (replica.all_gather(each, 0) for each in (embeddings, labels))
        terms = self.objective(embeddings, labels, progress)
        if "own_share" in batch:
            others, own = (
                self.objective(embeddings, batch["other_labels"], progress),
                batch["own_share"],
            )
            terms = {name: own * term + (1 - own) * others[name] for name, term in terms.items()}
        figures = {}
        if (logits := self.objective.logits(embeddings)) is not None:
            correct = tf.argmax(logits, axis=-1, output_type=tf.int32) == labels
            figures["accuracy"] = tf.reduce_mean(tf.cast(correct, tf.float32))
        return {name: tf.reduce_mean(term) for name, term in terms.items()}, figures

"""What a classifier, a tagger or an anomaly detector says of one clip."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from tfspk.artifacts.card import Card
from tfspk.audio.waveform import Waveform
from tfspk.base.errors import did_you_mean, some_of
from tfspk.config import tasks
from tfspk.corpus.assemble import speaker_name
from tfspk.corpus.originals.dcase_machines import machine_label
from tfspk.embedding.embedder import Embedder, all_usable
from tfspk.scoring.errors import invalid_argument, wrong_model

_PRESENT = 0.5  # The probability from which a tagger's label counts.


@dataclass(frozen=True)
class Prediction:
    """A model's answer for one clip.

    Attributes:
        labels: A classifier's best label, or those of a tagger that reach a probability of 0.5.
        probabilities: The probability of every label, highest first.
        anomaly_score: An anomaly detector's score. Such a model gives no labels.
    """

    labels: tuple[str, ...] = ()
    probabilities: dict[str, float] = field(default_factory=dict)
    anomaly_score: float | None = None


def predict(embedder: Embedder, clip: Waveform, claimed_id: str | None = None) -> Prediction:
    card = embedder.card
    (outputs,) = all_usable(embedder.run([embedder.whole(clip)], extra_inputs(card, claimed_id)))
    if "anomaly_score" in outputs:
        return Prediction(anomaly_score=float(outputs["anomaly_score"]))
    found = zip(card.labels, outputs["probabilities"].tolist(), strict=True)
    ranked = dict(sorted(found, key=lambda pair: -pair[1]))
    if isinstance(card.params.task, tasks.Tag):
        return Prediction(tuple(name for name in ranked if ranked[name] >= _PRESENT), ranked)
    return Prediction(tuple(ranked)[:1], ranked)


def extra_inputs(card: Card, claimed_id: str | None) -> dict[str, NDArray[np.int32]]:
    """The network's inputs besides one clip. Refuses a model or an id that does not fit."""
    if card.params.task.open_set:
        cause = "This is a speaker model, which has no fixed labels to predict."
        raise wrong_model(cause, "Use tfspk-verify, or tfspk-enroll and tfspk-identify.")
    if not isinstance(card.params.task, tasks.Anomaly):
        if claimed_id is not None:
            cause = "`id` is for an anomaly detector, and this model is not one."
            raise invalid_argument(cause, "Drop it.")
        return {}
    if claimed_id is None and len(card.labels) > 1:
        known = some_of(card.labels, 10)
        raise invalid_argument(f"Say with `id` which id the clip should be: {known}.")
    name = card.labels[0] if claimed_id is None else speaker_name(str(claimed_id))
    if name not in card.labels and name.isdecimal() and machine_label(name) in card.labels:
        name = machine_label(name)
    if name not in card.labels:
        raise invalid_argument(f"This model has no id '{name}'.", did_you_mean(name, card.labels))
    return {"id": np.array([card.labels.index(name)], np.int32)}

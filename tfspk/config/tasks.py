"""Section `task`: what the model is for, which decides its outputs and how it is measured."""

from dataclasses import dataclass
from typing import ClassVar

from tfspk.config.schema import Count, Factor, NonNegative, Positive, Variant


@dataclass(frozen=True)
class TaskOptions(Variant, section="task"):
    """What the model is for."""

    # What messages call the labels.
    label_noun: ClassVar[str] = "classes"
    # Whether the model is meant for labels that it was not trained on.
    open_set: ClassVar[bool] = False
    # The one objective that the task works with, if it has its own.
    objective: ClassVar[str | None] = None
    # The names of the int32 `[batch]` inputs that the trained model needs besides the audio.
    extra_inputs: ClassVar[tuple[str, ...]] = ()


@dataclass(frozen=True)
class Speaker(TaskOptions, type="speaker"):
    """A speaker embedding, meant for speakers that were not in the training data."""

    label_noun: ClassVar[str] = "speakers"
    open_set: ClassVar[bool] = True


@dataclass(frozen=True)
class Distill(Speaker, type="distill"):
    """An embedding that imitates that of `--teacher`. The loss has three terms: 1 minus the cosine
    of the two embeddings, the divergence between how they rank the corpus's speakers by similarity,
    and `objective` if the data has labels.
    """

    ranking_weight: NonNegative = 1.0  # The weight of the ranking term.
    temperature: Positive = 0.1  # The temperature of the softmax that ranks the speakers.
    label_weight: NonNegative = 0.3  # The weight of `objective`. With 0, labels are ignored.
    teacher_fingerprint: str | None = None  # The teacher's fingerprint, which the run fills in.
    teacher_size: Count | None = None  # The width of the teacher's embedding, also filled in.


@dataclass(frozen=True)
class Classify(TaskOptions, type="classify"):
    """A classifier that gives a clip one of a fixed set of classes."""


@dataclass(frozen=True)
class Tag(TaskOptions, type="tag"):
    """A tagger that gives a clip several labels."""

    label_noun: ClassVar[str] = "speakers"
    objective: ClassVar[str | None] = "sigmoid"
    # Whether every frame is scored. This needs the pooling `mean` and no embedding layers.
    per_frame: bool = False
    pairs_per_clip: Count = 4  # The pairs drawn for each clip of a single-label corpus.


@dataclass(frozen=True)
class Anomaly(TaskOptions, type="anomaly"):
    """An anomaly detector, which scores how unusual a clip is for its machine's id."""

    label_noun: ClassVar[str] = "ids"
    objective: ClassVar[str | None] = "reconstruction"
    extra_inputs: ClassVar[tuple[str, ...]] = ("id",)
    max_fpr: Factor = 0.1  # The false positive rate at which the partial AUC ends.

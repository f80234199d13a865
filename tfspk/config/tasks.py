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
    # int32 `[batch]` inputs that the trained model needs besides the audio.
    extra_inputs: ClassVar[tuple[str, ...]] = ()


@dataclass(frozen=True)
class Speaker(TaskOptions, type="speaker"):
    """An embedding, meant for new speakers."""

    label_noun: ClassVar[str] = "speakers"
    open_set: ClassVar[bool] = True


@dataclass(frozen=True)
class Distill(Speaker, type="distill"):
    """An embedding that imitates that of --teacher. The loss is 1 less their cosine, plus how
    differently the two rank the corpus's voices. Where the data has speakers, `objective` is added.
    """

    ranking_weight: NonNegative = 1.0
    temperature: Positive = 0.1  # Of the softmax over cosines that ranks the voices.
    label_weight: NonNegative = 0.3  # Of the objective. With 0, the data's speakers are ignored.
    teacher_fingerprint: str | None = None  # The run fills in these two.
    teacher_size: Count | None = None


@dataclass(frozen=True)
class Classify(TaskOptions, type="classify"):
    """One of a fixed set of classes."""


@dataclass(frozen=True)
class Tag(TaskOptions, type="tag"):
    """Several labels a clip."""

    label_noun: ClassVar[str] = "speakers"
    objective: ClassVar[str | None] = "sigmoid"
    per_frame: bool = False  # Score every frame. It needs pooling mean and no embedding layers.
    pairs_per_clip: Count = 4  # Pairs drawn for each clip of an ordinary corpus.


@dataclass(frozen=True)
class Anomaly(TaskOptions, type="anomaly"):
    """How unlike its machine's id a clip sounds."""

    label_noun: ClassVar[str] = "ids"
    objective: ClassVar[str | None] = "reconstruction"
    extra_inputs: ClassVar[tuple[str, ...]] = ("id",)
    max_fpr: Factor = 0.1  # Where the partial AUC ends.

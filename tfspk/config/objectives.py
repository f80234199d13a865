"""Section `objective`: the training loss."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from tfspk.config.registry import PartOptions
from tfspk.config.schema import (
    BelowOne,
    Bounds,
    Count,
    NonNegative,
    ParamError,
    Positive,
    Share,
    Whole,
    parse,
    require_range,
)

Angle = Annotated[float, Bounds("from 0 to 1.5 radians", 0, 1.5)]
CosineGap = Annotated[float, Bounds("from 0 to 2", 0, 2)]
SquaredDistance = Annotated[float, Bounds("from 0 to 4", 0, 4)]
Multiple = Literal[1, 2, 4]
Ramp = tuple[Share, Share]


@dataclass(frozen=True)
class ObjectiveOptions(PartOptions, section="objective"):
    """The training loss."""

    facts = ("compares_segments", "min_segments_per_speaker")
    # A metric loss compares the segments of a batch with each other, not with class vectors.
    compares_segments: ClassVar[bool] = False
    min_segments_per_speaker: ClassVar[int] = 1


@dataclass(frozen=True)
class Classifier(ObjectiveOptions):
    """These losses learn a vector for each class. A weight of 0 turns an optional term off."""

    ring_weight: NonNegative = 0.0  # The weight of the ring loss, (|embedding| - R)^2.
    ring_radius: Positive = 20.0  # The initial value of R, which is learned.
    # The weight of the mean of 1 / squared distance between class vectors (MHE).
    mhe_weight: NonNegative = 0.0


@dataclass(frozen=True)
class Softmax(Classifier, type="softmax"):
    """Cross-entropy over a linear classifier."""


@dataclass(frozen=True)
class MarginSoftmax(Classifier):
    """These are a softmax over cosines with a margin on the true class. Its score is (λ plain +
    margined) / (1 + λ), where λ = max(lambda_min, lambda_base (1 + lambda_gamma
    step)^-lambda_power).
    """

    scale: Positive | None = 32.0  # The factor on the cosines. Null means the embedding's norm.
    sub_centers: Count = 1  # The number of vectors for each class, of which the nearest counts.
    lambda_base: NonNegative = 0.0  # The value of λ at step 0.
    lambda_gamma: NonNegative = 1e-4  # The rate at which λ decays with each step.
    lambda_power: NonNegative = 5.0  # The exponent of λ's decay.
    lambda_min: NonNegative = 0.0  # The lowest value of λ.


@dataclass(frozen=True)
class ASoftmax(MarginSoftmax, type="a_softmax"):
    """The margin multiplies the angle."""

    margin: Multiple = 4  # The factor on the angle.
    scale: Positive | None = None
    lambda_base: NonNegative = 1000.0
    lambda_gamma: NonNegative = 1e-5
    lambda_min: NonNegative = 10.0


@dataclass(frozen=True)
class AmSoftmax(MarginSoftmax, type="am_softmax"):
    """The margin is subtracted from the cosine."""

    margin: CosineGap = 0.2  # The amount subtracted from the true class's cosine.
    margin_ramp: Ramp | None = None  # The margin rises from 0 between these fractions of the run.
    top_k: Whole = 0  # The number of nearest wrong classes that get a margin in their favour.
    top_k_margin: Angle = 0.06  # That margin, in the same unit as `margin`.

    def __post_init__(self) -> None:
        require_range(self.margin_ramp, "margin_ramp")


@dataclass(frozen=True)
class AamSoftmax(AmSoftmax, type="aam_softmax"):
    """The margin is added to the angle."""

    margin: Angle = 0.2  # The angle added for the true class, in radians.


@dataclass(frozen=True)
class SphereFace2(Classifier, type="sphereface2"):
    """A binary classifier for each class."""

    margin: Angle = 0.2  # The margin, as a difference of scores or an angle in radians.
    margin_type: Literal["am", "aam"] = "am"  # Whether it applies to the score or to the angle.
    margin_ramp: Ramp | None = None  # The margin rises from 0 between these fractions of the run.
    scale: Positive = 32.0  # The factor on the scores.
    sub_centers: Count = 1  # The number of vectors for each class, of which the nearest counts.
    # The weight of the true class's term. Each other class has 1 minus this.
    target_weight: Annotated[float, Bounds("from 0.01 to 0.99", 0.01, 0.99)] = 0.7
    power: Count = 3  # The exponent t in the score, 2 ((cosine + 1) / 2)^t - 1.

    def __post_init__(self) -> None:
        require_range(self.margin_ramp, "margin_ramp")


@dataclass(frozen=True)
class Metric(ObjectiveOptions):
    """These losses read the whole batch at once, so they rule out mixup and `train.accumulate`."""

    compares_segments: ClassVar[bool] = True
    min_segments_per_speaker: ClassVar[int] = 2


@dataclass(frozen=True)
class SemihardTriplet(Metric, type="semihard_triplet"):
    """A triplet loss that gives each positive pair the nearest negative that lies beyond it."""

    margin: NonNegative = 0.2  # The margin, as a Euclidean distance.
    squared: bool = False  # Whether distances are squared.
    normalize: bool = True  # Whether embeddings are first scaled to length 1.


@dataclass(frozen=True)
class AngularTriplet(Metric, type="angular_triplet"):
    """A triplet loss on cosines."""

    margin: NonNegative = 0.2  # The margin on the positive pair, in the unit of `margin_type`.
    # Whether it is subtracted from the cosine, added to the angle in radians, or multiplies it.
    margin_type: Literal["am", "aam", "a"] = "am"
    # Which triplets count: all that violate the margin, or the worst for each anchor.
    triplets: Literal["all", "hard"] = "all"

    def __post_init__(self) -> None:
        kinds: dict[str, Any] = {"am": CosineGap, "aam": Angle, "a": Multiple}
        parse(kinds[self.margin_type], self.margin, "margin")


@dataclass(frozen=True)
class GeneralizedTriplet(Metric, type="generalized_triplet"):
    """A triplet loss on a segment, the centre of its class and the centre of another."""

    min_segments_per_speaker: ClassVar[int] = 1
    margin: SquaredDistance = 0.4  # The margin, as a squared distance between unit vectors.
    target_margin: SquaredDistance = 0.0  # Segments this near to their centre do not count.
    top_k: Whole = 1  # The number of nearest other centres that count. 0 means all.
    centers: Literal["learned", "average"] = "learned"  # Centres are weights or running averages.
    center_momentum: BelowOne = 0.9  # The fraction of an averaged centre that a step keeps.
    triplet_weight: NonNegative = 1.0  # The weight of the triplet term.
    center_weight: NonNegative = 0.0  # The weight of a segment's distance to its own centre.
    between_weight: NonNegative = 0.0  # The weight of a reward for distance between centres.

    def __post_init__(self) -> None:
        if not self.triplet_weight and not self.center_weight:
            problem = "and objective.center_weight are both 0, so the network would learn nothing."
            raise ParamError("triplet_weight", problem)


@dataclass(frozen=True)
class Ge2e(Metric, type="ge2e"):
    """Each segment is classified among the centroids of the batch's speakers."""

    initial_scale: Positive = 10.0  # The initial value of the learned factor on the cosines.


@dataclass(frozen=True)
class AngularPrototypical(Metric, type="angular_prototypical"):
    """Each speaker's first segment is classified among the means of the remaining segments."""

    initial_scale: Positive = 10.0  # The initial value of the learned factor on the cosines.


@dataclass(frozen=True)
class Sigmoid(ObjectiveOptions, type="sigmoid"):
    """Binary cross-entropy for each label, which the task `tag` uses."""

    positive_weight: Positive = 1.0  # The cost of a missed label, relative to a false one.


@dataclass(frozen=True)
class Reconstruction(ObjectiveOptions, type="reconstruction"):
    """The decoder and the loss of the task `anomaly`."""

    widths: tuple[Count, ...] = (128, 128, 128, 128)  # The width of each block of the decoder.
    conditioned: bool = True  # Whether the decoder gets the machine's id, or is a plain one.
    match_probability: Share = 0.75  # The fraction of windows that get their true id.
    non_match_target: float = 5.0  # The constant that a window with a wrong id must decode to.
    classifier_weight: NonNegative = 0.0  # The weight of a loss that predicts the id from the code.

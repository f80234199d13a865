"""Section `objective`: the training loss."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from tfspk.config.registry import PartOptions
from tfspk.config.schema import (
    BelowOne,
    Bounds,
    Count,
    NonNegative,
    Positive,
    Share,
    Whole,
    parse,
    require,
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
    """A loss over class vectors, with two optional terms that a weight of 0 turns off."""

    ring_weight: NonNegative = 0.0  # Of (|x| - R)^2.
    ring_radius: Positive = 20.0  # R at the start; it is learned.
    mhe_weight: NonNegative = 0.0  # Of the mean of 1 / squared distance between class vectors.


@dataclass(frozen=True)
class Softmax(Classifier, type="softmax"):
    """Plain classification."""


@dataclass(frozen=True)
class MarginSoftmax(Classifier):
    """Softmax over cosines. The target's is blended with its plain cosine, whose weight is
    max(lambda_min, lambda_base (1 + lambda_gamma step)^-lambda_power) to 1.
    """

    scale: Positive | None = 32.0  # Null is the embedding's own norm.
    sub_centers: Count = 1  # Vectors a class; the nearest counts.
    lambda_base: NonNegative = 0.0
    lambda_gamma: NonNegative = 1e-4
    lambda_power: NonNegative = 5.0
    lambda_min: NonNegative = 0.0


@dataclass(frozen=True)
class ASoftmax(MarginSoftmax, type="a_softmax"):
    """The margin multiplies the angle."""

    margin: Multiple = 4
    scale: Positive | None = None
    lambda_base: NonNegative = 1000.0
    lambda_gamma: NonNegative = 1e-5
    lambda_min: NonNegative = 10.0


@dataclass(frozen=True)
class AmSoftmax(MarginSoftmax, type="am_softmax"):
    """The margin is taken from the cosine."""

    margin: CosineGap = 0.2
    margin_ramp: Ramp | None = None  # Shares of the run between which it rises from 0.
    top_k: Whole = 0  # This many nearest rivals get `top_k_margin` in their favour.
    top_k_margin: Angle = 0.06

    def __post_init__(self) -> None:
        _check_ramp(self.margin_ramp)


@dataclass(frozen=True)
class AamSoftmax(AmSoftmax, type="aam_softmax"):
    """The margin is added to the angle."""

    margin: Angle = 0.2


@dataclass(frozen=True)
class SphereFace2(Classifier, type="sphereface2"):
    """One binary loss for each class."""

    margin: Angle = 0.2
    margin_type: Literal["am", "aam"] = "am"
    margin_ramp: Ramp | None = None
    scale: Positive = 32.0
    sub_centers: Count = 1
    target_weight: Annotated[float, Bounds("from 0.01 to 0.99", 0.01, 0.99)] = 0.7
    power: Count = 3

    def __post_init__(self) -> None:
        _check_ramp(self.margin_ramp)


@dataclass(frozen=True)
class Metric(ObjectiveOptions):
    """It sees the global batch, so it rules out mixup and train.accumulate."""

    compares_segments: ClassVar[bool] = True
    min_segments_per_speaker: ClassVar[int] = 2


@dataclass(frozen=True)
class SemihardTriplet(Metric, type="semihard_triplet"):
    """Each pair with its nearest negative beyond it, by Euclidean distance."""

    margin: NonNegative = 0.2
    squared: bool = False
    normalize: bool = True


@dataclass(frozen=True)
class AngularTriplet(Metric, type="angular_triplet"):
    """Triplets by cosine."""

    margin: NonNegative = 0.2
    margin_type: Literal["am", "aam", "a"] = "am"
    triplets: Literal["all", "hard"] = "all"  # All that violate the margin, or each anchor's worst.

    def __post_init__(self) -> None:
        kinds: dict[str, Any] = {"am": CosineGap, "aam": Angle, "a": Multiple}
        parse(kinds[self.margin_type], self.margin, "margin")


@dataclass(frozen=True)
class GeneralizedTriplet(Metric, type="generalized_triplet"):
    """Triplets of a segment and two class centres, by squared distance."""

    min_segments_per_speaker: ClassVar[int] = 1
    margin: SquaredDistance = 0.4
    target_margin: SquaredDistance = 0.0  # Only segments further than this from their centre count.
    top_k: Whole = 1  # Nearest rivals that count; 0 is all.
    centers: Literal["learned", "average"] = "learned"
    center_momentum: BelowOne = 0.9
    triplet_weight: NonNegative = 1.0
    center_weight: NonNegative = 0.0  # Of the distance to the own centre.
    between_weight: NonNegative = 0.0  # Of minus the distance between centres.

    def __post_init__(self) -> None:
        require(
            self.triplet_weight or self.center_weight,
            "triplet_weight",
            "and objective.center_weight are both 0, so the network would learn nothing.",
        )


@dataclass(frozen=True)
class Ge2e(Metric, type="ge2e"):
    """Classifies each segment among the centroids of the batch's speakers."""

    initial_scale: Positive = 10.0


@dataclass(frozen=True)
class AngularPrototypical(Metric, type="angular_prototypical"):
    """Classifies each speaker's first segment among the means of the others."""

    initial_scale: Positive = 10.0


@dataclass(frozen=True)
class Sigmoid(ObjectiveOptions, type="sigmoid"):
    """The tag task's loss. `positive_weight` makes a missed label cost more than a false one."""

    positive_weight: Positive = 1.0


@dataclass(frozen=True)
class Reconstruction(ObjectiveOptions, type="reconstruction"):
    """The anomaly task's decoder and loss. Not `conditioned`, it is a plain auto-encoder."""

    widths: tuple[Count, ...] = (128, 128, 128, 128)
    conditioned: bool = True
    match_probability: Share = 0.75  # The share of windows that get their true id.
    non_match_target: float = 5.0  # The constant that the others must give.
    classifier_weight: NonNegative = 0.0  # Of a loss that names the id from the code.


def _check_ramp(ramp: Ramp | None) -> None:
    if ramp is not None:
        require(ramp[0] <= ramp[1], "margin_ramp", f"is {list(ramp)}, but the start comes first.")

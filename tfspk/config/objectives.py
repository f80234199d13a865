"""Section `objective`: the training loss. docs/objectives.md gives the formulas."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from tfspk.config.schema import Bounds, Count, NonNegative, Part, Positive, Share, Whole, require

Angle = Annotated[float, Bounds("from 0 to 1.5 radians", 0, 1.5)]
CosineGap = Annotated[float, Bounds("from 0 to 2", 0, 2)]
Ramp = tuple[Share, Share]


@dataclass(frozen=True)
class ObjectiveOptions(Part):
    # A metric loss compares the segments of a batch with each other, not with class vectors.
    compares_segments: ClassVar[bool] = False


@dataclass(frozen=True)
class Classifier(ObjectiveOptions):
    """A loss over class vectors, with two optional terms that a weight of 0 turns off."""

    ring_weight: NonNegative = 0.0
    ring_radius: Positive = 20.0
    mhe_weight: NonNegative = 0.0


@dataclass(frozen=True)
class Softmax(Classifier):
    type: ClassVar[str] = "softmax"


@dataclass(frozen=True)
class MarginSoftmax(Classifier):
    """Softmax over cosines. A null `scale` is the embedding's own norm.

    The `lambda_*` keys blend the plain cosine into the target's score, less with every step.
    """

    scale: Positive | None = 32.0
    sub_centers: Count = 1
    lambda_base: NonNegative = 0.0
    lambda_gamma: NonNegative = 1e-4
    lambda_power: NonNegative = 5.0
    lambda_min: NonNegative = 0.0


@dataclass(frozen=True)
class ASoftmax(MarginSoftmax):
    type: ClassVar[str] = "a_softmax"
    margin: Literal[1, 2, 4] = 4
    scale: Positive | None = None
    lambda_base: NonNegative = 1000.0
    lambda_gamma: NonNegative = 1e-5
    lambda_min: NonNegative = 10.0


@dataclass(frozen=True)
class AmSoftmax(MarginSoftmax):
    type: ClassVar[str] = "am_softmax"
    margin: CosineGap = 0.2
    margin_ramp: Ramp | None = None
    top_k: Whole = 0
    top_k_margin: Angle = 0.06

    def __post_init__(self) -> None:
        _check_ramp(self.margin_ramp)


@dataclass(frozen=True)
class AamSoftmax(AmSoftmax):
    type: ClassVar[str] = "aam_softmax"
    margin: Angle = 0.2


def _check_ramp(ramp: Ramp | None) -> None:
    if ramp is not None:
        require(ramp[0] <= ramp[1], "margin_ramp", f"is {list(ramp)}, but the start comes first.")


Objective = Softmax | ASoftmax | AmSoftmax | AamSoftmax

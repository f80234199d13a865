"""Section `objective`: the training loss."""

from dataclasses import dataclass
from typing import ClassVar

from tfspk.config.schema import Part


@dataclass(frozen=True)
class ObjectiveOptions(Part):
    # A metric loss compares the segments of a batch with each other, not with class vectors.
    compares_segments: ClassVar[bool] = False


@dataclass(frozen=True)
class Softmax(ObjectiveOptions):
    type: ClassVar[str] = "softmax"


Objective = Softmax

"""Section `schedule`: how the learning rate moves, and what ends a run early."""

from dataclasses import dataclass
from typing import ClassVar

from tfspk.config.schema import BelowOne, Count, Factor, NonNegative, Part, Positive, Whole


@dataclass(frozen=True)
class ScheduleOptions(Part):
    warmup: BelowOne = 0.0
    min_learning_rate: NonNegative = 0.0


@dataclass(frozen=True)
class AcceptReject(ScheduleOptions):
    """spknet's rule. The thresholds are relative improvements of the validation loss."""

    type: ClassVar[str] = "accept_reject"
    factor: Factor = 0.5
    halve_below: float = 0.003
    stop_below: float = 0.001
    min_epochs: Whole = 30


@dataclass(frozen=True)
class Patience(ScheduleOptions):
    """tf-kaldi-speaker's rule. Counts are epochs without a new lowest validation loss."""

    type: ClassVar[str] = "patience"
    min_learning_rate: NonNegative = 1e-6
    factor: Factor = 0.5
    patience: Count = 4
    repeat_every: Count = 2
    early_stop: Count = 10
    hold_epochs: Whole = 0


@dataclass(frozen=True)
class Constant(ScheduleOptions):
    type: ClassVar[str] = "constant"


@dataclass(frozen=True)
class Cosine(ScheduleOptions):
    type: ClassVar[str] = "cosine"


@dataclass(frozen=True)
class Linear(ScheduleOptions):
    type: ClassVar[str] = "linear"


@dataclass(frozen=True)
class Exponential(ScheduleOptions):
    type: ClassVar[str] = "exponential"
    min_learning_rate: Positive = 5e-5


@dataclass(frozen=True)
class Step(ScheduleOptions):
    type: ClassVar[str] = "step"
    factor: Factor = 0.1
    every_epochs: Count = 40


@dataclass(frozen=True, kw_only=True)
class RateFile(ScheduleOptions):
    type: ClassVar[str] = "file"
    path: str


Schedule = AcceptReject | Patience | Constant | Cosine | Linear | Exponential | Step | RateFile

"""Section `schedule`: how the learning rate moves, and what ends a run early."""

from dataclasses import dataclass

from tfspk.config.schema import BelowOne, Count, Factor, NonNegative, Positive, Variant, Whole


@dataclass(frozen=True)
class ScheduleOptions(Variant, section="schedule"):
    warmup: BelowOne = 0.0
    min_learning_rate: NonNegative = 0.0


@dataclass(frozen=True)
class AcceptReject(ScheduleOptions, type="accept_reject"):
    """spknet's rule. The thresholds are relative improvements of the validation loss."""

    factor: Factor = 0.5
    halve_below: float = 0.003
    stop_below: float = 0.001
    min_epochs: Whole = 30


@dataclass(frozen=True)
class Patience(ScheduleOptions, type="patience"):
    """tf-kaldi-speaker's rule. Counts are epochs without a new lowest validation loss."""

    min_learning_rate: NonNegative = 1e-6
    factor: Factor = 0.5
    patience: Count = 4
    repeat_every: Count = 2
    early_stop: Count = 10
    hold_epochs: Whole = 0


@dataclass(frozen=True)
class Constant(ScheduleOptions, type="constant"):
    """Stays at the peak."""


@dataclass(frozen=True)
class Cosine(ScheduleOptions, type="cosine"):
    """Falls to the floor along half a cosine."""


@dataclass(frozen=True)
class Linear(ScheduleOptions, type="linear"):
    """Falls to the floor in a straight line."""


@dataclass(frozen=True)
class Exponential(ScheduleOptions, type="exponential"):
    min_learning_rate: Positive = 5e-5


@dataclass(frozen=True)
class Step(ScheduleOptions, type="step"):
    factor: Factor = 0.1
    every_epochs: Count = 40


@dataclass(frozen=True, kw_only=True)
class RateFile(ScheduleOptions, type="file"):
    path: str

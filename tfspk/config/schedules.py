"""Section `schedule`: how the learning rate moves, and what ends a run early."""

from dataclasses import dataclass

from tfspk.config.schema import BelowOne, Count, Factor, NonNegative, Positive, Variant, Whole


@dataclass(frozen=True)
class ScheduleOptions(Variant, section="schedule"):
    """The learning rate. Progress is the share of the steps or minutes, whichever is more."""

    warmup: BelowOne = 0.0  # The share of the run over which it rises.
    min_learning_rate: NonNegative = 0.0  # The floor.


@dataclass(frozen=True)
class AcceptReject(ScheduleOptions, type="accept_reject"):
    """spknet's rule. An epoch that does not lower the validation loss is undone."""

    factor: Factor = 0.5  # What a cut multiplies the rate by.
    halve_below: float = 0.003  # Cut when the loss gains less than this share.
    stop_below: float = 0.001  # Stop when it gains less than this.
    min_epochs: Whole = 30  # Do not stop sooner.


@dataclass(frozen=True)
class Patience(ScheduleOptions, type="patience"):
    """tf-kaldi-speaker's rule. Counts are epochs without a new lowest validation loss."""

    min_learning_rate: NonNegative = 1e-6
    factor: Factor = 0.5
    patience: Count = 4  # Cut after this many.
    repeat_every: Count = 2  # Then cut at this interval.
    early_stop: Count = 10
    hold_epochs: Whole = 0  # No cut in this many first epochs.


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
    path: str  # One rate a line, for each epoch.

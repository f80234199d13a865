"""Section `schedule`: how the learning rate moves, and what ends a run early."""

from dataclasses import dataclass

from tfspk.config.schema import BelowOne, Count, Factor, NonNegative, Positive, Variant, Whole


@dataclass(frozen=True)
class ScheduleOptions(Variant, section="schedule"):
    """How the learning rate changes. A run's progress is the fraction of its steps or of its
    minutes that it has used, whichever is greater.
    """

    warmup: BelowOne = 0.0  # The fraction of the run over which the rate rises to its peak.
    min_learning_rate: NonNegative = 0.0  # The lowest rate after the warm-up.


@dataclass(frozen=True)
class AcceptReject(ScheduleOptions, type="accept_reject"):
    """spknet's rule, which undoes an epoch that does not lower the validation loss."""

    factor: Factor = 0.5  # The factor that multiplies the rate each time it is lowered.
    halve_below: float = 0.003  # Lower the rate if the loss improves by less than this fraction.
    stop_below: float = 0.001  # Stop if the loss improves by less than this fraction.
    min_epochs: Whole = 30  # The number of first epochs in which the run is not stopped.


@dataclass(frozen=True)
class Patience(ScheduleOptions, type="patience"):
    """tf-kaldi-speaker's rule, which counts the epochs since the lowest validation loss."""

    min_learning_rate: NonNegative = 1e-6  # The run stops when the rate would fall below this.
    factor: Factor = 0.5  # The factor that multiplies the rate each time it is lowered.
    patience: Count = 4  # Lower the rate after this many epochs without improvement.
    repeat_every: Count = 2  # Lower it again each time that this many more epochs pass.
    early_stop: Count = 10  # Stop after this many epochs without improvement.
    hold_epochs: Whole = 0  # The number of first epochs in which the rate is not lowered.


@dataclass(frozen=True)
class Constant(ScheduleOptions, type="constant"):
    """The rate stays at its peak."""


@dataclass(frozen=True)
class Cosine(ScheduleOptions, type="cosine"):
    """The rate falls to `min_learning_rate` along half a cosine."""


@dataclass(frozen=True)
class Linear(ScheduleOptions, type="linear"):
    """The rate falls to `min_learning_rate` in a straight line."""


@dataclass(frozen=True)
class Exponential(ScheduleOptions, type="exponential"):
    """The rate falls exponentially."""

    min_learning_rate: Positive = 5e-5  # The rate at the end of the run.


@dataclass(frozen=True)
class Step(ScheduleOptions, type="step"):
    """The rate falls in steps."""

    factor: Factor = 0.1  # The factor that multiplies the rate each time it is lowered.
    every_epochs: Count = 40  # The number of epochs from one lowering to the next.


@dataclass(frozen=True, kw_only=True)
class RateFile(ScheduleOptions, type="file"):
    """The rates are read from a file."""

    path: str  # A text file with one rate on each line, for each epoch in turn.

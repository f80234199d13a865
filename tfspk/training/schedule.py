"""A run's course as pure functions over a small state: the rate, each epoch's verdict, the end."""

import math
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from tfspk.base.errors import UserError
from tfspk.base.text import numbered_lines
from tfspk.config import Params, schedules
from tfspk.config.training import Train

EpochFigures = dict[str, float | None]

_FIRST_LOSS_SCALE = 2.0**15
_STEPS_BEFORE_DOUBLING = 2000


@dataclass(frozen=True)
class ScheduleState:
    """What the schedule remembers.

    Attributes:
        scale: The product of all halvings so far.
        lowest_loss: The lowest validation loss so far, if there has been one.
        stale_epochs: Epochs since that loss.
        stopped: Why training should end, once it should.
    """

    scale: float = 1.0
    lowest_loss: float | None = None
    stale_epochs: int = 0
    stopped: str | None = None


@dataclass
class EpochTotals:
    """Sums over the steps of the epoch in progress."""

    steps: int = 0
    skipped: int = 0
    loss: float = 0.0
    seconds: float = 0.0
    learning_rate: float = 0.0


@dataclass
class LossScale:
    """float16's loss multiplier: halved on overflow, doubled after a stretch without one."""

    value: float = _FIRST_LOSS_SCALE
    good_steps: int = 0

    def record(self, finite: bool) -> None:
        self.good_steps = (self.good_steps + 1) % _STEPS_BEFORE_DOUBLING if finite else 0
        if not finite:
            self.value = max(1.0, self.value / 2)
        elif self.good_steps == 0:
            self.value *= 2


@dataclass
class TrainerState:
    """Everything besides tensors that a resumed run needs. It is stored in each checkpoint.

    Attributes:
        step: Batches consumed, which a rollback never rewinds.
        seconds: Wall time since the first step, over all resumes.
        yardstick: Names the validation data, on which `best_*` and the lowest loss depend.
        baseline: The validation figures before any training.
        history: The lines of history.jsonl.
    """

    step: int = 0
    seconds: float = 0.0
    validation_seconds: float = 0.0
    skipped_in_a_row: int = 0
    epoch: EpochTotals = field(default_factory=EpochTotals)
    schedule: ScheduleState = field(default_factory=ScheduleState)
    loss_scale: LossScale = field(default_factory=LossScale)
    yardstick: str = ""
    best_step: int = 0
    best_figures: EpochFigures = field(default_factory=dict)
    accepted_step: int = 0
    baseline: EpochFigures = field(default_factory=dict)
    history: list[dict[str, Any]] = field(default_factory=list)

    @property
    def epochs(self) -> int:
        return len(self.history)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "TrainerState":
        parts = {"epoch": EpochTotals, "schedule": ScheduleState, "loss_scale": LossScale}
        return cls(**content | {name: kind(**content[name]) for name, kind in parts.items()})


@dataclass(frozen=True)
class Budget:
    """How much of a run is done, in steps and in minutes."""

    max_epochs: int
    steps_per_epoch: int
    max_seconds: float
    validation_share: float = 1.0

    @classmethod
    def of(cls, train: Train, utterances: int) -> "Budget":
        steps = train.steps_per_epoch or math.ceil(utterances / train.batch_size)
        share = train.max_minutes and train.validation_share
        return cls(train.max_epochs, steps, 60 * (train.max_minutes or math.inf), share or 1.0)

    @property
    def steps(self) -> int:
        return self.max_epochs * self.steps_per_epoch

    def share(self, state: TrainerState) -> float:
        """From 0 to 1: the steps or the minutes used, whichever are nearer their end."""
        steps = state.epochs * self.steps_per_epoch + min(state.epoch.steps, self.steps_per_epoch)
        return min(1.0, max(steps / self.steps, self._share_of_time(state)))

    def epoch_is_over(self, state: TrainerState) -> bool:
        spent = state.epoch.seconds + state.validation_seconds
        is_worth_it = state.validation_seconds <= self.validation_share * spent
        is_last = state.epochs + 1 >= self.max_epochs
        is_full = state.epoch.steps >= self.steps_per_epoch
        return (is_full and (is_worth_it or is_last)) or self.out_of_time(state)

    def out_of_time(self, state: TrainerState) -> bool:
        return self._share_of_time(state) >= 1

    def ending(self, state: TrainerState) -> tuple[str, str] | None:
        """Once the run is over: why, and the key to raise for more."""
        if state.epochs >= self.max_epochs:
            return "that is train.max_epochs", "train.max_epochs"
        if self.out_of_time(state) and not state.epoch.steps:
            return "train.max_minutes is up", "train.max_minutes"
        if state.schedule.stopped:
            return state.schedule.stopped, "train.max_epochs"
        return None

    def _share_of_time(self, state: TrainerState) -> float:
        """Time is kept back for the last validation, so that it too ends within the limit."""
        kept_back = min(state.validation_seconds, self.max_seconds / 10)
        return state.seconds / (self.max_seconds - kept_back)


class Schedule:
    def __init__(self, params: Params) -> None:
        self._options, self._train = params.schedule, params.train
        self._peak = params.optimizer.learning_rate
        if isinstance(self._options, schedules.RateFile):
            self._listed = read_rates(Path(self._options.path), self._train.max_epochs)

    def rate(self, state: ScheduleState, epoch: int, share: float, step_share: float) -> float:
        """The rate for the next step.

        Args:
            epoch: Finished epochs.
            share: How much of the run's budget, in steps or in minutes, is used.
            step_share: One step's share of it, so that warm-up does not start from exactly 0.
        """
        options = self._options
        rate = self._peak * state.scale
        decayed = max(0.0, share - options.warmup) / (1 - options.warmup)
        floor = options.min_learning_rate
        match options:
            case schedules.Cosine():
                rate = floor + (rate - floor) * (1 + math.cos(math.pi * decayed)) / 2
            case schedules.Linear():
                rate = floor + (rate - floor) * (1 - decayed)
            case schedules.Exponential():
                rate *= (floor / rate) ** decayed
            case schedules.Step():
                rate *= options.factor ** self._periods(share, options.every_epochs)
            case schedules.RateFile():
                rate = self._listed[epoch]
        warmed = min(1.0, (share + step_share) / options.warmup) if options.warmup else 1.0
        return max(rate, floor) * warmed

    def norm_momentum(self, share: float) -> float:
        final, rise = self._train.norm_momentum, self._train.norm_momentum_rise
        if rise is None:
            return final
        gap = (1 - rise.start) * rise.factor ** self._periods(share, rise.every_epochs)
        return min(final, 1 - gap)

    def review(self, state: ScheduleState, epoch: int, loss: float) -> tuple[ScheduleState, bool]:
        """The state after `epoch`, counted from 1, and whether that epoch's weights are kept."""
        lowest = math.inf if state.lowest_loss is None else state.lowest_loss
        improved = loss < lowest
        if improved:
            state = replace(state, lowest_loss=loss, stale_epochs=0)
        else:
            state = replace(state, stale_epochs=state.stale_epochs + 1)
        if isinstance(self._options, schedules.AcceptReject):
            gain = _relative_gain(lowest, loss)
            return _accept_or_reject(self._options, state, epoch, gain), improved
        if isinstance(self._options, schedules.Patience):
            state = _wait_then_halve(self._options, state, epoch, self._peak)
        return state, True

    def _periods(self, share: float, epochs: int) -> int:
        """Whole periods passed. Epochs come from `share`, so they shrink to fit a time limit."""
        return int(share * self._train.max_epochs / epochs + 1e-9)


def _relative_gain(lowest: float, loss: float) -> float:
    if not math.isfinite(loss):
        return -math.inf
    return 1.0 if math.isinf(lowest) else (lowest - loss) / max(abs(lowest), 1e-12)


def _accept_or_reject(
    options: schedules.AcceptReject, state: ScheduleState, epoch: int, gain: float
) -> ScheduleState:
    if gain < options.halve_below:
        state = replace(state, scale=state.scale * options.factor)
    if gain < options.stop_below and epoch > options.min_epochs:
        reason = f"the validation loss improved by less than {options.stop_below:.2%}"
        state = replace(state, stopped=reason)
    return state


def _wait_then_halve(
    options: schedules.Patience, state: ScheduleState, epoch: int, peak: float
) -> ScheduleState:
    overdue = state.stale_epochs - options.patience
    if overdue >= 0 and overdue % options.repeat_every == 0 and epoch > options.hold_epochs:
        state = replace(state, scale=state.scale * options.factor)
    if state.stale_epochs >= options.early_stop:
        reason = f"the validation loss has not improved for {state.stale_epochs} epochs"
        return replace(state, stopped=reason)
    if peak * state.scale < options.min_learning_rate - 1e-12:
        return replace(state, stopped="the rate fell below schedule.min_learning_rate")
    return state


def read_rates(path: Path, epochs: int) -> list[float]:
    """One rate a line, for each epoch in turn."""
    rates = []
    for number, line in numbered_lines(path):
        try:
            rates.append(float(line))
        except ValueError:
            rates.append(math.nan)
        if not 0 < rates[-1] < math.inf:
            raise UserError(
                f"{path}, line {number}: '{line[:40]}' is not a learning rate. "
                "Write one number above 0 a line, as in 0.001 or 1e-3."
            )
    if len(rates) < epochs:
        raise UserError(
            f"{path} holds {len(rates)} rates, and train.max_epochs is {epochs}. "
            "Give a rate for each epoch."
        )
    return rates

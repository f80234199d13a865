"""How much of a run is done, in steps and in minutes. No TensorFlow."""

import math
from dataclasses import dataclass

from tfspk.config.training import Train
from tfspk.training.state import TrainerState


@dataclass(frozen=True)
class Budget:
    max_epochs: int
    steps_per_epoch: int
    max_seconds: float

    @classmethod
    def of(cls, train: Train, utterances: int) -> "Budget":
        steps = train.steps_per_epoch or math.ceil(utterances / train.batch_size)
        return cls(train.max_epochs, steps, 60 * (train.max_minutes or math.inf))

    @property
    def steps(self) -> int:
        return self.max_epochs * self.steps_per_epoch

    def share(self, state: TrainerState) -> float:
        """From 0 to 1: the steps or the minutes used, whichever are nearer their end."""
        steps = state.epochs * self.steps_per_epoch + state.epoch.steps
        return min(1.0, max(steps / self.steps, self._share_of_time(state)))

    def epoch_is_over(self, state: TrainerState) -> bool:
        return state.epoch.steps >= self.steps_per_epoch or self.out_of_time(state)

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

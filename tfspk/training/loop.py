"""The outer loop: steps, validation, the schedule's verdict, checkpoints. It knows no network."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tfspk.base.errors import UserError
from tfspk.config import Params
from tfspk.exporting.weights import Shelf
from tfspk.training.budget import Budget
from tfspk.training.checkpoints import Checkpoints
from tfspk.training.distributed.roles import Team
from tfspk.training.profiling import Profiler
from tfspk.training.run import RunFolder
from tfspk.training.schedule import Schedule
from tfspk.training.signals import Interrupted, StopRequest
from tfspk.training.state import EpochTotals, Figures, TrainerState
from tfspk.training.step import Settings, StepResult, TrainStep
from tfspk.training.validation import Validated
from tfspk.training.watching import Watcher

log = logging.getLogger(__name__)

MOST_SKIPPED_IN_A_ROW = 25  # Enough for float16's loss scale to fall all the way to 1.


@dataclass
class Loop:
    params: Params
    budget: Budget
    schedule: Schedule
    step: TrainStep
    team: Team
    validate: Callable[[], Validated]
    checkpoints: Checkpoints
    folder: RunFolder
    watcher: Watcher
    profiler: Profiler
    state: TrainerState
    _ticked: float = field(default_factory=time.monotonic)
    _saved: float = field(default_factory=time.monotonic)

    def run(self, stop: StopRequest) -> None:
        self.team.share(self.step.variables)
        while not self.budget.ending(self.state):
            if stop.number is not None:
                self._save_progress()
                log.info("Saved at step %d. The same command resumes.", self.state.step)
                raise Interrupted(stop.number)
            if self.budget.epoch_is_over(self.state):
                self._finish_epoch()
            elif self.step.feed.is_ready():
                self._take_step(stop)

    def _take_step(self, stop: StopRequest) -> None:
        state, train = self.state, self.params.train
        share = self.budget.share(state)
        rate = self.schedule.rate(state.schedule, state.epochs, share, 1 / self.budget.steps)
        scale = state.loss_scale.value if train.precision == "float16" else 1.0
        momentum = self.schedule.norm_momentum(share)
        settings = Settings(state.step, share, rate, momentum, scale)
        self.team.announce(settings, stop)
        with self.profiler.step(state.step):
            result = self.step(settings)
        seconds = self._tick()
        state.step += 1
        state.epoch.steps += 1
        state.epoch.seconds += seconds
        state.epoch.learning_rate = rate
        self._count(result)
        self.watcher.step(state, result, seconds, self.budget.share(state))
        by_steps = train.checkpoint_steps and state.step % train.checkpoint_steps == 0
        by_time = time.monotonic() - self._saved >= 60 * (train.checkpoint_minutes or math.inf)
        if (by_steps or by_time) and not self.budget.epoch_is_over(state):
            self._save_progress()

    def _count(self, result: StepResult) -> None:
        state = self.state
        if self.params.train.precision == "float16":
            state.loss_scale.record(result.applied)
        state.skipped_in_a_row = 0 if result.applied else state.skipped_in_a_row + 1
        state.epoch.skipped += not result.applied
        state.epoch.loss += result.figures["loss"] if result.applied else 0.0
        if state.skipped_in_a_row >= MOST_SKIPPED_IN_A_ROW:
            raise UserError(
                f"The loss or its gradient was not finite for {state.skipped_in_a_row} steps in a "
                f"row, up to step {state.step}. None of them reached the weights or a checkpoint. "
                "Lower optimizer.learning_rate, set optimizer.clip_norm or schedule.warmup, "
                "or check the data with tfspk-prepare."
            )

    def _finish_epoch(self) -> None:
        state, totals = self.state, self.state.epoch
        self.watcher.end_of_steps(state)
        validated = self.validate()
        figures = validated.figures
        state.validation_seconds = self._tick()
        applied = totals.steps - totals.skipped
        train_loss = totals.loss / applied if applied else None
        # With nothing to validate on, the training loss is the only guide that there is.
        loss = figures["valid_loss"] if validated.has_loss else train_loss
        state.schedule, accepted = self.schedule.review(
            state.schedule, state.epochs + 1, math.inf if loss is None else loss
        )
        accepted = accepted or not validated.has_loss  # It is too noisy to undo an epoch by.
        line: dict[str, Any] = {
            "epoch": state.epochs + 1,
            "step": state.step,
            "learning_rate": totals.learning_rate,
            "train_loss": train_loss,
            **figures,
            "accepted": accepted,
            "segments_per_second": totals.steps * self.params.train.batch_size / totals.seconds,
            "skipped_steps": totals.skipped,
        }
        state.history.append(line)
        state.epoch = EpochTotals()
        # Every checkpoint of this step holds the same state, so a kill between them does no harm.
        if accepted:
            state.accepted_step = state.step
            if self._is_best(figures):
                state.best_step, state.best_figures = state.step, figures
                self._save("best")
            self._save("accepted")
        else:
            self.checkpoints.restore(state.accepted_step)
            self.team.share(self.step.variables)
        self._save("recent")
        self.folder.write_history(state.history)
        self.watcher.epoch(line, validated)
        self.folder.publish()

    def _is_best(self, figures: Figures) -> bool:
        name = self.params.train.select_by
        new, best = figures.get(name), self.state.best_figures.get(name)
        if best is None or new is None:
            return best is None
        return new >= best if name == "valid_accuracy" else new <= best

    def _save_progress(self) -> None:
        self.watcher.flush()  # Before the checkpoint, so that a kill leaves no gap in the curves.
        self._save("recent")
        self.folder.publish()

    def _save(self, shelf: Shelf) -> None:
        self.checkpoints.save(shelf, self.state.step, self.state.to_json())
        self._saved = time.monotonic()

    def _tick(self) -> float:
        """Seconds since the last tick, which are added to the run's clock."""
        earlier, self._ticked = self._ticked, time.monotonic()
        self.state.seconds += self._ticked - earlier
        return self._ticked - earlier

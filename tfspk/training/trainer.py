"""The outer loop: steps, validation, the schedule's verdict, checkpoints. It knows no network."""

import logging
import math
import time
from contextlib import closing
from dataclasses import astuple, replace
from typing import Any

import tensorflow as tf

from tfspk.artifacts.card import Provenance
from tfspk.base.errors import UserError
from tfspk.base.files import make_private_folder
from tfspk.base.terminal import ProgressBar
from tfspk.config import Params
from tfspk.restoring.weights import CheckpointKind
from tfspk.training.calibrated import CalibratedWeights
from tfspk.training.checkpoints import SHELVES, Checkpoints
from tfspk.training.class_means import start_from_class_means
from tfspk.training.data import TrainingData
from tfspk.training.distributed.strategy import make_strategy
from tfspk.training.distributed.team import (
    Interrupted,
    StopRequest,
    Team,
    follow,
    stop_requests,
    team_of,
)
from tfspk.training.job import Job, TrainedRun
from tfspk.training.origin import record_origin
from tfspk.training.progress import (
    Monitor,
    Profiler,
    Summaries,
    conclude,
    in_words,
    introduce,
    naming_write_errors,
)
from tfspk.training.run_folder import RunFolder, check_resumable
from tfspk.training.schedule import Budget, EpochFigures, EpochTotals, Schedule, TrainerState
from tfspk.training.step import StepResult, StepSettings, assemble
from tfspk.training.teacher import with_teacher_embeddings
from tfspk.training.validation import Validation

log = logging.getLogger(__name__)

MOST_SKIPPED_IN_A_ROW = 25  # Enough for float16's loss scale to fall all the way to 1.
_IF_NOT_FINITE = (
    "Lower optimizer.learning_rate, set optimizer.clip_norm or schedule.warmup, "
    "soften the augmentation, or check the data with tfspk-prepare."
)


def train(job: Job, data: TrainingData, profile: bool = False) -> TrainedRun:
    strategy, cluster = make_strategy(job.devices), job.devices.cluster
    data = with_teacher_embeddings(data)  # Only now, since a teacher may run in TensorFlow.
    if not cluster.is_chief:
        return TrainedRun(**follow(cluster, data, lambda own: assemble(own, None, strategy)))
    team = team_of(cluster)
    with team.led() as result:
        state = Trainer(job, data, strategy, team, profile).run()
        best = {"step": state.best_step, **state.best_figures}
        result.update(location=job.folder.location, history=state.history, best=best)
    return TrainedRun(**result)


class Trainer:
    """Making one refuses all that can be refused. Only `run` touches the run folder."""

    state: TrainerState
    monitor: Monitor

    def __init__(
        self,
        job: Job,
        data: TrainingData,
        strategy: tf.distribute.Strategy,
        team: Team,
        profile: bool,
    ) -> None:
        if job.earlier is not None:
            check_resumable(job.earlier, data.card, job.folder.location)
        self.job, self.folder, self.data, self.team = job, job.folder, data, team
        self.params = params = data.card.params
        team.introduce(data)
        self.step = assemble(data, job.initial, strategy)
        self.validation = Validation(data, self.step.task)
        self.schedule, self.budget = Schedule(params), Budget.of(params.train, len(data.train))
        weights, keep = self.step.task.weights, params.train.keep_checkpoints
        self.checkpoints = Checkpoints(job.folder.checkpoints, weights, self.step.optimizer, keep)
        self.calibrated = CalibratedWeights(job.folder, params)
        self.profiler = Profiler(job.folder.tensorboard / "train" if profile else None, params)

    def run(self) -> TrainerState:
        folder, earlier = self.folder, self.job.earlier
        if self.job.restart and folder.exists():
            log.info("Moved the earlier run to %s.", folder.move_aside())
        with folder.locked(), naming_write_errors(folder.tensorboard):
            folder.require_checkpoints_as_seen(earlier is not None)
            if earlier is not None and (ending := self._restore(earlier.params)):
                log.info("%s is already finished: %s. Raise %s to go on.", folder.location, *ending)
                self._open_records().close()
                folder.publish()
                self._require_learning()
                return self.state
            introduce(self.data, self.step, self.validation, self.budget, folder.location)
            folder.write_card(replace(self.data.card, provenance=self._provenance()), earlier)
            make_private_folder(folder.checkpoints)  # The class vectors are speakers' voiceprints.
            if earlier is None:
                record_origin(folder, self.job.initial)
            folder.publish()
            if earlier is None:
                self._begin()
            else:
                self._resume()
            with closing(self._open_records()) as summaries, ProgressBar("starting", 1) as bar:
                summaries.model(self.step, self.validation, self.state.step)
                folder.publish()
                self.monitor = Monitor(self.params, summaries, bar)
                self.step.start_at(self.state.step)
                with stop_requests() as stop, closing(self.profiler):
                    self._loop(stop)
        self._require_learning()
        conclude(self.state, self.budget, self.validation, self.params)
        self.calibrated.tell(self.state.best_step)
        return self.state

    def _provenance(self) -> Provenance | None:
        """The terms of the starting weights and of the teacher both bind the new model."""
        cards = [each.card for each in (self.job.initial, self.data.teacher) if each is not None]
        found = [astuple(card.provenance) for card in cards if card and card.provenance]
        fields = ["; ".join(dict.fromkeys(texts)) for texts in zip(*found, strict=True)]
        return Provenance(*fields) if fields else None

    def _loop(self, stop: StopRequest) -> None:
        self._ticked = self._saved = time.monotonic()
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
        settings = StepSettings(state.step, share, rate, momentum, scale)
        self.team.announce(settings, stop)
        with self.profiler.step(state.step):
            result = self.step(settings)
        seconds = self._tick()
        state.step += 1
        state.epoch.steps += 1
        state.epoch.seconds += seconds
        state.epoch.learning_rate = rate
        self._count(result)
        self.monitor.step(state, result, seconds, self.budget.share(state))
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
                f"{_IF_NOT_FINITE}"
            )

    def _finish_epoch(self) -> None:
        state, totals = self.state, self.state.epoch
        self.monitor.end_of_steps(state)
        validated = self.validation()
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
        self.monitor.epoch(line, validated)
        self.folder.publish()

    def _is_best(self, figures: EpochFigures) -> bool:
        name = self.validation.select_by
        new, best = figures.get(name), self.state.best_figures.get(name)
        if best is None or new is None:
            return best is None
        if new == best and self.params.train.select_by == "auto":
            return False  # A few speakers often have no error at all, before and after.
        return new >= best if name == "valid_accuracy" else new <= best

    def _save_progress(self) -> None:
        self.monitor.flush()  # Before the checkpoint, so that a kill leaves no gap in the curves.
        self._save("recent")
        self.folder.publish()

    def _save(self, shelf: CheckpointKind) -> None:
        self.calibrated.keep()  # Each time, since a live run can be calibrated.
        self.checkpoints.save(shelf, self.state)
        self._saved = time.monotonic()

    def _tick(self) -> float:
        """Seconds since the last tick, which are added to the run's clock."""
        earlier, self._ticked = self._ticked, time.monotonic()
        self.state.seconds += self._ticked - earlier
        return self._ticked - earlier

    def _require_learning(self) -> None:
        """A run too short to reach `MOST_SKIPPED_IN_A_ROW` may still have skipped every step."""
        if self.state.skipped_in_a_row and not self.step.optimizer.iterations.numpy():
            raise UserError(
                f"Nothing was learned in {self.folder.location}: its steps were skipped, because "
                f"the loss or its gradient was not finite. {_IF_NOT_FINITE} "
                "Then train again with `restart=True`."
            )

    def _begin(self) -> None:
        """The starting weights are the first best and accepted ones, so epoch 1 can be rejected."""
        if self.job.initial is not None and self.params.init.class_means:
            start_from_class_means(self.step, self.data.train, self.validation.run)
        began, figures = time.monotonic(), self.validation().figures
        seconds = time.monotonic() - began if self.params.train.validation_share else 0.0
        log.info("before     %s", in_words(figures) or "no validation data")
        yardstick = self.validation.yardstick
        self.state = TrainerState(yardstick=yardstick, baseline=figures, best_figures=figures)
        self.state.schedule = replace(self.state.schedule, lowest_loss=figures["valid_loss"])
        self.state.validation_seconds = seconds
        if self.job.initial is not None and self.params.init.keep_step:
            self._count_on_from(RunFolder(self.job.initial.path))
        for shelf in SHELVES:
            self._save(shelf)

    def _count_on_from(self, source: RunFolder) -> None:
        """Takes over a run's finished epochs, so that the schedule goes on where it ended there."""
        state, max_epochs = self.state, self.params.train.max_epochs
        state.history = source.read_history() if source.exists() else []
        if not state.history:
            log.info("init.keep_step has no effect: only a run has epochs to count on from.")
            return
        if state.epochs >= max_epochs:
            raise UserError(
                f"init.keep_step counts on from epoch {state.epochs}, and train.max_epochs is "
                f"{max_epochs}. Raise it, or set init.keep_step to false."
            )
        state.step = state.best_step = state.accepted_step = state.history[-1]["step"]
        log.info("Counting on from epoch %d.", state.epochs)

    def _restore(self, earlier: Params) -> tuple[str, str] | None:
        """Gives the budget's `ending`, if the run is over."""
        self.state, params = self.checkpoints.restore_newest(), self.params
        longer = params.train.max_epochs > earlier.train.max_epochs
        if longer or params.schedule != earlier.schedule:
            self.state.schedule = replace(self.state.schedule, stopped=None)
        return self.budget.ending(self.state)

    def _resume(self) -> None:
        state, restore = self.state, self.checkpoints.restore
        log.info(
            "Resuming at step %d, in epoch %d, %.0f%% of the way through the schedule.",
            *(state.step, state.epochs + 1, 100 * self.budget.share(state)),
        )
        if state.yardstick == self.validation.yardstick:
            return
        log.info("The validation has changed, so the best checkpoint is measured again.")
        restore(state.accepted_step)
        state.schedule = replace(
            state.schedule, lowest_loss=self.validation().figures["valid_loss"]
        )
        restore(state.best_step)
        state.yardstick, state.best_figures = self.validation.yardstick, self.validation().figures
        restore(state.step)

    def _open_records(self) -> Summaries:
        """Brings the history and TensorBoard into line with the checkpoint, which is the truth."""
        self.folder.write_history(self.state.history)
        return Summaries(self.folder.tensorboard, self.state)

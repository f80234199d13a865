"""What a run prints: its opening lines, the progress bar, a line for each epoch, and the result."""

import logging
import shlex
from collections.abc import Mapping
from typing import Any

from tfspk.audio.waveform import Audio
from tfspk.base.errors import counted
from tfspk.base.terminal import ProgressBar
from tfspk.config import Params
from tfspk.corpus import Corpus
from tfspk.scoring.speakers import session_warning
from tfspk.training.data import TrainingData
from tfspk.training.distributed.strategy import describe
from tfspk.training.schedule import Budget, TrainerState
from tfspk.training.step import StepResult, TrainStep
from tfspk.training.validation import Validation

log = logging.getLogger(__name__)

_FEW_STEPS = 10
_SMOOTHING = 0.9
_FORMATS = {
    "train_loss": "train loss {:.3f}",
    "valid_loss": "valid loss {:.3f}",
    "valid_accuracy": "accuracy {:.1%}",
    "valid_eer": "EER {:.2%}{interval}",
    "learning_rate": "rate {:.2g}",
    "segments_per_second": "{:.0f} segments/s",
}
_INTERVAL = " ({eer_low:.1%} to {eer_high:.1%}, {eer_speakers} speakers)"


def in_words(figures: Mapping[str, Any]) -> str:
    shown = [name for name in _FORMATS if figures.get(name) is not None]
    interval = _INTERVAL.format_map(figures) if figures.get("eer_speakers") else ""
    return "  ".join(_FORMATS[name].format(figures[name], interval=interval) for name in shown)


def log_start(
    data: TrainingData, step: TrainStep, validation: Validation, budget: Budget, location: str
) -> None:
    params = data.card.params
    log.info("Training on %s.", _size(data.train, params))
    for corpus, purpose in [(validation.loss_clips, "the loss"), (data.trial_clips, "the EER")]:
        if corpus is not None:
            log.info("Validating on %s, for %s.", _size(corpus, params), purpose)
    _warn_of_sessions(validation)
    if not validation.defined["valid_loss"]:
        log.warning("No clips to validate on, so the training loss guides the schedule.")
    weights = f"{step.task.model.count_params():,}"
    log.info("The model has %s weights, and trains on %s.", weights, describe(step.strategy))
    if params.train.steps_per_epoch is None and budget.steps_per_epoch < _FEW_STEPS:
        log.warning(
            "With so few clips an epoch is only %s, too few to judge progress by. "
            "Add `overrides=train.steps_per_epoch=50`.",
            counted(budget.steps_per_epoch, "step"),
        )
    if step.batches.streamed:
        log.info("The data is streamed, so a resumed run sees other batches than an unbroken one.")
    log.info("Watch it with: tensorboard --logdir %s", shlex.quote(location))


class StepDisplay:
    """Shows the smoothed training loss, the learning rate and the speed on the progress bar."""

    def __init__(self, bar: ProgressBar) -> None:
        self._bar = bar
        self._loss: float | None = None

    def show(self, state: TrainerState, result: StepResult, speed: float, share: float) -> None:
        if result.applied:
            loss = result.figures["loss"]
            self._loss = loss if self._loss is None else loss + _SMOOTHING * (self._loss - loss)
        rate = state.epoch.learning_rate
        shown = {"train_loss": self._loss, "learning_rate": rate, "segments_per_second": speed}
        self._bar.update(share, in_words(shown).removeprefix("train "), f"epoch {state.epochs + 1}")


def log_epoch(line: Mapping[str, Any]) -> None:
    """Logs a line of history.jsonl."""
    rejected = "" if line["accepted"] else "  rejected"
    skipped = f"  {line['skipped_steps']} steps skipped" if line["skipped_steps"] else ""
    log.info("epoch %-3d  %s%s%s", line["epoch"], in_words(line), rejected, skipped)


def log_result(state: TrainerState, budget: Budget, validation: Validation, params: Params) -> None:
    reason, _ = budget.ending(state) or ("", "")
    minutes = state.seconds / 60
    log.info("Finished with epoch %d, after %.1f minutes: %s.", state.epochs, minutes, reason)
    fine_tunes = params.init.same_network and bool(in_words(state.baseline))
    if fine_tunes:
        after = state.best_figures if state.best_step else state.history[-1]
        log.info("Before:  %s", in_words(state.baseline))
        log.info("After:   %s", in_words({name: after.get(name) for name in state.baseline}))
    if state.best_step == 0:
        log.warning("No epoch did better than the starting weights, which remain the best.")
        return
    epoch = 1 + sum(line["step"] < state.best_step for line in state.history)
    best = f"Best: epoch {epoch} (step {state.best_step})  {in_words(state.best_figures)}"
    log.info("%s", best.strip())
    _warn_of_sessions(validation)
    if fine_tunes:
        _warn_of_an_uncertain_gain(state)


def _size(corpus: Corpus, params: Params) -> str:
    hop = 1 if isinstance(corpus.content, Audio) else params.frontend.hop_samples
    minutes = corpus.lengths.sum() * hop / params.frontend.sample_rate / 60
    length = f"{minutes / 60:,.1f} h" if minutes >= 60 else f"{minutes:.1f} min"
    labels = f"of {len(corpus.label_names):,} {params.task.label_noun}"
    return f"{len(corpus):,} clips {labels if corpus.labelled else 'without labels'} ({length})"


def _warn_of_sessions(validation: Validation) -> None:
    if validation.defined["valid_eer"] and (text := session_warning(validation.within_sessions)):
        log.warning("%s", text)


def _warn_of_an_uncertain_gain(state: TrainerState) -> None:
    before, highest_after = state.baseline.get("valid_eer"), state.best_figures.get("eer_high")
    if before is None or highest_after is None:
        reason = "Only the training speakers were measured"
    elif before <= highest_after:
        reason = "The EER before lies within the interval of the EER after"
    else:
        return
    remedy = "Compare the two with tfspk-evaluate on more speakers before you use it."
    log.warning("%s, so the model may be no better for other people. %s", reason, remedy)

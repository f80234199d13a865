"""Gives a run the state to go on from: restored, or new and measured before its first epoch."""

import json
import logging
from dataclasses import replace

from tfspk.config import Params, to_dict
from tfspk.experiment.checkpoints import SHELVES, Checkpoints
from tfspk.experiment.run import RunFolder
from tfspk.training.data import TrainingData
from tfspk.training.start import Start
from tfspk.training.state import TrainerState
from tfspk.training.validation import Validation
from tfspk.training.watching import in_words

log = logging.getLogger(__name__)


def resumed_state(checkpoints: Checkpoints, earlier: Params, params: Params) -> TrainerState:
    state = TrainerState.from_json(checkpoints.restore_newest())
    if params.train.max_epochs > earlier.train.max_epochs or params.schedule != earlier.schedule:
        state.schedule = replace(state.schedule, stopped=None)
    return state


def first_state(
    data: TrainingData, validation: Validation, checkpoints: Checkpoints, start: Start | None
) -> TrainerState:
    """The starting weights are the first best and accepted ones, so epoch 1 can be rejected."""
    figures = validation().figures
    log.info("before     %s", in_words(figures) or "no validation data")
    state = TrainerState(yardstick=_yardstick(data), baseline=figures, best_figures=figures)
    state.schedule = replace(state.schedule, lowest_loss=figures["valid_loss"])
    if start is not None and data.card.params.init.keep_step:
        _count_on_from(start, state)
    for shelf in SHELVES:
        checkpoints.save(shelf, state.step, state.to_json())
    return state


def remeasure_if_needed(
    state: TrainerState, data: TrainingData, validation: Validation, checkpoints: Checkpoints
) -> None:
    """Figures from other validation data cannot be compared with the coming ones."""
    if state.yardstick == _yardstick(data):
        return
    log.info("The validation data has changed, so the best checkpoint is measured again.")
    checkpoints.restore(state.accepted_step)
    state.schedule = replace(state.schedule, lowest_loss=validation().figures["valid_loss"])
    checkpoints.restore(state.best_step)
    state.yardstick, state.best_figures = _yardstick(data), validation().figures
    checkpoints.restore(state.step)


def _count_on_from(start: Start, state: TrainerState) -> None:
    """Takes over a run's finished epochs, so that the schedule goes on where that run's ended."""
    source = RunFolder(start.path)
    state.history = source.read_history() if source.exists() else []
    if state.history:
        state.step = state.best_step = state.accepted_step = state.history[-1]["step"]
        log.info("Counting on from epoch %d of %s.", state.epochs, start.path)


def _yardstick(data: TrainingData) -> str:
    return f"{data.validation_digest()} {json.dumps(to_dict(data.card.params.valid))}"

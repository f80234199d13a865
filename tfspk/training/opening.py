"""Gives a run the state to go on from: restored, or new and measured before its first epoch."""

import json
import logging
from dataclasses import replace

from tfspk.base.errors import UserError
from tfspk.config import Params, to_dict
from tfspk.training.checkpoints import SHELVES, Checkpoints
from tfspk.training.data import TrainingData
from tfspk.training.run import RunFolder
from tfspk.training.start import Start
from tfspk.training.state import TrainerState
from tfspk.training.validation import Validation
from tfspk.training.watching import in_words

log = logging.getLogger(__name__)


def resumed_state(checkpoints: Checkpoints, earlier: Params, params: Params) -> TrainerState:
    state = TrainerState.from_json(checkpoints.restore_newest())
    _replace_lost_checkpoints(state, checkpoints)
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
        _count_on_from(start, state, data.card.params.train.max_epochs)
    for shelf in SHELVES:
        checkpoints.save(shelf, state.step, state.to_json())
    return state


def remeasure_if_needed(
    state: TrainerState, data: TrainingData, validation: Validation, checkpoints: Checkpoints
) -> None:
    """Figures from other validation data or settings cannot be compared with the coming ones."""
    if state.yardstick == _yardstick(data):
        return
    log.info("The validation has changed, so the best checkpoint is measured again.")
    checkpoints.restore(state.accepted_step)
    state.schedule = replace(state.schedule, lowest_loss=validation().figures["valid_loss"])
    checkpoints.restore(state.best_step)
    state.yardstick, state.best_figures = _yardstick(data), validation().figures
    checkpoints.restore(state.step)


def _replace_lost_checkpoints(state: TrainerState, checkpoints: Checkpoints) -> None:
    """After a fallback, the state may name ones that the damaged checkpoint had replaced."""
    lost = [
        shelf
        for shelf, step in zip(SHELVES, (state.best_step, state.accepted_step), strict=False)
        if not checkpoints.shelve(shelf, step)
    ]
    if "best" in lost:
        state.best_step, state.best_figures = state.step, {}
    if "accepted" in lost:
        state.accepted_step = state.step
    for shelf in lost:
        log.warning("The %s checkpoint is gone, so step %d takes its place.", shelf, state.step)
        checkpoints.save(shelf, state.step, state.to_json())


def _count_on_from(start: Start, state: TrainerState, max_epochs: int) -> None:
    """Takes over a run's finished epochs, so that the schedule goes on where that run's ended."""
    source = RunFolder(start.path)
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


def _yardstick(data: TrainingData) -> str:
    params = data.card.params
    measured_by = [to_dict(params.valid), getattr(params.objective, "scale", None)]
    return json.dumps([data.validation_digest(), *measured_by, params.embedding.node])

"""Starts or resumes a run, and hands it to the loop."""

import json
import logging
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tfspk.base.terminal import ProgressBar
from tfspk.config import Params, to_dict
from tfspk.corpus import Audio, Corpus
from tfspk.experiment.changes import check_resumable
from tfspk.experiment.checkpoints import Checkpoints
from tfspk.inference.networks import KerasNetwork
from tfspk.models.layers import context
from tfspk.training.assembly import Assembly, assemble
from tfspk.training.budget import Budget
from tfspk.training.data import TrainingData
from tfspk.training.loop import Loop
from tfspk.training.request import Request
from tfspk.training.schedule import Schedule
from tfspk.training.signals import stop_requests
from tfspk.training.state import Figures, TrainerState
from tfspk.training.strategy import describe
from tfspk.training.summaries import Summaries
from tfspk.training.validation import Validation
from tfspk.training.watching import Watcher, in_words

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainedRun:
    """A run that has ended. It can stand for its folder, as in `tfspk.load(run)`.

    Attributes:
        history: The lines of history.jsonl.
        best: The validation figures of the best checkpoint, with its `step`.
    """

    path: Path
    history: list[dict[str, Any]]
    best: Figures

    def __fspath__(self) -> str:
        return str(self.path)


def train(request: Request, data: TrainingData) -> TrainedRun:
    folder, schedule = request.folder, Schedule(data.card.params)
    if request.earlier is not None:
        check_resumable(request.earlier, data.card, folder.path)
    parts = assemble(data, None if request.earlier else request.start, request.replicas)
    params, validation = parts.data.card.params, Validation(parts.data, parts.task)
    budget = Budget.of(params.train, len(data.train))
    if request.restart and folder.exists():
        log.info("Moved the earlier run to %s.", folder.move_aside())
    with folder.locked():
        checkpoints = Checkpoints(
            folder.checkpoints,
            parts.task.weights,
            parts.step.optimizer,
            params.train.keep_checkpoints,
        )
        state = _resume(checkpoints, request, params)
        if state is not None and (ending := budget.ending(state)):
            log.info("%s is already finished: %s. Raise %s to go on.", folder.path, *ending)
            folder.write_history(state.history)
            Summaries(folder.tensorboard, state).close()
        else:
            _introduce(parts, validation)
            parts.data.card.write(folder.path)
            state = _set_yardstick(state, parts.data, validation, checkpoints)
            folder.write_history(state.history)
            summaries = Summaries(folder.tensorboard, state)
            with closing(summaries), ProgressBar("starting", 1) as bar, stop_requests() as stop:
                _show_model(summaries, parts, state.step)
                parts.step.start_at(state.step)

                def validate() -> Figures:
                    found = validation()
                    if found.corpus is not None and found.embeddings is not None:
                        summaries.projector(found.corpus, found.embeddings)
                    return found.figures

                watcher = Watcher(params, summaries, bar)
                Loop(
                    params,
                    budget,
                    schedule,
                    parts.step,
                    validate,
                    checkpoints,
                    folder,
                    watcher,
                    state,
                ).run(stop)
            _conclude(state, budget)
    return TrainedRun(folder.path, state.history, {"step": state.best_step, **state.best_figures})


def _resume(checkpoints: Checkpoints, request: Request, params: Params) -> TrainerState | None:
    stored = checkpoints.restore_newest()
    if stored is None or request.earlier is None:
        return None
    state, earlier = TrainerState.from_json(stored), request.earlier.params
    if params.train.max_epochs > earlier.train.max_epochs or params.schedule != earlier.schedule:
        state.schedule = replace(state.schedule, stopped=None)
    log.info(
        "Resuming %s at step %d, after epoch %d.", request.folder.path, state.step, state.epochs
    )
    return state


def _set_yardstick(
    state: TrainerState | None, data: TrainingData, validation: Validation, checkpoints: Checkpoints
) -> TrainerState:
    """Validates before the first epoch, or again what was measured on other validation data."""
    yardstick = f"{data.validation_digest()} {json.dumps(to_dict(data.card.params.valid))}"
    if state is None:
        figures = validation().figures
        log.info("before     %s", in_words(figures) or "no validation data")
        state = TrainerState(yardstick=yardstick, baseline=figures, best_figures=figures)
        state.schedule = replace(state.schedule, lowest_loss=figures["valid_loss"])
        for shelf in ("best", "accepted", "recent"):
            checkpoints.save(shelf, 0, state.to_json())
    elif state.yardstick != yardstick:
        log.info("The validation data has changed, so the best checkpoint is measured again.")
        checkpoints.restore(state.accepted_step)
        state.schedule = replace(state.schedule, lowest_loss=validation().figures["valid_loss"])
        checkpoints.restore(state.best_step)
        state.yardstick, state.best_figures = yardstick, validation().figures
        checkpoints.restore(state.step)
    return state


def _introduce(parts: Assembly, validation: Validation) -> None:
    data, params = parts.data, parts.data.card.params
    log.info("Training on %s.", _size(data.train, params))
    for corpus, purpose in [(data.known, "loss and accuracy"), (data.compared, "EER")]:
        if corpus is not None:
            log.info("Validating on %s, for %s.", _size(corpus, params), purpose)
    if not validation.defined["valid_loss"]:
        log.warning("No clips to validate on, so the training loss guides the schedule.")
    log.info(
        "The model has %s weights, and trains on %s.",
        f"{parts.task.model.count_params():,}",
        describe(parts.strategy),
    )


def _size(corpus: Corpus, params: Params) -> str:
    hop = 1 if isinstance(corpus.content, Audio) else params.frontend.hop_samples
    minutes = corpus.lengths.sum() * hop / params.frontend.sample_rate / 60
    length = f"{minutes / 60:,.1f} h" if minutes >= 60 else f"{minutes:.1f} min"
    return (
        f"{len(corpus):,} clips of {len(corpus.label_names):,} {params.task.label_noun} ({length})"
    )


def _show_model(summaries: Summaries, parts: Assembly, step: int) -> None:
    card = parts.data.card
    summaries.parameters(card.params, step)
    if step > 0:
        return
    with parts.batches.own_errors():
        batch = next(iter(parts.batches.dataset().take(1)))
    with context.using(keys=batch["keys"]):
        features = parts.task.prepare(batch)["inputs"]
    summaries.examples(batch["inputs"], features, card)
    network = KerasNetwork(lambda *inputs: parts.task.model(*inputs).vectors)
    summaries.graph(network.traced(batch["inputs"]).graph)


def _conclude(state: TrainerState, budget: Budget) -> None:
    reason, _ = budget.ending(state) or ("", "")
    minutes = state.seconds / 60
    log.info("Finished after %d epochs and %.1f minutes: %s.", state.epochs, minutes, reason)
    if state.best_step == 0:
        log.warning("No epoch did better than the starting weights, which remain the best.")
        return
    epoch = next(line["epoch"] for line in state.history if line["step"] == state.best_step)
    log.info("Best: epoch %d (step %d)  %s", epoch, state.best_step, in_words(state.best_figures))

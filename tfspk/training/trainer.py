"""Starts or resumes a run, and hands it to the loop."""

import logging
import shlex
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfspk.base.terminal import ProgressBar
from tfspk.config import Params
from tfspk.corpus import Audio, Corpus
from tfspk.experiment.changes import check_resumable
from tfspk.experiment.checkpoints import Checkpoints
from tfspk.experiment.run import RunFolder
from tfspk.inference.networks import KerasNetwork
from tfspk.models.layers import context
from tfspk.training.assembly import Assembly, assemble, with_ranks_settled
from tfspk.training.budget import Budget
from tfspk.training.data import TrainingData
from tfspk.training.distributed.roles import Team, follow, team_of
from tfspk.training.distributed.strategy import describe, make_strategy
from tfspk.training.loop import Loop
from tfspk.training.opening import first_state, remeasure_if_needed, resumed_state
from tfspk.training.request import Request
from tfspk.training.schedule import Schedule
from tfspk.training.signals import stop_requests
from tfspk.training.state import Figures, TrainerState
from tfspk.training.summaries import Summaries, naming_write_errors
from tfspk.training.validation import Validation
from tfspk.training.watching import Watcher, in_words

log = logging.getLogger(__name__)

_FEW_STEPS = 10


@dataclass(frozen=True)
class TrainedRun:
    """A run that has ended. It can stand for its folder, as in `tfspk.load(run)`.

    Attributes:
        location: The run folder, on a disk or in an object store.
        history: The lines of history.jsonl.
        best: The validation figures of the best checkpoint, with its `step`.
    """

    location: str
    history: list[dict[str, Any]]
    best: Figures

    @property
    def path(self) -> Path:
        return Path(self.location)

    def __fspath__(self) -> str:
        return self.location


def train(request: Request, data: TrainingData) -> TrainedRun:
    strategy, cluster = make_strategy(request.devices), request.devices.cluster
    if not cluster.is_chief:
        return TrainedRun(**follow(cluster, data, lambda own: assemble(own, None, strategy).step))
    team = team_of(cluster)
    with team.led() as result:
        state = _lead(request, data, strategy, team)
        best = {"step": state.best_step, **state.best_figures}
        result.update(location=request.folder.location, history=state.history, best=best)
    return TrainedRun(**result)


def _lead(
    request: Request, data: TrainingData, strategy: tf.distribute.Strategy, team: Team
) -> TrainerState:
    """Everything that can be refused is checked before the run folder is touched."""
    folder, earlier, schedule = request.folder, request.earlier, Schedule(data.card.params)
    if earlier is not None:
        check_resumable(earlier, data.card, folder.location)
    start = None if earlier else request.start
    data = with_ranks_settled(data, start)
    team.introduce(data)
    parts = assemble(data, start, strategy)
    params, step, validation = data.card.params, parts.step, Validation(data, parts.task)
    budget = Budget.of(params.train, len(data.train))
    if request.restart and folder.exists():
        log.info("Moved the earlier run to %s.", folder.move_aside())
    with folder.locked(), naming_write_errors(folder.tensorboard):
        folder.require_checkpoints_as_seen(earlier is not None)
        keep = params.train.keep_checkpoints
        checkpoints = Checkpoints(folder.checkpoints, parts.task.weights, step.optimizer, keep)
        state = earlier and resumed_state(checkpoints, earlier.params, params)
        if state and (ending := budget.ending(state)):
            log.info("%s is already finished: %s. Raise %s to go on.", folder.location, *ending)
            _record(folder, state).close()
            folder.publish()
            return state
        _introduce(parts, validation, folder)
        if params.train.steps_per_epoch is None and budget.steps_per_epoch < _FEW_STEPS:
            log.warning(
                "With so few clips an epoch is only %d step(s), too few to judge progress by. "
                "Add --set train.steps_per_epoch=50.",
                budget.steps_per_epoch,
            )
        data.card.write(folder.path)
        folder.publish()
        if state:
            log.info(
                "Resuming at step %d, in epoch %d, %.0f%% of the way through the schedule.",
                *(state.step, state.epochs + 1, 100 * budget.share(state)),
            )
            remeasure_if_needed(state, data, validation, checkpoints)
        else:
            state = first_state(data, validation, checkpoints, start)
        with closing(_record(folder, state)) as summaries, ProgressBar("starting", 1) as bar:
            _show_model(summaries, parts, state.step)
            folder.publish()
            step.start_at(state.step)
            loop = Loop(
                params=params,
                budget=budget,
                schedule=schedule,
                step=step,
                team=team,
                validate=validation,
                checkpoints=checkpoints,
                folder=folder,
                watcher=Watcher(params, summaries, bar),
                state=state,
            )
            with stop_requests() as stop:
                loop.run(stop)
    _conclude(state, budget)
    return state


def _record(folder: RunFolder, state: TrainerState) -> Summaries:
    """Brings the history and TensorBoard into line with the checkpoint, which is the truth."""
    folder.write_history(state.history)
    return Summaries(folder.tensorboard, state)


def _introduce(parts: Assembly, validation: Validation, folder: RunFolder) -> None:
    data, params = parts.data, parts.data.card.params
    log.info("Training on %s.", _size(data.train, params))
    for corpus, purpose in [(validation.known, "the loss"), (data.compared, "the EER")]:
        if corpus is not None:
            log.info("Validating on %s, for %s.", _size(corpus, params), purpose)
    if not validation.defined["valid_loss"]:
        log.warning("No clips to validate on, so the training loss guides the schedule.")
    log.info(
        "The model has %s weights, and trains on %s.",
        f"{parts.task.model.count_params():,}",
        describe(parts.strategy),
    )
    if parts.batches.streamed:
        log.info("The data is streamed, so a resumed run sees other batches than an unbroken one.")
    log.info("Watch it with: tensorboard --logdir %s", shlex.quote(folder.location))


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
    log.info("Finished with epoch %d, after %.1f minutes: %s.", state.epochs, minutes, reason)
    if state.best_step == 0:
        log.warning("No epoch did better than the starting weights, which remain the best.")
        return
    epoch = 1 + sum(line["step"] < state.best_step for line in state.history)
    best = f"Best: epoch {epoch} (step {state.best_step})  {in_words(state.best_figures)}"
    log.info("%s", best.strip())

"""Starts or resumes a run, and hands it to the loop."""

import logging
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfspk.base.terminal import ProgressBar
from tfspk.training.assembly import assemble, with_ranks_settled
from tfspk.training.budget import Budget
from tfspk.training.changes import check_resumable
from tfspk.training.checkpoints import Checkpoints
from tfspk.training.data import TrainingData
from tfspk.training.distributed.roles import Team, follow, team_of
from tfspk.training.distributed.strategy import make_strategy
from tfspk.training.loop import Loop
from tfspk.training.opening import first_state, remeasure_if_needed, resumed_state
from tfspk.training.profiling import Profiler
from tfspk.training.reporting import conclude, introduce, show_model
from tfspk.training.request import Request
from tfspk.training.run import RunFolder
from tfspk.training.schedule import Schedule
from tfspk.training.signals import stop_requests
from tfspk.training.state import Figures, TrainerState
from tfspk.training.summaries import Summaries, naming_write_errors
from tfspk.training.validation import Validation
from tfspk.training.watching import Watcher

log = logging.getLogger(__name__)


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
        introduce(parts, validation, budget, folder)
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
            show_model(summaries, parts, state.step)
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
                profiler=Profiler(
                    folder.tensorboard / "train" if request.profile else None, params
                ),
                state=state,
            )
            with stop_requests() as stop, closing(loop.profiler):
                loop.run(stop)
    conclude(state, budget)
    return state


def _record(folder: RunFolder, state: TrainerState) -> Summaries:
    """Brings the history and TensorBoard into line with the checkpoint, which is the truth."""
    folder.write_history(state.history)
    return Summaries(folder.tensorboard, state)

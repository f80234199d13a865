"""A run's checkpoints: the last few, and apart from them the best and the last accepted.

Each holds the weights, the optimizer and the trainer's state, so training can go on from any.
"""

import json
import logging
import shutil
from collections.abc import Mapping
from pathlib import Path

import keras
import tensorflow as tf

from tfspk.base.errors import UserError
from tfspk.base.files import write_text
from tfspk.restoring.weights import (
    SHELF_FOLDERS,
    WEIGHTS,
    CheckpointKind,
    as_tree,
    assign,
    checkpoints_in,
    first_whole,
)
from tfspk.training.schedule import TrainerState

log = logging.getLogger(__name__)

SHELVES: tuple[CheckpointKind, ...] = ("best", "accepted", "recent")  # In the order of saving.


class Checkpoints:
    """Saves and restores a trainer."""

    def __init__(
        self,
        folder: Path,
        weights: Mapping[str, keras.Variable],
        optimizer: keras.optimizers.Optimizer,
        keep: int,
    ) -> None:
        self._folder = folder
        self._variables = {WEIGHTS + name: weight for name, weight in weights.items()}
        self._variables |= {f"optimizer/{each.name}": each for each in optimizer.variables}
        with tf.device("CPU:0"):
            self._state = tf.Variable("", trainable=False)
        self._checkpoint = tf.train.Checkpoint(state=self._state, **as_tree(self._variables))
        self._keep = keep
        self._managers: dict[CheckpointKind, tf.train.CheckpointManager] = {}

    def save(self, shelf: CheckpointKind, state: TrainerState) -> None:
        self._state.assign(json.dumps(state.to_json()))
        try:
            self._manager(shelf).save(checkpoint_number=state.step)
        except tf.errors.OpError as error:
            self._clear_leftovers()
            raise cannot_write("a checkpoint", self._folder, error) from error

    def restore_newest(self) -> TrainerState:
        """Restores the newest whole checkpoint and returns its state. Newer ones are set aside."""
        self._clear_leftovers()
        found = checkpoints_in(self._folder)
        state = self._restore_first([prefix for _, prefix in found])
        for step, prefix in found:
            if step > state.step:  # Or its step would go on naming weights that never were.
                prefix.with_suffix(".index").replace(prefix.with_suffix(".damaged"))
        self._replace_lost(state)
        return state

    def _replace_lost(self, state: TrainerState) -> None:
        """After a fallback, the state may name ones that the damaged checkpoint had replaced."""
        named = zip(SHELVES, (state.best_step, state.accepted_step), strict=False)
        lost = [shelf for shelf, step in named if not self._shelve(shelf, step)]
        if "best" in lost:
            state.best_step, state.best_figures = state.step, {}
        if "accepted" in lost:
            state.accepted_step = state.step
        for shelf in lost:
            log.warning("The %s checkpoint is gone, so step %d takes its place.", shelf, state.step)
            self.save(shelf, state)

    def _shelve(self, shelf: CheckpointKind, step: int) -> bool:
        """Makes sure that `shelf` holds that step, if any shelf does. Call it before saving."""
        copies = [prefix for at, prefix in checkpoints_in(self._folder) if at == step]
        target = self._folder / SHELF_FOLDERS[shelf]
        if copies and all(prefix.parent != target for prefix in copies):
            target.mkdir(exist_ok=True)
            for file in sorted(copies[0].parent.glob(f"ckpt-{step}.*")):  # The index comes last.
                shutil.copy(file, target)
        return bool(copies)

    def restore(self, step: int) -> None:
        self._restore_first([prefix for at, prefix in checkpoints_in(self._folder) if at == step])

    def _restore_first(self, prefixes: list[Path]) -> TrainerState:
        prefix, arrays = first_whole(prefixes, self._folder)
        assign(self._variables, arrays, prefix)
        return TrainerState.from_json(json.loads(bytes(arrays["state"])))

    def _manager(self, shelf: CheckpointKind) -> tf.train.CheckpointManager:
        """The manager's own list is made afresh from the files: a crash can leave it wrong."""
        if shelf not in self._managers:
            folder = (self._folder / SHELF_FOLDERS[shelf]).resolve()
            names = [prefix.name for _, prefix in reversed(checkpoints_in(self._folder, shelf))]
            (folder / "checkpoint").unlink(missing_ok=True)
            if names:
                write_text(folder / "checkpoint", _listing(names))
            keep = self._keep if shelf == "recent" else 1
            self._managers[shelf] = tf.train.CheckpointManager(self._checkpoint, str(folder), keep)
        return self._managers[shelf]

    def _clear_leftovers(self) -> None:
        for unfinished in list(self._folder.rglob("ckpt-*_temp*")):
            shutil.rmtree(unfinished, ignore_errors=True)


def _listing(names: list[str]) -> str:
    """A CheckpointState. The manager deletes only what is younger than the last preserved."""
    lines = [f'model_checkpoint_path: "{names[-1]}"', "last_preserved_timestamp: 1"]
    lines += [f'all_model_checkpoint_paths: "{name}"' for name in names]
    return "\n".join([*lines, *["all_model_checkpoint_timestamps: 2"] * len(names), ""])


def cannot_write(what: str, folder: Path, error: tf.errors.OpError) -> UserError:
    cause = error.message.rpartition("; ")[2].partition(" [Op")[0].splitlines()[0].strip()
    return UserError(
        f"Cannot write {what} in {folder}: {cause}. The earlier checkpoints are whole. "
        "Put that right, then run the same command to resume."
    )

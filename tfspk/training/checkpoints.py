"""A run's checkpoints: the last few, and in folders of their own the best and the last accepted.

Each holds the weights, the optimizer and the trainer's state, so training can go on from any.
"""

import json
import logging
import shutil
from dataclasses import asdict
from pathlib import Path

import tensorflow as tf

from tfspk.base.errors import UserError
from tfspk.base.files import replacing, write_text
from tfspk.restoring.weights import (
    CHECKPOINT_FOLDERS,
    WEIGHTS,
    CheckpointKind,
    as_tree,
    assign,
    checkpoints_in,
    first_readable,
)
from tfspk.training.schedule import TrainerState
from tfspk.training.step import TrainStep

log = logging.getLogger(__name__)


class Checkpoints:
    """Saves and restores a step's weights and optimizer, with the trainer's state."""

    def __init__(self, folder: Path, step: TrainStep) -> None:
        self._folder, self._keep = folder, step.task.params.train.keep_checkpoints
        self._variables = {WEIGHTS + name: weight for name, weight in step.task.weights.items()}
        self._variables |= {f"optimizer/{slot.name}": slot for slot in step.optimizer.variables}
        with tf.device("CPU:0"):
            self._state = tf.Variable("", trainable=False)
        self._checkpoint = tf.train.Checkpoint(state=self._state, **as_tree(self._variables))
        self._managers: dict[CheckpointKind, tf.train.CheckpointManager] = {}

    def save(self, kind: CheckpointKind, state: TrainerState) -> None:
        self._state.assign(json.dumps(asdict(state)))
        try:
            self._manager(kind).save(checkpoint_number=state.step)
        except tf.errors.OpError as error:
            self._clear_leftovers()
            raise cannot_write("a checkpoint", self._folder, error) from error

    def restore_newest(self) -> TrainerState:
        """Restores the newest readable checkpoint and returns its state. Sets newer ones aside."""
        self._clear_leftovers()
        found = checkpoints_in(self._folder)
        state = self._restore_first([prefix for _, prefix in found])
        for step, prefix in found:
            if step > state.step:  # Training will reach this step again, with other weights.
                prefix.with_suffix(".index").replace(prefix.with_suffix(".damaged"))
        self._replace_lost(state)
        return state

    def _replace_lost(self, state: TrainerState) -> None:
        """An older state may name a best or accepted checkpoint that has since been deleted."""
        lost: list[CheckpointKind] = []
        if not self._recover("best", state.best_step):
            lost.append("best")
            state.best_step, state.best_figures = state.step, {}
        if not self._recover("accepted", state.accepted_step):
            lost.append("accepted")
            state.accepted_step = state.step
        for kind in lost:
            log.warning("The %s checkpoint is gone, so step %d takes its place.", kind, state.step)
            self.save(kind, state)

    def _recover(self, kind: CheckpointKind, step: int) -> bool:
        """Copies that step into the folder of `kind` if need be. False if no folder has it."""
        copies, target = prefixes_at(self._folder, step), self._folder / CHECKPOINT_FOLDERS[kind]
        if copies and all(prefix.parent != target for prefix in copies):
            copy_checkpoint(copies[0], target)
        return bool(copies)

    def restore(self, step: int) -> None:
        self._restore_first(prefixes_at(self._folder, step))

    def _restore_first(self, prefixes: list[Path]) -> TrainerState:
        prefix, arrays = first_readable(prefixes, self._folder)
        assign(self._variables, arrays, prefix)
        return TrainerState.from_json(json.loads(bytes(arrays["state"])))

    def _manager(self, kind: CheckpointKind) -> tf.train.CheckpointManager:
        """A crash can leave a manager's own list wrong, so it is made afresh from the files."""
        if kind not in self._managers:
            folder = (self._folder / CHECKPOINT_FOLDERS[kind]).resolve()
            names = [prefix.name for _, prefix in reversed(checkpoints_in(self._folder, kind))]
            (folder / "checkpoint").unlink(missing_ok=True)
            if names:
                # The manager deletes only checkpoints that are newer than the last preserved time.
                listing = tf.compat.v1.train.generate_checkpoint_state_proto(
                    str(folder), names[-1], names, [2] * len(names), last_preserved_timestamp=1
                )
                write_text(folder / "checkpoint", str(listing))
            keep = self._keep if kind == "recent" else 1
            self._managers[kind] = tf.train.CheckpointManager(self._checkpoint, str(folder), keep)
        return self._managers[kind]

    def _clear_leftovers(self) -> None:
        for unfinished in list(self._folder.rglob("ckpt-*_temp*")):
            shutil.rmtree(unfinished, ignore_errors=True)


def prefixes_at(folder: Path, step: int) -> list[Path]:
    """The path prefix of each copy of that step's checkpoint."""
    return [prefix for saved_at, prefix in checkpoints_in(folder) if saved_at == step]


def copy_checkpoint(prefix: Path, folder: Path) -> None:
    """The index is copied last, because it is what marks a checkpoint as complete."""
    for file in sorted(prefix.parent.glob(f"{prefix.name}.*")):
        with replacing(folder / file.name, private=True) as scratch:
            shutil.copyfile(file, scratch)


def cannot_write(what: str, folder: Path, error: tf.errors.OpError) -> UserError:
    cause = error.message.rpartition("; ")[2].partition(" [Op")[0].splitlines()[0].strip()
    return UserError(
        f"Cannot write {what} in {folder}: {cause}. The earlier checkpoints are whole.",
        "Put that right, then run the same command to resume.",
        path=folder,
        code="cannot_write",
    )

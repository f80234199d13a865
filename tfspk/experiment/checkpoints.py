"""A run's checkpoints: the last few, and apart from them the best and the last accepted.

Each holds the weights, the optimizer and the trainer's state, so training can go on from any.
"""

import json
import logging
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf

from tfspk.base.errors import UserError
from tfspk.base.files import write_text
from tfspk.experiment.tensors import Arrays, DamagedCheckpoint, as_tree, assign, read_arrays

log = logging.getLogger(__name__)

Shelf = Literal["recent", "best", "accepted"]
_FOLDERS: dict[Shelf, str] = {"recent": ".", "accepted": "accepted", "best": "best"}
SHELVES: tuple[Shelf, ...] = ("best", "accepted", "recent")  # In the order of saving.
WEIGHTS = "weights/"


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
        self._managers: dict[Shelf, tf.train.CheckpointManager] = {}

    def save(self, shelf: Shelf, step: int, state: Mapping[str, Any]) -> None:
        self._state.assign(json.dumps(state))
        try:
            self._manager(shelf).save(checkpoint_number=step)
        except tf.errors.OpError as error:
            self._clear_leftovers()
            raise cannot_write("a checkpoint", self._folder, error) from error

    def restore_newest(self) -> dict[str, Any]:
        """Restores the newest whole checkpoint and returns its state. Newer ones are set aside."""
        self._clear_leftovers()
        found = stored(self._folder)
        state = self._restore_first([prefix for _, prefix in found])
        for step, prefix in found:
            if step > state["step"]:  # Or its step would go on naming weights that never were.
                prefix.with_suffix(".index").replace(prefix.with_suffix(".damaged"))
        return state

    def shelve(self, shelf: Shelf, step: int) -> bool:
        """Makes sure that `shelf` holds that step, if any shelf does. Call it before saving."""
        copies = [prefix for at, prefix in stored(self._folder) if at == step]
        target = self._folder / _FOLDERS[shelf]
        if copies and all(prefix.parent != target for prefix in copies):
            target.mkdir(exist_ok=True)
            for file in sorted(copies[0].parent.glob(f"ckpt-{step}.*")):  # The index comes last.
                shutil.copy(file, target)
        return bool(copies)

    def restore(self, step: int) -> None:
        self._restore_first([prefix for at, prefix in stored(self._folder) if at == step])

    def _restore_first(self, prefixes: list[Path]) -> dict[str, Any]:
        prefix, arrays = _first_whole(prefixes, self._folder)
        assign(self._variables, arrays, prefix)
        return dict(json.loads(bytes(arrays["state"])))

    def _manager(self, shelf: Shelf) -> tf.train.CheckpointManager:
        """The manager's own list is made afresh from the files: a crash can leave it wrong."""
        if shelf not in self._managers:
            folder = (self._folder / _FOLDERS[shelf]).resolve()
            names = [prefix.name for _, prefix in reversed(stored(self._folder, shelf))]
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


def stored(folder: Path, shelf: Shelf | None = None) -> list[tuple[int, Path]]:
    """The step and path prefix of each checkpoint, newest first."""
    found = [
        (int(step), index.with_suffix(""))
        for name in ([_FOLDERS[shelf]] if shelf else _FOLDERS.values())
        for index in (folder / name).glob("ckpt-*.index")
        if (step := index.stem.removeprefix("ckpt-")).isdigit()
    ]
    return sorted(found, key=lambda each: -each[0])


def read_weights(folder: Path, which: str | int | None = None) -> tuple[Arrays, str]:
    """The weights of `best` (the default), `last`, a step or `average[:N]`, and their name."""
    try:
        return _read_weights(folder, str("best" if which is None else which))
    except DamagedCheckpoint:  # A run that is still training may have just replaced it.
        return _read_weights(folder, str("best" if which is None else which))


def _read_weights(folder: Path, which: str) -> tuple[Arrays, str]:
    everything = stored(folder)
    if not everything:
        raise UserError(f"{folder.parent} has no checkpoint yet. Let it train first.")
    kind, _, count = which.partition(":")
    if kind == "average" and (count or "0").isdecimal():
        return _average(folder, int(count or 0))
    if which == "best":
        steps = [step for step, _ in stored(folder, "best")]  # Two, while one is being written.
    elif which == "last":
        steps = [step for step, _ in everything]
    else:
        steps = [int(which)] if which.isdecimal() else []
    prefixes = [prefix for step, prefix in everything if step in steps]
    if not prefixes:
        kept = ", ".join(map(str, sorted({step for step, _ in everything})))
        raise UserError(
            f"{folder.parent} has no checkpoint '{which}'. "
            f"Choose best, last, average, average:N or one of the steps kept: {kept}."
        )
    prefix, weights = _first_whole(prefixes, folder, WEIGHTS)
    return weights, f"step {prefix.name.removeprefix('ckpt-')}"


def _average(folder: Path, count: int) -> tuple[Arrays, str]:
    trained = [(step, prefix) for step, prefix in stored(folder, "recent") if step > 0]
    if max(count, 1) > len(trained):
        raise UserError(
            f"{folder.parent} keeps {len(trained)} trained checkpoints, too few to average "
            f"{count or 'any'}. train.keep_checkpoints sets how many a run keeps."
        )
    chosen = trained[: count or None]
    total: Arrays = {}
    for _, prefix in chosen:
        for name, value in read_arrays(prefix, WEIGHTS).items():
            total[name] = total.get(name, 0) + value.astype(np.float64)
    mean = {name: np.asarray(value / len(chosen), np.float32) for name, value in total.items()}
    return mean, f"the average of steps {', '.join(str(step) for step, _ in reversed(chosen))}"


def _first_whole(prefixes: list[Path], folder: Path, group: str = "") -> tuple[Path, Arrays]:
    for prefix in prefixes:
        try:
            return prefix, read_arrays(prefix, group)
        except DamagedCheckpoint as error:
            log.warning("%s Falling back to the one before.", error)
    raise DamagedCheckpoint(
        f"The checkpoint needed from {folder} is missing or damaged. "
        "Restore it from a copy, choose another with --checkpoint, or train anew with --restart."
    )

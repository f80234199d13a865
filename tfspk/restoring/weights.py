"""Variables stored under their names, the same way in a checkpoint and in a SavedModel."""

import logging
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf

from tfspk.artifacts.cache import damaged_cache
from tfspk.artifacts.stored import CHECKPOINTS, StoredModel
from tfspk.base.errors import UserError, some_of

log = logging.getLogger(__name__)

CheckpointKind = Literal["recent", "best", "accepted", "calibrated"]
CHECKPOINT_FOLDERS: dict[CheckpointKind, str] = {
    "recent": ".",
    "accepted": "accepted",
    "best": "best",
    "calibrated": "calibrated",
}
WEIGHTS = "weights/"
Arrays = dict[str, np.ndarray]

_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"


class DamagedCheckpoint(UserError):
    code = "damaged_file"


def read_weights(model: StoredModel) -> tuple[Arrays, str]:
    """The weights by name, and a phrase such as "runs/lstm at step 100" for messages."""
    model.require_weights()
    if model.is_export:
        try:
            return read_arrays(model.path / "variables" / "variables", WEIGHTS), model.location
        except DamagedCheckpoint as error:
            if model.light_graph is None:
                raise
            raise damaged_cache(model.path, "its weights cannot be read") from error
    weights, name = read_checkpoint(model.path / CHECKPOINTS, model.checkpoint)
    return weights, f"{model.location} at {name}"


def as_tree(variables: Mapping[str, keras.Variable]) -> dict[str, Any]:
    """Nested dictionaries, which TensorFlow stores under keys that spell the same names."""
    tree: dict[str, Any] = {}
    for name, variable in variables.items():
        *folders, leaf = name.split("/")
        branch = tree
        for folder in folders:
            branch = branch.setdefault(folder, {})
        branch[leaf] = variable.value
    return tree


def read_arrays(prefix: Path, group: str = "") -> Arrays:
    """The values whose names start with `group`, without it. Checksums are verified."""
    try:
        reader = tf.train.load_checkpoint(str(prefix))
        return {
            key.removeprefix(group).removesuffix(_SUFFIX): reader.get_tensor(key)
            for key in reader.get_variable_to_shape_map()
            if key.startswith(group) and key.endswith(_SUFFIX)
        }
    except (tf.errors.OpError, ValueError, IndexError, RuntimeError) as error:
        cause = f"The checkpoint {prefix} cannot be read ({str(error).splitlines()[0][:160]})."
        raise DamagedCheckpoint(cause, path=prefix) from error


def assign(variables: Mapping[str, keras.Variable], arrays: Arrays, source: object) -> None:
    """Sets every variable, or none of them if any has no value of its shape."""
    misfits = [
        name
        for name, variable in variables.items()
        if name not in arrays or np.shape(arrays[name]) != tuple(variable.shape)
    ]
    if misfits:
        raise UserError(
            f"{source} does not fit the parameters: it lacks {some_of(misfits)} in the shape "
            "that they ask for.",
            code="wrong_model",
        )
    for name, variable in variables.items():
        variable.assign(arrays[name])


def checkpoints_in(folder: Path, kind: CheckpointKind | None = None) -> list[tuple[int, Path]]:
    """The step and path prefix of each checkpoint, newest first."""
    found = [
        (int(step), index.with_suffix(""))
        for name in ([CHECKPOINT_FOLDERS[kind]] if kind else CHECKPOINT_FOLDERS.values())
        for index in (folder / name).glob("ckpt-*.index")
        if (step := index.stem.removeprefix("ckpt-")).isdigit()
    ]
    return sorted(found, key=lambda checkpoint: -checkpoint[0])


def read_checkpoint(folder: Path, which: str | int | None = None) -> tuple[Arrays, str]:
    """The weights of `best` (the default), `last`, a step or `average[:N]`, and their name."""
    which = "best" if which is None else str(which)
    try:
        return _read_checkpoint(folder, which)
    except DamagedCheckpoint:  # A run that is still training may have just replaced it.
        return _read_checkpoint(folder, which)


def _read_checkpoint(folder: Path, which: str) -> tuple[Arrays, str]:
    run, everything = folder.parent, checkpoints_in(folder)
    not_found = partial(UserError, path=run, code="not_found")
    if not everything:
        raise not_found(f"{run} has no checkpoint yet.", "Let it train first.")
    kind, _, count = which.partition(":")
    if kind == "average" and (count or "0").isdecimal():
        return _average(folder, int(count or 0))
    if which == "best":  # There are two while a new one is being written.
        steps = [step for step, _ in checkpoints_in(folder, "best")]
    elif which == "last":
        steps = [step for step, _ in everything]
    else:
        steps = [int(which)] if which.isdecimal() else []
    prefixes = [prefix for step, prefix in everything if step in steps]
    if not prefixes:
        kept = ", ".join(map(str, sorted({step for step, _ in everything})))
        remedy = f"Choose best, last, average, average:N or one of the steps kept: {kept}."
        raise not_found(f"{run} has no checkpoint '{which}'.", remedy)
    prefix, weights = first_readable(prefixes, folder, WEIGHTS)
    return weights, f"step {prefix.name.removeprefix('ckpt-')}"


def _average(folder: Path, count: int) -> tuple[Arrays, str]:
    trained = [(step, prefix) for step, prefix in checkpoints_in(folder, "recent") if step > 0]
    if max(count, 1) > len(trained):
        raise UserError(
            f"{folder.parent} keeps {len(trained)} trained checkpoints, too few to average "
            f"{count or 'any'}.",
            "train.keep_checkpoints sets how many a run keeps.",
            path=folder.parent,
            code="not_found",
        )
    chosen = trained[: count or None]
    total: Arrays = {}
    for _, prefix in chosen:
        for name, value in read_arrays(prefix, WEIGHTS).items():
            total[name] = total.get(name, 0) + value.astype(np.float64)
    mean = {name: np.asarray(value / len(chosen), np.float32) for name, value in total.items()}
    return mean, f"the average of steps {', '.join(str(step) for step, _ in reversed(chosen))}"


def first_readable(prefixes: list[Path], folder: Path, group: str = "") -> tuple[Path, Arrays]:
    """The first of these checkpoints that can be read, and its values."""
    for prefix in prefixes:
        try:
            return prefix, read_arrays(prefix, group)
        except DamagedCheckpoint as error:
            log.warning("%s Falling back to the one before.", error)
    raise DamagedCheckpoint(
        f"The checkpoint needed from {folder} is missing or damaged.",
        "Restore it from a copy, choose another `checkpoint`, or train anew with `restart`.",
        path=folder,
    )

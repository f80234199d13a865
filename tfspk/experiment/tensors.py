"""Variables stored under their names, the same way in a checkpoint and in a SavedModel."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfspk.base.errors import UserError, some_of

Arrays = dict[str, np.ndarray]

_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"


class DamagedCheckpoint(UserError):
    pass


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
        cause = str(error).splitlines()[0][:160]
        raise DamagedCheckpoint(f"The checkpoint {prefix} cannot be read ({cause}).") from error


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
            "that they ask for."
        )
    for name, variable in variables.items():
        variable.assign(arrays[name])

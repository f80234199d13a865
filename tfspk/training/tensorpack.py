"""A 2-D ResNet in tensorpack's `.npz`, as the starting weights of a segment network."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError, some_of
from tfspk.base.npz import Npz, open_npz

_LAYERS = {
    "conv1": "first",
    "conv2": "second",
    "convshortcut": "shortcut",
    "preact": "before",
    "bnlast": "after",
}
# tensorpack's names, then those that SeNoT-Net changes them to.
_WEIGHTS = {
    "W": "conv/kernel",
    "b": "conv/bias",
    "bn/gamma": "bn/gamma",
    "bn/beta": "bn/beta",
    "bn/mean/EMA": "bn/moving_mean",
    "bn/variance/EMA": "bn/moving_variance",
    "weights": "conv/kernel",
    "biases": "conv/bias",
    "bn/moving_mean": "bn/moving_mean",
    "bn/moving_variance": "bn/moving_variance",
}
_NAME = re.compile(
    rf"(?:conv0|(?P<group>group\d+)/(?:block(?P<block>\d{{1,9}})/)?(?P<layer>{'|'.join(_LAYERS)}))"
    rf"/(?P<weight>{'|'.join(_WEIGHTS)})(?::0)?"
)


@dataclass(frozen=True, eq=False)
class TensorpackResnet:
    """`weights` has tfspk's names. An array with no such name is there under its own, unread."""

    path: Path
    weights: dict[str, NDArray]
    card: None = None

    @classmethod
    def open(cls, path: Path) -> "TensorpackResnet":
        with open_npz(path) as archive:
            names = _new_names(path, archive.names)
            weights = {new: _read(path, archive, old) for new, old in names.items()}
            others = [name for name in archive.names if name not in names.values()]
        return cls(path, {name.removesuffix(":0"): np.empty(0) for name in others} | weights)

    def read_weights(self) -> tuple[dict[str, NDArray], str]:
        return self.weights, str(self.path)


def _new_names(path: Path, names: list[str]) -> dict[str, str]:
    """The file's name for each of tfspk's."""
    matches = [match for name in names if (match := _NAME.fullmatch(name))]
    if not matches:
        raise UserError(
            f"{path} holds the arrays {some_of(names, 6) or '(none)'}. For --init-from, an .npz "
            "file must hold a tensorpack ResNet, with names such as group0/block0/conv1/W:0."
        )
    found: dict[str, str] = {}
    for match in matches:
        layer = "stem"
        if group := match["group"]:
            # `bnlast` belongs to its group there, and to the group's last block here.
            last = max(int(each["block"] or 0) for each in matches if each["group"] == group)
            layer = f"{group}_block{match['block'] or last}/{_LAYERS[match['layer']]}"
        name = f"encoder/{layer}/{_WEIGHTS[match['weight']]}"
        if name in found:
            raise UserError(f"{path} has both {found[name]} and {match[0]} for {name}. Keep one.")
        found[name] = match[0]
    return found


def _read(path: Path, archive: Npz, name: str) -> NDArray[np.float32]:
    member = archive.member(name)
    if member.dtype.kind != "f":
        found = "pickled" if member.dtype.hasobject else f"of {member.dtype}"
        raise UserError(f"{path}: {name} is {found}. Save it as an array of float32.")
    values = archive.load(member)
    least = 0 if "variance" in name else np.finfo(np.float32).min
    if (wrong := values[~((values >= least) & (values <= np.finfo(np.float32).max))]).size:
        raise UserError(f"{path}: {name} holds {wrong[0]}, which it cannot be. Use another file.")
    # A kernel inflated to 1 x k x k is the 2-D one that the segments share.
    return (values[0] if values.ndim == 5 and len(values) == 1 else values).astype(np.float32)

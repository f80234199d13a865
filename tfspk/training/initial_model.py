"""What `init_from` can name: a run, an export, or a 2-D ResNet in tensorpack's `.npz`."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike, fspath
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfspk.artifacts.card import Card
from tfspk.artifacts.stored import StoredModel
from tfspk.base.errors import UserError, some_of
from tfspk.base.npz import Npz, open_npz
from tfspk.importing.named import locate

log = logging.getLogger(__name__)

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
class InitialModel:
    """One of tfspk's models in `stored`, or a ResNet's `arrays` under tfspk's names."""

    path: Path
    stored: StoredModel | None = None
    arrays: Mapping[str, NDArray] = field(default_factory=dict)

    @property
    def card(self) -> Card | None:
        return None if self.stored is None else self.stored.card


def open_initial_model(
    model: str | PathLike[str] | None, checkpoint: str | int | None = None
) -> InitialModel | None:
    if model is None:
        if checkpoint is not None:
            log.warning(
                "`checkpoint` is not used: it chooses among the checkpoints of `init_from`, which "
                "is not given. A run resumes from its newest."
            )
        return None
    if (path := Path(model)).suffix.lower() == ".npz" and not path.is_dir():
        if checkpoint is not None:
            raise UserError(f"{path} is one set of weights. Drop `checkpoint`.")
        return InitialModel(path, arrays=_read_resnet(path))
    stored = StoredModel.open(fspath(locate(model)), checkpoint)
    stored.require_weights("`init_from`")
    return InitialModel(stored.path, stored)


def _read_resnet(path: Path) -> dict[str, NDArray]:
    """An array that tfspk has no name for is there under its own, unread."""
    with open_npz(path) as archive:
        names = _new_names(path, archive.names)
        weights = {new: _read(path, archive, old) for new, old in names.items()}
        others = [name for name in archive.names if name not in names.values()]
    return {name.removesuffix(":0"): np.empty(0) for name in others} | weights


def _new_names(path: Path, names: list[str]) -> dict[str, str]:
    """The file's name for each of tfspk's."""
    matches = [match for name in names if (match := _NAME.fullmatch(name))]
    if not matches:
        raise UserError(
            f"{path} holds the arrays {some_of(names, 6) or '(none)'}. For `init_from`, an .npz "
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

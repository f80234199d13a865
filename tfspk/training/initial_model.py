"""The model that `init_from` names: a run, an export, or a 2-D ResNet in tensorpack's `.npz`.

A run records it in origin.json, so that `init_from` with another model cannot resume the run.
"""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike, fspath
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfspk.artifacts.card import Card
from tfspk.artifacts.fingerprint import digest_of
from tfspk.artifacts.stored import StoredModel
from tfspk.base.errors import UserError, some_of
from tfspk.base.files import read_versioned, write_versioned
from tfspk.base.npz import Npz, open_npz
from tfspk.base.remote import url_of
from tfspk.framework import start_tensorflow
from tfspk.importing.named import locate
from tfspk.training.run_folder import RunFolder

log = logging.getLogger(__name__)

ORIGIN, FORMAT_VERSION = "origin.json", 1

# tfspk's name for each of tensorpack's layers.
_LAYERS = {
    "conv1": "first",
    "conv2": "second",
    "convshortcut": "shortcut",
    "preact": "before",
    "bnlast": "after",
}
# tfspk's name for each of tensorpack's weights. SeNoT-Net's files use the last four.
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

    def read_weights(self) -> tuple[dict[str, NDArray], str]:
        """Returns the weights by name, and what messages call their source."""
        if self.stored is None:
            return dict(self.arrays), str(self.path)
        start_tensorflow()

        from tfspk.restoring.weights import read_weights

        return read_weights(self.stored)

    def digest(self) -> str:
        return (self.card and self.card.weights_digest) or digest_of(self.read_weights()[0])

    def identity(self) -> dict[str, str]:
        """The model's absolute location and its checkpoint, as origin.json holds them."""
        stored = self.stored
        location = self.path if stored is None else stored.location
        checkpoint = "best" if stored is None or stored.checkpoint is None else stored.checkpoint
        place = url_of(location) or str(Path(location).resolve())
        place = place.encode(errors="backslashreplace").decode()  # It may not be valid UTF-8.
        return {"model": place, "checkpoint": str(checkpoint)}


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
    path = Path(model)
    if path.suffix.lower() == ".npz" and not path.is_dir():
        if checkpoint is not None:
            cause = f"{path} is one set of weights."
            raise UserError(cause, "Drop `checkpoint`.", path=path, code="invalid_argument")
        return InitialModel(path, arrays=_read_resnet(path))
    stored = StoredModel.open(fspath(locate(model)), checkpoint)
    stored.require_weights("`init_from`")
    return InitialModel(stored.path, stored)


def record_origin(folder: RunFolder, initial: InitialModel | None) -> None:
    origin = initial.identity() | {"weights": initial.digest()} if initial else {"model": None}
    write_versioned(folder.path / ORIGIN, FORMAT_VERSION, origin)


def require_same_origin(folder: RunFolder, initial: InitialModel) -> None:
    """Accepts the same location, even if that model has trained on, or the same weights, moved."""
    asked = initial.identity()
    if (folder.path / ORIGIN).exists():
        origin = read_versioned(folder.path / ORIGIN, FORMAT_VERSION)
        if asked.items() <= origin.items():
            return
        if origin.get("model") and origin.get("weights") == initial.digest():
            return
        began = origin.get("model") or "random weights"
        if origin.get("model") == asked["model"]:
            began = f"its checkpoint '{origin.get('checkpoint')}'"
    elif _may_descend(Card.read(folder.path), initial.card):
        log.warning(
            "%s is resumed. It does not record which model it started from, so `init_from` cannot "
            "be checked. For a new run, give another `run`, or `restart=True`.",
            folder.location,
        )
        return
    else:
        began = "another model"
    raise UserError(
        f"`init_from` is {asked['model']}, but {folder.location} exists, and started from {began}.",
        "For a new run, give another `run`, or `restart=True`. To resume, leave out `init_from`.",
        path=folder.location,
        code="wrong_model",
    )


def _may_descend(run: Card, model: Card | None) -> bool:
    """A run without origin.json still credits any published weights that it began with."""
    if model is None or model.provenance is None:
        return True
    return run.provenance is not None and model.provenance.source in run.provenance.source


def _read_resnet(path: Path) -> dict[str, NDArray]:
    """An array that tfspk has no name for is not read. It is left empty, under its own name."""
    with open_npz(path) as archive:
        names = _new_names(path, archive.names)
        weights = {new: _read(path, archive, old) for new, old in names.items()}
        others = [name for name in archive.names if name not in names.values()]
    return {name.removesuffix(":0"): np.empty(0) for name in others} | weights


def _new_names(path: Path, names: list[str]) -> dict[str, str]:
    """Maps tfspk's names of weights to the file's."""
    matches = [match for name in names if (match := _NAME.fullmatch(name))]
    if not matches:
        raise _malformed(
            path,
            f" holds the arrays {some_of(names, 6) or '(none)'}.",
            "For `init_from`, an .npz file must hold a tensorpack ResNet, with names such as "
            "group0/block0/conv1/W:0.",
        )
    found: dict[str, str] = {}
    for match in matches:
        layer = "stem"
        if group := match["group"]:
            # tensorpack puts `bnlast` in the group, and tfspk in the group's last block.
            last = max(int(other["block"] or 0) for other in matches if other["group"] == group)
            layer = f"{group}_block{match['block'] or last}/{_LAYERS[match['layer']]}"
        name = f"encoder/{layer}/{_WEIGHTS[match['weight']]}"
        if name in found:
            raise _malformed(
                path, f" has both {found[name]} and {match[0]} for {name}.", "Keep one."
            )
        found[name] = match[0]
    return found


def _read(path: Path, archive: Npz, name: str) -> NDArray[np.float32]:
    member = archive.member(name)
    if member.dtype.kind != "f":
        found = "pickled" if member.dtype.hasobject else f"of {member.dtype}"
        raise _malformed(path, f": {name} is {found}.", "Save it as an array of float32.")
    values = archive.load(member)
    least = 0 if "variance" in name else np.finfo(np.float32).min
    wrong = values[~((values >= least) & (values <= np.finfo(np.float32).max))]
    if wrong.size:
        raise _malformed(path, f": {name} holds {wrong[0]}, which is invalid.", "Use another file.")
    # A kernel inflated to 1 x k x k is the 2-D one that the segments share.
    return (values[0] if values.ndim == 5 and len(values) == 1 else values).astype(np.float32)


def _malformed(path: Path, problem: str, remedy: str) -> UserError:
    return UserError(f"{path}{problem}", remedy, path=path, code="malformed_file")

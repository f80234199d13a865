"""What may change when a run is resumed, and what may not. No TensorFlow."""

import json
import logging
from fnmatch import fnmatch

from tfspk.artifacts.card import Card
from tfspk.base.errors import UserError, some_of
from tfspk.config import Params, to_dict
from tfspk.config.params import NETWORK
from tfspk.config.schema import flatten

log = logging.getLogger(__name__)

# These decide what a checkpoint holds.
_FIXED = (
    *(f"{section}.*" for section in NETWORK),
    *("task.type", "objective.type", "optimizer.type", "augment.speeds", "init.freeze"),
)
_FREE_ALL_THE_SAME = ("*.dropout", "*.dither", "embedding.node")
# Features decide these, so until the data is open they cannot be compared.
FITTED_TO_THE_DATA = ("frontend.*", "augment.speeds")
_REMEDY = "Use another --run, or --restart. To start from this run's weights, add --init-from."


def changed_keys(old: Params, new: Params) -> dict[str, str]:
    """'old -> new' for each dotted key that differs. Another type of part is one change."""
    before, after = flatten(to_dict(old)), flatten(to_dict(new))
    differing = [key for key in before | after if before.get(key) != after.get(key)]
    retyped = tuple(key.removesuffix("type") for key in differing if key.endswith(".type"))
    return {
        key: f"{json.dumps(before.get(key))} -> {json.dumps(after.get(key))}"
        for key in differing
        if key.endswith(".type") or not key.startswith(retyped)
    }


def require_same_network(
    old: Params, new: Params, run: object, later: tuple[str, ...] = ()
) -> None:
    refused = [
        f"{key} ({change})"
        for key, change in changed_keys(old, new).items()
        if _matches(key, _FIXED) and not _matches(key, _FREE_ALL_THE_SAME + later)
    ]
    if refused:
        raise UserError(f"{run} cannot be resumed with another {some_of(refused, 6)}. {_REMEDY}")


def check_resumable(old: Card, new: Card, run: object) -> None:
    """Reports each change, and refuses those that the checkpoints cannot follow."""
    require_same_network(old.params, new.params, run)
    if old.inputs != new.inputs:
        was, now = old.inputs.describe(), new.inputs.describe()
        raise UserError(f"{run} was trained on {was}, and the data now holds {now}. {_REMEDY}")
    changes = changed_keys(old.params, new.params)
    if old.labels != new.labels:
        raise UserError(
            f"{run} was trained on other {new.params.task.label_noun} "
            f"({_label_changes(old, new, changes)}). {_REMEDY}"
        )
    for key, change in changes.items():
        log.info("Changed since the run began: %s: %s", key, change)


def _label_changes(old: Card, new: Card, changes: dict[str, str]) -> str:
    sides = {"new": {*new.labels} - {*old.labels}, "gone": {*old.labels} - {*new.labels}}
    found = [f"{side}: {some_of(sorted(names))}" for side, names in sides.items() if names]
    # These two choose the held-out speakers, so they change the labels of the same data.
    found += [
        f"{key}: {changes[key]}" for key in ("valid.speakers", "valid.seed") if key in changes
    ]
    return "; ".join(found) or "the same names in another order"


def _matches(key: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch(key, pattern) for pattern in patterns)

"""Starts a run from another model's weights, and freezes some of them."""

import logging
import re
from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from tfspk.artifacts.card import Card
from tfspk.base.errors import UserError, some_of
from tfspk.config import Params
from tfspk.models.layers import BatchNorm
from tfspk.models.weights import factor_kernels, layers_of, local_path, rank_for_share
from tfspk.restoring.weights import Arrays, read_weights
from tfspk.tasks.base import Task
from tfspk.training.initial_model import InitialModel
from tfspk.training.run_folder import changed_keys

log = logging.getLogger(__name__)

_STATISTICS = ("/moving_mean", "/moving_variance")
_CLASS_WEIGHTS = "objective/class_"


def weights_of(initial: InitialModel) -> tuple[Arrays, str]:
    """By name, with words for where they are from."""
    if initial.stored is None:
        return dict(initial.arrays), str(initial.path)
    return read_weights(initial.stored)


def with_whole_ranks(params: Params, initial: InitialModel | None) -> Params:
    """Turns each share in `low_rank` into the rank that keeps that share of a trained layer."""
    ranks, weights = dict(params.low_rank), weights_of(initial)[0] if initial else {}
    for layer, rank in ranks.items():
        if rank < 1 and f"{layer}/kernel" not in weights:
            raise UserError(
                f"low_rank.{layer} is a share of a trained layer's singular values, so it needs "
                "`init_from` a model that has that layer whole. Or give a rank, such as 64."
            )
        if rank < 1:
            ranks[layer] = float(rank_for_share(weights[f"{layer}/kernel"], rank))
    return replace(params, low_rank=ranks)


def load_weights(task: Task, initial: InitialModel) -> list[str]:
    """Loads what fits and is not skipped, reports what became of each, and names those loaded."""
    card, params, old = task.card, task.params, initial.card
    weights, source = weights_of(initial)
    skipped = matching(params.init.skip, task.weights, "init.skip")
    weights = factor_kernels(weights, {layer: int(rank) for layer, rank in params.low_rank.items()})
    same_classes = old is not None and _same_classes(card, old)
    fates: dict[str, list[str]] = {}
    for name, variable in task.weights.items():
        value = weights.get(name)
        if value is not None and same_classes and name.startswith(_CLASS_WEIGHTS):
            value = value[..., : card.classes]
        if name in skipped:
            fate = "skipped by init.skip"
        elif name.startswith(_CLASS_WEIGHTS) and not same_classes:
            fate = f"new, for other {params.task.label_noun}"
        elif value is None:
            fate = "new, not in the model"
        elif np.shape(value) != tuple(variable.shape):
            fate = "new, of another shape"
        else:
            fate = "loaded"
            variable.assign(value)
        fates.setdefault(fate, []).append(name)
    if not any(name.startswith("encoder/") for name in fates.get("loaded", [])):
        raise UserError(
            f"No encoder weight of {source} fits this recipe. Use the recipe that it was trained "
            "with, or `overrides=init.same_network=true` in one that names no network."
        )
    if unused := [name for name in weights if name not in task.weights]:
        fates["left behind"] = unused
    log.info("Starting from %s:", source)
    for fate, names in fates.items():
        _report(fate, names)
    if old is None:
        return fates["loaded"]
    if card.labels == old.labels and any(
        name.startswith(_CLASS_WEIGHTS) and name not in fates["loaded"] for name in task.weights
    ):
        log.warning(
            "The labels are the same, but the class vectors start afresh. To keep them, start "
            "from the run rather than an export, with its objective.sub_centers and speeds."
        )
    changed = [key for key in changed_keys(old.params, params) if key != "features.drop_silence"]
    if differing := [key for key in changed if key.startswith(("frontend.", "features."))]:
        log.warning("The model was trained on other features: %s changed.", some_of(differing))
    return fates["loaded"]


def freeze(task: Task, params: Params) -> set[str]:
    """The names of the weights that stay as they are. Frozen normalisation uses its statistics."""
    frozen = matching(params.init.freeze, task.weights, "init.freeze")
    if frozen:
        _report("frozen", [name for name in task.weights if name in frozen])
    if params.init.keep_statistics:
        log.info("  Normalisation keeps its stored statistics.")
        frozen |= {name for name in task.weights if name.endswith(_STATISTICS)}
    if all(name in frozen for name, weight in task.weights.items() if weight.trainable):
        raise UserError("init.freeze matches every weight, which leaves nothing to train.")
    for layer in [*layers_of(task.model), *layers_of(task.objective)]:
        if isinstance(layer, BatchNorm) and local_path(layer.moving_mean.path) in frozen:
            layer.uses_stored_statistics = True
    return frozen


def matching(patterns: Iterable[str], names: Collection[str], key: str) -> set[str]:
    found: set[str] = set()
    for pattern in patterns:
        expression = ".*".join(map(re.escape, pattern.split("*")))
        matches = {name for name in names if re.search(expression, name)}
        if not matches:
            raise UserError(
                f"{key} has the pattern '{pattern}', which matches no weight. The names start "
                f"with {some_of(_groups(names), 12)}; tfspk-inspect --weights lists them."
            )
        found |= matches
    return found


def _same_classes(card: Card, old: Card) -> bool:
    """Whether the new classes are the first of the old ones."""
    speeds, old_speeds = (
        each.params.augment.class_speeds[: each.params.classes_per_label] for each in (card, old)
    )
    return card.labels == old.labels and speeds == old_speeds[: len(speeds)]


def _report(fate: str, names: list[str]) -> None:
    log.info("  %4d weights %s: %s", len(names), fate, some_of(_groups(names), 6))
    log.debug("\n".join(f"         {name}" for name in names))


def _groups(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys("/".join(name.split("/")[:2]) for name in names))

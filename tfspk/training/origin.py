"""Which model a run started from, so that resuming it cannot pass for starting from another."""

import logging
from pathlib import Path

from tfspk.artifacts.card import Card
from tfspk.artifacts.fingerprint import digest_of
from tfspk.base.errors import UserError
from tfspk.base.files import read_versioned, write_versioned
from tfspk.base.remote import url_of
from tfspk.framework import start_tensorflow
from tfspk.training.initial_model import InitialModel
from tfspk.training.run_folder import RunFolder

log = logging.getLogger(__name__)

ORIGIN, FORMAT_VERSION = "origin.json", 1


def record_origin(folder: RunFolder, initial: InitialModel | None) -> None:
    origin = {"model": None} if initial is None else _name(initial) | {"weights": _digest(initial)}
    write_versioned(folder.path / ORIGIN, FORMAT_VERSION, origin)


def require_same_origin(folder: RunFolder, initial: InitialModel) -> None:
    """The same name passes, though that model has trained on, and so do the same weights, moved."""
    asked = _name(initial)
    if (folder.path / ORIGIN).exists():
        origin = read_versioned(folder.path / ORIGIN, FORMAT_VERSION)
        if asked.items() <= origin.items():
            return
        if origin.get("model") and origin.get("weights") == _digest(initial):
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
        f"`init_from` is {asked['model']}, but {folder.location} exists, and started from {began}. "
        "For a new run, give another `run`, or `restart=True`. To resume, leave out `init_from`."
    )


def _may_descend(run: Card, model: Card | None) -> bool:
    """A run that has no record still credits the published weights that it began with."""
    if model is None or model.provenance is None:
        return True
    return run.provenance is not None and model.provenance.source in run.provenance.source


def _name(initial: InitialModel) -> dict[str, str]:
    stored = initial.stored
    location = initial.path if stored is None else stored.location
    checkpoint = "best" if stored is None or stored.checkpoint is None else str(stored.checkpoint)
    place = url_of(location) or str(Path(location).resolve())
    # A path that is not valid UTF-8 cannot be written as it is.
    return {"model": place.encode(errors="backslashreplace").decode(), "checkpoint": checkpoint}


def _digest(initial: InitialModel) -> str:
    if initial.card is not None and initial.card.weights_digest is not None:
        return initial.card.weights_digest
    start_tensorflow()

    from tfspk.training.fine_tuning import weights_of

    return digest_of(weights_of(initial)[0])

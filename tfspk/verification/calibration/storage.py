"""Where a model's calibration is kept.

A run or an export holds its own. A published model lies in a cache that all projects share and
anyone may clear, so its calibration is kept in the project's folder instead. A model
with none of its own may have one that ships with tfspk.
"""

import hashlib
import itertools
import logging
import os
import stat
from contextlib import nullcontext, suppress
from datetime import date
from functools import cache
from pathlib import Path

import platformdirs

from tfspk.artifacts.model_files import unpacked
from tfspk.artifacts.stored import EXPORT_CARD, StoredModel
from tfspk.base.errors import UserError
from tfspk.base.files import PRIVATE_FILE
from tfspk.verification.calibration.calibration import Calibration

log = logging.getLogger(__name__)

CALIBRATION = "calibration.json"
PROJECT_FOLDER = "tfspk-calibrations"
SHIPPED = Path(__file__).with_name("shipped")


def calibration_of(stored: StoredModel) -> Calibration | None:
    """The calibration that is kept for a model, whichever weights it was fitted on."""
    if stored.project is not None:
        rescue_from_cache(stored.path)
        for file in (calibration_file(stored), _rescued_file(stored.path)):
            if file.exists():
                return read_model_calibration(file)
    return calibration_inside(stored.path)


@cache
def shipped_calibration(fingerprint: str) -> Calibration | None:
    """The calibration that ships for the model with this fingerprint, however that is stored."""
    files = [file for file in SHIPPED.glob("*.json") if file.stem == fingerprint]
    return Calibration.read(files[0]) if files else None


def calibration_inside(model: Path) -> Calibration | None:
    """The calibration in a run, a SavedModel, or an ONNX or TFLite file."""
    folder = model / EXPORT_CARD if (model / EXPORT_CARD).is_dir() else model
    with unpacked(model) if model.is_file() else nullcontext(folder) as card:
        return read_model_calibration(card / CALIBRATION) if (card / CALIBRATION).exists() else None


def read_model_calibration(file: Path) -> Calibration:
    try:
        calibration = Calibration.read(file)
        if calibration.fingerprint is None:
            raise UserError(f"{file} does not say which model it was fitted on.", path=file)
    except UserError as error:
        remedy = f"{error.remedy} To use the model without it, delete that file.".strip()
        raise UserError(error.cause, remedy, path=file, code=error.code) from error
    return calibration


def calibration_file(stored: StoredModel) -> Path:
    """The file that a new calibration is written to. An ONNX or TFLite export is that file."""
    if stored.project is not None:
        return stored.project / PROJECT_FOLDER / f"{stored.path.name}.json"
    if stored.file_kind is not None:
        return stored.path
    return (stored.path / EXPORT_CARD if stored.is_export else stored.path) / CALIBRATION


def store_calibration(stored: StoredModel, calibration: Calibration) -> None:
    """Writes it in one step, and keeps a copy of the calibration that it replaces."""
    file = calibration_file(stored)
    with stored.editing_card() as folder:
        target = file if stored.file_kind is None else folder / CALIBRATION
        earlier = read_model_calibration(target) if target.exists() else None
        if earlier is not None and earlier != calibration:
            keep_replaced(_place_for_replaced(stored), earlier)
        gains_voices = calibration.people and not (earlier and earlier.people)
        if gains_voices and file.exists() and file.stat().st_mode & stat.S_IROTH:
            file.chmod(PRIVATE_FILE)  # Its mode was chosen when it held no voices.
        calibration.write(target)


def keep_replaced(beside: Path, calibration: Calibration) -> None:
    """Stores a dated copy of a calibration that is about to be replaced, beside a model or file."""
    stem = f"{beside.name.removesuffix('.json')}.replaced-{date.today()}"
    names = (beside.with_name(f"{stem}-{number}.json") for number in itertools.count(1))
    calibration.write(path := next(name for name in names if not name.exists()))
    log.info("The earlier calibration is kept in %s.", path)


def rescue_from_cache(entry: Path) -> None:
    """Moves a calibration that an earlier tfspk stored in the cache to the user's data folder."""
    found, safe = entry / EXPORT_CARD / CALIBRATION, _rescued_file(entry)
    if not found.exists():
        return
    # Another process may be moving it too, and in a read-only cache it stays and applies there.
    with suppress(OSError, UserError):
        calibration = read_model_calibration(found)
        if safe.exists() and (earlier := read_model_calibration(safe)) != calibration:
            keep_replaced(safe, earlier)
        calibration.write(safe)
        found.unlink()
        log.warning(
            "Moved this model's calibration out of the cache, where clearing would lose it, to %s. "
            "It still applies, in every project that has no calibration of its own in %s/.",
            safe,
            PROJECT_FOLDER,
        )


def _rescued_file(entry: Path) -> Path:
    """Two caches may have been two projects, so they do not share a folder."""
    cache = hashlib.sha256(os.fsencode(entry.resolve().parent)).hexdigest()[:12]
    return platformdirs.user_data_path("tfspk") / "calibrations" / cache / f"{entry.name}.json"


def _place_for_replaced(stored: StoredModel) -> Path:
    if stored.mirror is not None:  # The local copy of a model in an object store is temporary.
        return Path.cwd() / PROJECT_FOLDER / Path(stored.location).name
    if stored.is_export and stored.project is None:  # An export is handed on whole.
        return stored.path.absolute()
    return calibration_file(stored)

"""A model's calibration on disk: where it lies, and which weights it was fitted on.

A run or an export holds its own. A published model lies in a cache that all projects share and
anyone may clear, so its calibration is kept in the project's folder instead.
"""

from __future__ import annotations

import hashlib
import itertools
import logging
import os
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs

from tfspk.base.errors import UserError
from tfspk.base.files import read_versioned, write_versioned

if TYPE_CHECKING:
    from tfspk.verification.calibration.calibration import Calibration

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
PROJECT_FOLDER = "tfspk-calibrations"

_IN_A_CACHE_ENTRY = "assets.extra/calibration.json"


@dataclass(frozen=True)
class ModelCalibration:
    """Attributes:
    fingerprint: The `Card.fingerprint` of the only model that `fitted` holds for.
    vad: Whether pauses were cut out of the clips first.
    """

    fingerprint: str
    fitted: Calibration
    vad: bool = False

    def write(self, path: Path) -> None:
        tie = {"fingerprint": self.fingerprint, "vad": self.vad}
        write_versioned(path, FORMAT_VERSION, tie | self.fitted.to_json(), private=True)

    @classmethod
    def read(cls, path: Path) -> ModelCalibration:
        from tfspk.verification.calibration.calibration import (
            Calibration,
        )  # Late: most cards need no NumPy.

        try:
            content = read_versioned(path, FORMAT_VERSION)
            fingerprint, vad = content.pop("fingerprint", None), content.pop("vad", None)
            if not isinstance(fingerprint, str) or not isinstance(vad, bool):
                raise UserError(f"{path} does not say which model it was fitted on.")
            return cls(fingerprint, Calibration.from_json(content, str(path)), vad)
        except UserError as error:
            raise UserError(f"{error} To use the model without it, delete that file.") from error


def keep_replaced(model_path: Path, calibration: ModelCalibration) -> Path:
    """Stores a dated copy beside `model_path` of a calibration that is about to be replaced."""
    stem = f"{model_path.name.removesuffix('.json')}.replaced-{date.today()}"
    names = (model_path.with_name(f"{stem}-{number}.json") for number in itertools.count(1))
    path = next(name for name in names if not name.exists())
    calibration.write(path)
    log.info("The earlier calibration is kept in %s.", path)
    return path


def project_file(entry: Path) -> Path:
    """Where the project in the current folder keeps its calibration of a cached model."""
    return Path.cwd() / PROJECT_FOLDER / f"{entry.name}.json"


def rescued_file(entry: Path) -> Path:
    """Where a calibration that was found in this cache entry is kept. Caches do not share one."""
    cache = hashlib.sha256(os.fsencode(entry.resolve().parent)).hexdigest()[:12]
    return platformdirs.user_data_path("tfspk") / "calibrations" / cache / f"{entry.name}.json"


def rescue_from_cache(entry: Path) -> None:
    """Moves a calibration that an earlier tfspk stored in the cache to the user's data folder."""
    found, safe = entry / _IN_A_CACHE_ENTRY, rescued_file(entry)
    if not found.exists():
        return
    # Another process may be moving it too, and in a read-only cache it stays and applies there.
    with suppress(OSError, UserError):
        calibration = ModelCalibration.read(found)
        if safe.exists() and (earlier := ModelCalibration.read(safe)) != calibration:
            keep_replaced(safe, earlier)
        calibration.write(safe)
        found.unlink()
        log.warning(
            "Moved this model's calibration out of the cache, where clearing would lose it, to %s. "
            "It still applies, in every project that has no calibration of its own in %s/.",
            *(safe, PROJECT_FOLDER),
        )

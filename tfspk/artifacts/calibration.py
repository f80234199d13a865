"""A calibration as it is stored with a model: tied to the embeddings that it was fitted on."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tfspk.base.errors import UserError
from tfspk.base.files import read_versioned, write_versioned

if TYPE_CHECKING:
    from tfspk.scoring.calibration import Calibration

FORMAT_VERSION = 2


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
        write_versioned(path, FORMAT_VERSION, tie | self.fitted.to_json())

    @classmethod
    def read(cls, path: Path) -> ModelCalibration:
        from tfspk.scoring.calibration import Calibration  # Late: most cards need no NumPy.

        try:
            content = read_versioned(path, FORMAT_VERSION)
            fingerprint, vad = content.pop("fingerprint", None), content.pop("vad", None)
            if not isinstance(fingerprint, str) or not isinstance(vad, bool):
                raise UserError(f"{path} does not say which model it was fitted on.")
            return cls(fingerprint, Calibration.from_json(content, str(path)), vad)
        except UserError as error:
            raise UserError(f"{error} To use the model without it, delete that file.") from error

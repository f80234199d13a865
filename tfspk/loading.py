"""Opening a model for use."""

from collections.abc import Sequence
from os import PathLike, fspath
from pathlib import Path

from tfspk.evaluation.calibrating import calibrate, calibration_trials, require_served_node
from tfspk.runtime.model import Model
from tfspk.scoring.calibration import Calibration

_Path = str | PathLike[str]


class LoadedModel(Model):
    def calibrate(
        self,
        data: _Path,
        trials: _Path | None = None,
        *,
        far: float = 0.01,
        quality: Sequence[str] = (),
        allow_commands: bool = False,
    ) -> Calibration:
        """Fits a calibration and stores it with the model, as `tfspk-calibrate` does."""
        stored, embedder = self._verifier.stored, self._verifier.embedder
        require_served_node(stored, embedder.card.params.embedding.node)
        listed = None if trials is None else Path(trials)
        chosen = calibration_trials(stored, fspath(data), listed, far, allow_commands)
        measures = [quality] if isinstance(quality, str) else quality
        fitted = calibrate(stored, embedder, chosen, far, measures)
        self._verifier.adopt(fitted)
        return fitted.fitted

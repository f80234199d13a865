"""The path under which the first release's manual imports `fit_calibration`."""

from tfspk.scoring.calibration import fit_calibration

__all__ = ["fit_calibration"]

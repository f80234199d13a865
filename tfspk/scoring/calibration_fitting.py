"""The manual's import path for `fit_calibration`, which lives with the rest of calibration."""

from tfspk.verification.calibration.fitting import fit_calibration

__all__ = ["fit_calibration"]

"""A model and a corpus give figures, or a calibration."""

"""Front ends: waveform to features, as layers, so that every use of a model gets the same ones."""

from tfspk.models.frontends.processing import FeatureProcessing
from tfspk.models.frontends.spectra import build_frontend

__all__ = ["FeatureProcessing", "build_frontend"]

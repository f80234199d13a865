"""Front ends: waveform to features, as layers, so that every use of a model gets the same ones."""

from tfspk.config import frontends as options
from tfspk.models.frontends.framing import Frontend
from tfspk.models.frontends.kaldi import Fbank, Mfcc
from tfspk.models.frontends.processing import FeatureProcessing
from tfspk.models.frontends.spectra import Mel, Spectrum

__all__ = ["FRONTENDS", "FeatureProcessing", "Frontend", "build_frontend"]

FRONTENDS: dict[type, type[Frontend]] = {
    options.Fbank: Fbank,
    options.Mfcc: Mfcc,
    options.Mel: Mel,
    options.Spectrum: Spectrum,
}


def build_frontend(chosen: options.Frontend) -> Frontend:
    return FRONTENDS[type(chosen)](chosen, name="frontend")

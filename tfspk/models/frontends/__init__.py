"""Front ends: waveform to features, as layers, so that every use of a model gets the same ones."""

from tfspk.config.frontends import Frontend
from tfspk.models.frontends import spectra
from tfspk.models.frontends.processing import FeatureProcessing

__all__ = ["FeatureProcessing", "build_frontend"]

_LAYERS = {
    "fbank": spectra.FbankLayer,
    "mfcc": spectra.MfccLayer,
    "mel": spectra.MelLayer,
    "spectrum": spectra.SpectrumLayer,
}


def build_frontend(options: Frontend) -> spectra.FrontendLayer:
    return _LAYERS[options.type](options, name="frontend")

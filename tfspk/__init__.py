"""Verify, identify and diarize speakers, and train, measure and export the models that do.

The names here are the public API: a function for each command, and what they take and return. Each
is imported at first use, and TensorFlow only by a job that needs it.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from tfspk import framework as framework  # It lends TensorFlow's file systems to the readers.
from tfspk.base.errors import UserError
from tfspk.base.system import fit_libraries_to_quota, missing_package, require_supported_system
from tfspk.base.telemetry import switch_off_telemetry

__version__ = "0.1.0"

# The libraries read these settings as they load, whichever module comes to import them.
switch_off_telemetry()
fit_libraries_to_quota()

_HOMES = {
    "loading": (
        "load",
        "extract",
        "evaluate",
        "calibrate",
        "diarize",
        "export",
        "cluster",
        "audit",
    ),
    "curation.clustering": ("Clustering",),
    "curation.findings": ("Audit",),
    "analysis.doctor": ("doctor",),
    "preparing": ("prepare", "Prepared"),
    "preparation.download": ("download",),
    "runtime.verdicts": ("Voiceprint", "Verdict", "Identification"),
    "runtime.screening": ("NoSpeech",),
    "runtime.mix_ups": ("SuspectClips", "Finding"),
    "runtime.model": ("Model",),
    "runtime.gallery": ("Gallery",),
    "diarization.turns": ("Diarization", "Turn"),
    "diarization.error_rates": ("score_turns",),
    "scoring.score": ("score",),
    "scoring.backend_training": ("train_backend", "adapt_backend", "calibrate_backend"),
    "scoring.evaluation": ("Evaluation",),
    "evaluation.labels": ("ClassFigures", "TagFigures", "AnomalyFigures"),
    "importing.importer": ("import_model",),
    "importing.catalogue": ("published_models",),
    "training.job": ("train",),
    "analysis.rate_finder": ("find_lr",),
    "analysis.inspection": ("inspect",),
    "analysis.pictures": ("plot",),
    "config.registry": ("register",),
}
__all__ = ["UserError"]
__all__ += [name for names in _HOMES.values() for name in names]

if TYPE_CHECKING:
    from tfspk.analysis.doctor import doctor as doctor
    from tfspk.analysis.inspection import inspect as inspect
    from tfspk.analysis.pictures import plot as plot
    from tfspk.analysis.rate_finder import find_lr as find_lr
    from tfspk.api import audit as audit
    from tfspk.api import calibrate as calibrate
    from tfspk.api import cluster as cluster
    from tfspk.api import diarize as diarize
    from tfspk.api import evaluate as evaluate
    from tfspk.api import export as export
    from tfspk.api import extract as extract
    from tfspk.api import load as load
    from tfspk.config.registry import register as register
    from tfspk.curation.clustering import Clustering as Clustering
    from tfspk.curation.findings import Audit as Audit
    from tfspk.diarization.error_rates import score_turns as score_turns
    from tfspk.diarization.turns import Diarization as Diarization
    from tfspk.diarization.turns import Turn as Turn
    from tfspk.evaluation.labels import AnomalyFigures as AnomalyFigures
    from tfspk.evaluation.labels import ClassFigures as ClassFigures
    from tfspk.evaluation.labels import TagFigures as TagFigures
    from tfspk.evaluation.score import score as score
    from tfspk.importing.catalogue import published_models as published_models
    from tfspk.importing.importer import import_model as import_model
    from tfspk.preparation.download import download as download
    from tfspk.preparing import Prepared as Prepared
    from tfspk.preparing import prepare as prepare
    from tfspk.scoring.backend_training import adapt_backend as adapt_backend
    from tfspk.scoring.backend_training import calibrate_backend as calibrate_backend
    from tfspk.scoring.backend_training import train_backend as train_backend
    from tfspk.scoring.evaluation import Evaluation as Evaluation
    from tfspk.training.job import train as train
    from tfspk.verification.gallery import Gallery as Gallery
    from tfspk.verification.mix_ups import Finding as Finding
    from tfspk.verification.mix_ups import SuspectClips as SuspectClips
    from tfspk.verification.model import Model as Model
    from tfspk.verification.verdict import Identification as Identification
    from tfspk.verification.verdict import Verdict as Verdict
    from tfspk.verification.verdict import Voiceprint as Voiceprint
    from tfspk.verification.voiceprint import NoSpeech as NoSpeech
else:

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                require_supported_system()
                try:
                    return getattr(import_module(f"tfspk.{module}"), name)
                except ModuleNotFoundError as error:
                    raise missing_package(error) from error
        raise AttributeError(f"module 'tfspk' has no attribute '{name}'")

    def __dir__() -> list[str]:
        return [*globals(), *__all__]

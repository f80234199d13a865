"""Verify, identify and diarize speakers, and train, measure and export the models that do.

The names in __init__.pyi are the public API: a function for each command, and what they take and
return. Each is imported at first use, and TensorFlow only by a job that needs it.
"""

import lazy_loader

from tfspk import framework as framework  # It lends TensorFlow's file systems to the readers.
from tfspk.base.system import fit_libraries_to_quota, missing_package, require_supported_system
from tfspk.base.telemetry import switch_off_telemetry

__version__ = "0.1.0"

# The libraries read these settings as they load, whichever module comes to import them.
switch_off_telemetry()
fit_libraries_to_quota()

_lazy_attribute, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name in __all__:
        require_supported_system()
    try:
        return _lazy_attribute(name)
    except ModuleNotFoundError as error:
        raise missing_package(error) from error

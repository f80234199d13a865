"""Parameters: frozen dataclasses, loaded strictly from JSON or YAML.

The comment beside or above a field is that key's meaning in docs/parameters.md.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tfspk.config.params import Params, ParamsSource, params_from_dict
from tfspk.config.schema import to_dict

if TYPE_CHECKING:
    from tfspk.config.loading import load_params, recipe_name

__all__ = ["Params", "ParamsSource", "load_params", "params_from_dict", "recipe_name", "to_dict"]


def __getattr__(name: str) -> Any:
    """Imports `loading` late, so that opening a model does not wait for the YAML parser."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("tfspk.config.loading"), name)

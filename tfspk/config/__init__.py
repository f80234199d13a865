"""Parameters: frozen dataclasses, loaded strictly from JSON or YAML. No TensorFlow."""

from tfspk.config.loading import ParamsSource, load_params, params_from_dict, recipe_name
from tfspk.config.params import Params
from tfspk.config.schema import to_dict

__all__ = ["Params", "ParamsSource", "load_params", "params_from_dict", "recipe_name", "to_dict"]

"""Keras's optimizers, set up for gradients that the step has already reduced and clipped."""

from collections.abc import Mapping
from functools import partial

import keras

from tfspk.config.training import Optimizer
from tfspk.training.muon import Muon

_EPSILON = 1e-8  # As in TensorFlow 1 and PyTorch, whose settings the recipes take over.


def build_optimizer(
    options: Optimizer, variables: Mapping[str, keras.Variable]
) -> keras.optimizers.Optimizer:
    rate = options.learning_rate
    if options.type == "sgd":
        optimizer = keras.optimizers.SGD(rate, options.momentum, options.nesterov, name="sgd")
    elif options.type == "adam":
        optimizer = keras.optimizers.Adam(rate, options.momentum, epsilon=_EPSILON, name="adam")
    else:
        kernels = [each for name, each in variables.items() if _is_kernel(name, each)]
        kind = partial(Muon, kernels) if options.type == "muon" else keras.optimizers.AdamW
        optimizer = kind(
            rate, options.weight_decay, options.momentum, epsilon=_EPSILON, name=options.type
        )
        vectors = [each for each in variables.values() if not _is_matrix(each)]
        optimizer.exclude_from_weight_decay(vectors)
    # Keras would sum over the replicas again, and has no public way to say that it is done.
    if not hasattr(optimizer, "_all_reduce_sum_gradients"):
        raise RuntimeError(f"tfspk does not support Keras {keras.__version__}.")
    optimizer._all_reduce_sum_gradients = list
    optimizer.build(list(variables.values()))
    return optimizer


def l2_scales(options: Optimizer, variables: Mapping[str, keras.Variable]) -> dict[str, float]:
    """The s in the loss term s/2 * sum(w^2), by weight."""
    if options.decoupled_decay:
        return {}
    own = options.objective_weight_decay
    scales = {
        name: own if own is not None and name.startswith("objective/") else options.weight_decay
        for name, variable in variables.items()
        if _is_matrix(variable)
    }
    return {name: scale for name, scale in scales.items() if scale}


def _is_matrix(variable: keras.Variable) -> bool:
    """Biases and normalisation gains do not decay."""
    return len(variable.shape) > 1


def _is_kernel(name: str, variable: keras.Variable) -> bool:
    """A linear map of the network. Class vectors are a table, of which a step touches few rows."""
    return _is_matrix(variable) and not name.startswith("objective/")

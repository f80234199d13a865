"""Weights: the names that checkpoints and exports use, initial values, and low-rank factors."""

import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Lock

import keras
import numpy as np

from tfspk.base.errors import UserError

_seeding = Lock()
_is_seeded = ContextVar("tfspk_is_seeded", default=False)


def local_path(path: str) -> str:
    """A Keras path without the model's own name: `encoder/layer1/conv/kernel`."""
    return path.removeprefix("model/")


def named_weights(*layers: keras.layers.Layer) -> dict[str, keras.Variable]:
    weights = [weight for layer in layers for weight in layer.weights]
    named = {local_path(weight.path): weight for weight in weights}
    if len(named) != len(weights):
        raise ValueError("Two weights share a path: give each sub-layer a name of its own.")
    return named


def layers_of(model: keras.layers.Layer) -> list[keras.layers.Layer]:
    """Every layer inside `model` that has been called, at any depth."""
    return [layer for layer in model._flatten_layers(include_self=False) if layer.path]


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Weights made in this block depend on `seed` alone. A nested block does not reseed.

    Keras's initialisers take their seeds from Python's generator, and a plug-in's may use NumPy's.
    Both are left as they were found.
    """
    if _is_seeded.get():
        yield
        return
    with _seeding:
        states, token = (random.getstate(), np.random.get_state()), _is_seeded.set(True)
        random.seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            _is_seeded.reset(token)
            random.setstate(states[0])
            np.random.set_state(states[1])


def rank_for_share(kernel: np.ndarray, share: float) -> int:
    """The lowest rank that keeps this share of the sum of the singular values."""
    values = np.linalg.svd(kernel.reshape(-1, kernel.shape[-1]), compute_uv=False)
    return int(np.searchsorted(np.cumsum(values) / values.sum(), share)) + 1


def factor_kernels(
    weights: Mapping[str, np.ndarray], ranks: Mapping[str, int]
) -> dict[str, np.ndarray]:
    """`weights`, with the `kernel` of each layer in `ranks` as `kernel_in` and `kernel_out`."""
    factored = dict(weights)
    for layer, rank in ranks.items():
        if (kernel := factored.pop(f"{layer}/kernel", None)) is None:
            continue
        left, values, right = np.linalg.svd(kernel.reshape(-1, kernel.shape[-1]), False)
        if rank > len(values):
            cause = f"low_rank.{layer} is {rank}, but that layer's rank is {len(values)}."
            raise UserError(cause, code="invalid_parameter")
        # Splitting the singular values evenly keeps both factors' gradients on one scale.
        roots = np.sqrt(values[:rank])
        factored[f"{layer}/kernel_in"] = (left[:, :rank] * roots).reshape(*kernel.shape[:-1], rank)
        factored[f"{layer}/kernel_out"] = roots[:, np.newaxis] * right[:rank]
    return factored

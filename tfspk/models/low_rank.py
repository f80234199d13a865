"""Factors a trained kernel into two thinner ones by its singular values."""

from collections.abc import Mapping

import numpy as np

from tfspk.base.errors import UserError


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
            raise UserError(f"low_rank.{layer} is {rank}, but that layer's rank is {len(values)}.")
        # Splitting the singular values evenly keeps both factors' gradients on one scale.
        roots = np.sqrt(values[:rank])
        factored[f"{layer}/kernel_in"] = (left[:, :rank] * roots).reshape(*kernel.shape[:-1], rank)
        factored[f"{layer}/kernel_out"] = roots[:, np.newaxis] * right[:rank]
    return factored

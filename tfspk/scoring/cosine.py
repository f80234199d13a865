"""Cosine scoring, in chunks so that memory does not grow with the trial list."""

import numpy as np
from numpy.typing import NDArray

from tfspk.scoring.embeddings import Embeddings
from tfspk.scoring.trials import Trials

# Small enough for both sides of a chunk to stay in the processor's cache.
_PAIRS_IN_A_CHUNK = 512


def cosine_scores(embeddings: Embeddings, trials: Trials) -> NDArray[np.float32]:
    """`[trials]` cosines. An all-zero embedding scores 0 against anything."""
    unit = unit_length(embeddings.vectors[trials.rows_in(embeddings.ids, "The embedding table")])
    return paired_products(unit, unit, trials.enrol, trials.test)


def unit_length(vectors: NDArray) -> NDArray:
    """Each row of `[count, size]` scaled to length 1; rows of zeros stay."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
    return vectors / np.where(lengths > 0, lengths, 1).astype(vectors.dtype)[:, None]


def paired_products(
    left: NDArray, right: NDArray, left_rows: NDArray, right_rows: NDArray
) -> NDArray:
    """`[pairs]`, the dot product of `left[left_rows[i]]` and `right[right_rows[i]]`."""
    products = np.empty(len(left_rows), dtype=np.result_type(left, right))
    for start in range(0, len(products), _PAIRS_IN_A_CHUNK):
        chunk = slice(start, start + _PAIRS_IN_A_CHUNK)
        products[chunk] = np.einsum("ij,ij->i", left[left_rows[chunk]], right[right_rows[chunk]])
    return products

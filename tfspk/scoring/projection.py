"""What happens to embeddings before they are compared: centring, LDA, length normalisation."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.scoring.cosine import unit_length
from tfspk.scoring.embeddings import read_embeddings
from tfspk.scoring.kaldi_objects import read_object, write_object


def read_mean(path: Path) -> NDArray[np.float64]:
    """`[size]`: a Kaldi vector, or the mean of the embeddings in an .npz, .ark or .scp file."""
    if path.suffix.lower() in (".npz", ".ark", ".scp"):
        return mean_of(read_embeddings(path).vectors)
    return read_object(path, [1], "a mean vector")[0]


def read_transform(path: Path) -> NDArray[np.float64]:
    """`[new size, size]`, or `[new size, size + 1]` with an offset in the last column."""
    return read_object(path, [2], "a transform")[0]


def write_array(path: Path, array: NDArray, text: bool = False) -> None:
    """Writes a mean or a transform as Kaldi does, in single precision."""
    write_object(path, [array.astype(np.float32)], text)


def mean_of(vectors: NDArray) -> NDArray[np.float64]:
    return vectors.mean(axis=0, dtype=np.float64)


def project(vectors: NDArray, mean: NDArray | None, transform: NDArray | None) -> NDArray:
    """`[count, size]` vectors centred, transformed and scaled to length 1, in their precision."""
    size = vectors.shape[1]
    if mean is not None:
        if len(mean) != size:
            raise UserError(
                f"The mean has {len(mean)} values and the embeddings have {size}. "
                "Use a mean made from the same model's embeddings."
            )
        vectors = vectors - mean.astype(vectors.dtype)
    if transform is not None:
        if transform.shape[1] not in (size, size + 1):
            raise UserError(
                f"The transform has {transform.shape[1]} columns and the embeddings have {size} "
                "values. Use a transform trained on the same model's embeddings."
            )
        transform = transform.astype(vectors.dtype)
        vectors = vectors @ transform[:, :size].T
        if transform.shape[1] > size:
            vectors += transform[:, size]
    return unit_length(vectors)

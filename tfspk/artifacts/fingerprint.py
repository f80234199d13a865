"""Tells whether two models give the same embeddings. No TensorFlow."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tfspk.config import Params, to_dict
from tfspk.config.schema import flatten

if TYPE_CHECKING:
    from numpy.typing import NDArray

_SECTIONS = ("frontend", "features", "encoder", "pooling", "embedding")
_ONLY_IN_TRAINING = ("dropout", "dither")


def digest_of(weights: Mapping[str, NDArray]) -> str:
    """The SHA-256 of the weights that make an embedding. An export may lack the objective's."""
    digest = hashlib.sha256()
    for name in sorted(name for name in weights if not name.startswith("objective/")):
        digest.update(f"{name}{weights[name].shape}".encode())
        digest.update(weights[name].astype("<f4").tobytes())
    return digest.hexdigest()


def fingerprint_of(params: Params, weights_digest: str) -> str:
    """16 hexadecimal digits for the weights and every setting from waveform to embedding."""
    settings = {name: _chosen(getattr(params, name)) for name in _SECTIONS}
    described = json.dumps([weights_digest, settings], sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest()[:16]


def _chosen(section: Any) -> dict[str, Any]:
    """Defaults are left out, so that a key added by a later tfspk orphans no gallery."""
    defaults = flatten(to_dict(type(section)())) | {"type": None}
    return {
        key: value
        for key, value in flatten(to_dict(section)).items()
        if value != defaults.get(key) and not key.endswith(_ONLY_IN_TRAINING)
    }

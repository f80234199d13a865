"""Moves PyTorch's tensors to tfspk's names and axes, and accounts for every one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError, some_of
from tfspk.config import Params, params_from_dict
from tfspk.importing.checkpoint import Checkpoint

Weights = dict[str, NDArray[np.float32]]

_NORM = {
    "weight": "gamma",
    "bias": "beta",
    "running_mean": "moving_mean",
    "running_var": "moving_variance",
}


@dataclass(frozen=True)
class Converted:
    params: Params
    weights: Weights


class WeightMap:
    """Each method takes their name for a layer, then ours. `network` names it in messages."""

    def __init__(self, checkpoint: Checkpoint, network: str, prefix: str = "") -> None:
        self.path, self.network, self.prefix = checkpoint.path, network, prefix
        self.left = dict(checkpoint.tensors)
        self.weights: Weights = {}

    def has(self, theirs: str) -> bool:
        return self.prefix + theirs in self.left

    def size(self, theirs: str) -> int:
        """The length of a tensor's first axis."""
        return len(np.atleast_1d(self._find(theirs)))

    def take(self, theirs: str, *shape: int) -> NDArray[np.float32]:
        name, tensor = self.prefix + theirs, self._find(theirs)
        if tensor.shape != shape:
            raise self._misfit(f"{name} has the shape {list(tensor.shape)}, not {list(shape)}")
        if not np.isfinite(tensor).all():
            raise UserError(f"{self.path}: {name} holds NaN or infinity. Use another checkpoint.")
        return self.left.pop(name)

    def linear(self, theirs: str, ours: str, *shape: int, bias: bool = True) -> None:
        """A dense layer or a convolution, whose `shape` is PyTorch's: `[out, in, *taps]`."""
        # Reversing the axes also puts time before frequency. Our dense kernels have one tap.
        kernel = self.take(f"{theirs}.weight", *shape).T
        self.weights[f"{ours}/kernel"] = kernel[np.newaxis] if len(shape) == 2 else kernel
        if bias:
            self.weights[f"{ours}/bias"] = self.take(f"{theirs}.bias", shape[0])

    def norm(self, theirs: str, ours: str, width: int) -> None:
        for their_part, our_part in _NORM.items():
            self.weights[f"{ours}/{our_part}"] = self.take(f"{theirs}.{their_part}", width)

    def finish(self, sections: Mapping[str, Any], ignored: tuple[str, ...] = ()) -> Converted:
        """`ignored` are the starts of names that only training used."""
        if unused := [name for name in self.left if not name.startswith(ignored)]:
            raise self._misfit(f"it also holds {some_of(unused)}")
        described = {"description": f"{self.network}, imported from {self.path.name}", **sections}
        return Converted(params_from_dict(described, f"{self.path} in tfspk's terms"), self.weights)

    def _find(self, theirs: str) -> NDArray[np.float32]:
        if not self.has(theirs):
            raise self._misfit(f"it lacks {self.prefix}{theirs}")
        return self.left[self.prefix + theirs]

    def _misfit(self, problem: str) -> UserError:
        return UserError(
            f"{self.path} does not fit {self.network}: {problem}. It is another variant of the "
            "network, or its settings belong to another model."
        )

"""Moves PyTorch's tensors to tfspk's names and axes, and accounts for every one."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError, some_of
from tfspk.config import Params, params_from_dict
from tfspk.importing.checkpoint import Checkpoint

Weights = dict[str, NDArray[np.float32]]

_SCALING = {"weight": "gamma", "bias": "beta"}
_STATISTICS = {"running_mean": "moving_mean", "running_var": "moving_variance"}


@dataclass(frozen=True)
class Converted:
    """`frontend` says in words whose features the network takes."""

    params: Params
    weights: Weights
    frontend: str


class WeightMap:
    """Each method takes their name for a layer, then ours. `network` names it in messages."""

    def __init__(self, checkpoint: Checkpoint, network: str, prefix: str = "") -> None:
        self.path, self.network, self.prefix = checkpoint.path, network, prefix
        self.left = dict(checkpoint.tensors)
        self.weights: Weights = {}

    def has(self, theirs: str) -> bool:
        return self.prefix + theirs in self.left

    def size(self, theirs: str, axis: int = 0) -> int:
        """0 if the tensor lacks that axis, which taking it will then name as a misfit."""
        shape = self._find(theirs).shape
        return shape[axis] if axis < len(shape) else 0

    def count(self, pattern: str, start: int = 0) -> int:
        """How many tensors `pattern` names, numbered from `start`. At least one is expected."""
        return next(i for i in count(1) if not self.has(pattern.format(start + i)))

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

    def norm(self, theirs: str, ours: str, width: int, affine: bool = True) -> None:
        for their_part, our_part in (_STATISTICS | _SCALING if affine else _STATISTICS).items():
            self.weights[f"{ours}/{our_part}"] = self.take(f"{theirs}.{their_part}", width)
        if (self.weights[f"{ours}/moving_variance"] < 0).any():
            raise UserError(f"{self.path}: {theirs} has a negative variance, so it is damaged.")

    def attention(self, first: str, second: str, width: int, hidden: int, context: bool) -> None:
        """Attentive pooling. With `context`, their first layer also reads the clip's statistics."""
        self.linear(first, "pooling/hidden", hidden, 3 * width if context else width, 1)
        self.linear(second, "pooling/scores", width, hidden, 1)
        if context:
            parts = np.split(self.weights["pooling/hidden/kernel"], [width], axis=1)
            self.weights["pooling/hidden/kernel"], self.weights["pooling/context/kernel"] = parts

    def finish(
        self, sections: Mapping[str, Any], frontend: str, ignored: tuple[str, ...] = ()
    ) -> Converted:
        """`ignored` are the starts of names that only training used."""
        if unused := [name for name in self.left if not name.startswith(ignored)]:
            raise self._misfit(f"it also holds {some_of(unused)}")
        described = {"description": f"{self.network}, imported from {self.path.name}", **sections}
        params = params_from_dict(described, f"{self.path} in tfspk's terms")
        return Converted(params, self.weights, frontend)

    def _find(self, theirs: str) -> NDArray[np.float32]:
        if not self.has(theirs):
            raise self._misfit(f"it lacks {self.prefix}{theirs}")
        return self.left[self.prefix + theirs]

    def _misfit(self, problem: str) -> UserError:
        return UserError(
            f"{self.path} does not fit {self.network}: {problem}. It is another variant of the "
            "network, or its settings belong to another model."
        )

"""What layers need to know of their surroundings, so that no `call` has to pass it along.

Each replica runs in a thread of its own, and so has its own context.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import tensorflow as tf

Converter = Literal["onnx", "tflite"]


@dataclass(frozen=True)
class Context:
    """The settings that apply to every layer while a model is built, traced or run.

    Attributes:
        keys: int64 `[batch, 2]`, a random seed for each segment, fixed by the run's seed, the step
            and the segment's place in the global batch. Dropout and dither need it in training.
        step: How many updates have been made.
        norm_momentum: The share of its stored statistics that a normalisation keeps at each step.
        synchronize_norm: Normalise with the statistics of all replicas' segments.
        compiled: Whether XLA compiles what is being traced.
        portable: Use only operations that run on any device, as an export must.
        converter: The format that the graph is traced for, where it is not TensorFlow's own.
        ranks: The rank of each layer, by path, that is to be built as two low-rank factors.
        view: How many segments SeNoT-Net cuts from a clip, and which of them it reads, in order.
    """

    keys: tf.Tensor | None = None
    step: tf.Tensor | int = 0
    norm_momentum: tf.Tensor | float = 0.9
    synchronize_norm: bool = False
    compiled: bool = False
    portable: bool = False
    converter: Converter | None = None
    ranks: Mapping[str, int] = field(default_factory=dict)
    view: tuple[int, tf.Tensor] | None = None


_current: ContextVar[Context | None] = ContextVar("tfspk_context", default=None)


def current() -> Context:
    return _current.get() or Context()


@contextmanager
def using(**changes: Any) -> Iterator[None]:
    """Changes fields of the context for the length of a `with` block."""
    token = _current.set(replace(current(), **changes))
    try:
        yield
    finally:
        _current.reset(token)


def gpu_kernels() -> bool:
    """Whether to use cuDNN's operations, rather than the forms that are fastest on a CPU."""
    return not current().portable and bool(tf.config.get_visible_devices("GPU"))

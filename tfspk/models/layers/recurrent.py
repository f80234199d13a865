"""The recurrent layers that Keras lacks or runs slowly. Both use plain operations only.

Each maps `[batch, frames, width]` to `[batch, frames, units]`. The inputs' share of every gate is
one matrix product over all frames, so the loop holds only what depends on the state.
"""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tfspk.models.layers.conv import Dense

State = tuple[tf.Tensor, ...]


class PeepholeLstm(keras.layers.Layer):
    """An LSTM whose gates also see the cell, with a forget bias of 1, as TensorFlow 1's.

    The columns are the input gate, forget gate, candidate and output gate.
    """

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units
        self.from_inputs = Dense(4 * units, name="inputs")

    def build(self, _: Any) -> None:
        self.recurrent = self.add_weight(name="kernel", shape=(self.units, 4 * self.units))
        self.peepholes = self.add_weight(name="peepholes", shape=(3, self.units))

    def call(self, frames: tf.Tensor) -> tf.Tensor:
        recurrent = tf.convert_to_tensor(self.recurrent)
        to_input, to_forget, to_output = tf.unstack(tf.convert_to_tensor(self.peepholes))

        def step(driven: tf.Tensor, hidden: tf.Tensor, cell: tf.Tensor) -> State:
            admit, forget, candidate, emit = tf.split(driven + hidden @ recurrent, 4, axis=1)
            admitted = tf.sigmoid(admit + to_input * cell) * tf.tanh(candidate)
            cell = tf.sigmoid(forget + 1 + to_forget * cell) * cell + admitted
            return tf.sigmoid(emit + to_output * cell) * tf.tanh(cell), cell

        return _scan(step, self.from_inputs(frames), self.units, states=2)


class Gru(keras.layers.Layer):
    """TensorFlow 1's GRU: the reset gate acts before the product, and both gates have a bias of 1.

    The columns are the reset gate, update gate and candidate.
    """

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units
        self.from_inputs = Dense(3 * units, name="inputs")

    def build(self, _: Any) -> None:
        self.recurrent = self.add_weight(name="kernel", shape=(self.units, 3 * self.units))

    def call(self, frames: tf.Tensor) -> tf.Tensor:
        sizes = [2 * self.units, self.units]
        to_gates, to_candidate = tf.split(tf.convert_to_tensor(self.recurrent), sizes, axis=1)

        def step(driven: tf.Tensor, hidden: tf.Tensor) -> State:
            gates, candidate = tf.split(driven, sizes, axis=1)
            reset, keep = tf.split(tf.sigmoid(gates + 1 + hidden @ to_gates), 2, axis=1)
            candidate = tf.tanh(candidate + (reset * hidden) @ to_candidate)
            return (candidate + keep * (hidden - candidate),)

        return _scan(step, self.from_inputs(frames), self.units, states=1)


def _scan(step: Callable[..., State], driven: tf.Tensor, units: int, states: int) -> tf.Tensor:
    """Runs `step(frame, *state)` from zeros, and returns the state's first part at each frame."""
    batch, count = driven.shape[0], tf.shape(driven)[1]
    inputs = tf.TensorArray(driven.dtype, count, element_shape=[batch, driven.shape[2]])
    inputs = inputs.unstack(tf.transpose(driven, [1, 0, 2]))

    def advance(time: tf.Tensor, outputs: tf.TensorArray, state: State) -> tuple[Any, ...]:
        state = step(inputs.read(time), *state)
        return time + 1, outputs.write(time, state[0]), state

    outputs = tf.TensorArray(driven.dtype, count, element_shape=[batch, units])
    zeros = tf.zeros([batch or tf.shape(driven)[0], units], driven.dtype)
    _, outputs, _ = tf.while_loop(
        lambda time, *_: time < count,
        advance,
        (0, outputs, (zeros,) * states),
        maximum_iterations=count,  # XLA sizes the gradient's buffers by it.
    )
    return tf.ensure_shape(tf.transpose(outputs.stack(), [1, 0, 2]), [*driven.shape[:2], units])

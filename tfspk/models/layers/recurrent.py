"""The recurrent layers that Keras lacks or runs slowly. All use plain operations only.

Each maps `[batch, frames, width]` to `[batch, frames, units]`. The inputs' share of every gate is
one matrix product over all frames, so the loop holds only what depends on the state.
"""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tfspk.models.layers.base import project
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


def lstm_on_cpu(lstm: keras.layers.LSTM, frames: tf.Tensor) -> tf.Tensor:
    """What the built `lstm` returns, with a backward pass of its own, for training on a CPU.

    The weights' gradient is one product over all frames, which automatic differentiation cannot
    arrange. In the loops the batch is the last axis: XLA repacks the right side of every product,
    so the weights go on the left.
    """
    kernel, recurrent, bias = (tf.cast(each.value, frames.dtype) for each in lstm.weights)
    outputs = _recur(tf.transpose(frames, [1, 2, 0]), kernel, recurrent, bias)
    return tf.transpose(outputs, [2, 0, 1])


@tf.custom_gradient
def _recur(
    inputs: tf.Tensor, kernel: tf.Tensor, recurrent: tf.Tensor, bias: tf.Tensor
) -> tuple[tf.Tensor, Callable[..., State]]:
    """`[frames, width, batch]` to `[frames, units, batch]`."""
    width, units = kernel.shape[0], recurrent.shape[0]
    no_gates = tf.zeros([4 * units, inputs.shape[2] or tf.shape(inputs)[2]], inputs.dtype)
    nothing, one = no_gates[:units], no_gates[:1] + 1
    # sigmoid(x) is (1 + tanh(x / 2)) / 2, so one tanh of one product squashes all four gates.
    scale = tf.repeat(tf.constant([0.5, 0.5, 1.0, 0.5], inputs.dtype), units)
    weights = tf.transpose(tf.concat([kernel, recurrent, bias[tf.newaxis]], axis=0) * scale)

    def forward(state: State, own: tf.Tensor) -> State:
        hidden, *_, earlier_cell = state
        gates = tf.tanh(weights @ tf.concat([own, hidden, one], axis=0))
        admit, forget, candidate, emit = _opened(gates)
        cell = forget * earlier_cell + admit * candidate
        squashed = tf.tanh(cell)
        return emit * squashed, gates, earlier_cell, squashed, cell

    outputs, *memory = _stacked_steps(forward, (nothing, no_gates, *[nothing] * 3), inputs, kept=4)

    def backward(state: State, *frame: tf.Tensor) -> State:
        (_, d_hidden, d_cell), (d_output, gates, earlier_cell, squashed) = state, frame
        admit, forget, candidate, emit = _opened(gates)
        d_hidden += d_output
        d_cell += d_hidden * emit * (1 - squashed * squashed)
        d_gates = [
            d_cell * candidate * admit * (1 - admit),
            d_cell * earlier_cell * forget * (1 - forget),
            d_cell * admit * (1 - candidate * candidate),
            d_hidden * squashed * emit * (1 - emit),
        ]
        d_driven = tf.concat(d_gates, axis=0)
        return tf.transpose(d_driven), recurrent @ d_driven, d_cell * forget

    def gradients(d_outputs: tf.Tensor) -> State:
        start = tf.transpose(no_gates), nothing, nothing
        (d_driven,) = _stacked_steps(backward, start, d_outputs, *memory, kept=1, reverse=True)
        d_inputs = tf.transpose(project(d_driven, tf.transpose(kernel)), [0, 2, 1])
        read = tf.concat([inputs, tf.pad(outputs[:-1], [[1, 0], [0, 0], [0, 0]])], axis=1)
        read = tf.reshape(tf.transpose(read, [1, 0, 2]), [width + units, -1])
        d_driven = tf.reshape(d_driven, [-1, 4 * units])
        d_kernel, d_recurrent = tf.split(read @ d_driven, [width, units])
        return d_inputs, d_kernel, d_recurrent, tf.reduce_sum(d_driven, axis=0)

    return outputs, gradients


def _opened(gates: tf.Tensor) -> State:
    admit, forget, candidate, emit = tf.split(gates, 4)
    return (1 + admit) * 0.5, (1 + forget) * 0.5, candidate, (1 + emit) * 0.5


def _stacked_steps(
    step: Callable[..., State],
    state: State,
    *sequences: tf.Tensor,
    kept: int,
    reverse: bool = False,
) -> State:
    """Runs `step(state, *frame)`, and stacks the first `kept` parts of each state."""
    count = tf.shape(sequences[0])[0]

    def advance(done: tf.Tensor, stacks: list[tf.TensorArray], state: State) -> tuple:
        time = count - 1 - done if reverse else done
        state = step(state, *(each[time] for each in sequences))
        return done + 1, [each.write(time, state[n]) for n, each in enumerate(stacks)], state

    stacks = [tf.TensorArray(each.dtype, count, element_shape=each.shape) for each in state[:kept]]
    _, stacks, _ = tf.while_loop(lambda done, *_: done < count, advance, (0, stacks, state))
    return tuple(each.stack() for each in stacks)

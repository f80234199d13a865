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

        def step(gate_inputs: tf.Tensor, hidden: tf.Tensor, cell: tf.Tensor) -> State:
            gates = gate_inputs + hidden @ recurrent
            in_gate, forget, candidate, out_gate = tf.split(gates, 4, axis=1)
            new_content = tf.sigmoid(in_gate + to_input * cell) * tf.tanh(candidate)
            cell = tf.sigmoid(forget + 1 + to_forget * cell) * cell + new_content
            return tf.sigmoid(out_gate + to_output * cell) * tf.tanh(cell), cell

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

        def step(gate_inputs: tf.Tensor, hidden: tf.Tensor) -> State:
            gates, candidate = tf.split(gate_inputs, sizes, axis=1)
            reset, keep = tf.split(tf.sigmoid(gates + 1 + hidden @ to_gates), 2, axis=1)
            candidate = tf.tanh(candidate + (reset * hidden) @ to_candidate)
            return (candidate + keep * (hidden - candidate),)

        return _scan(step, self.from_inputs(frames), self.units, states=1)


def _scan(step: Callable[..., State], gate_inputs: tf.Tensor, units: int, states: int) -> tf.Tensor:
    """Runs `step(frame, *state)` from zeros, and returns the state's first part at each frame."""
    batch, count = gate_inputs.shape[0], tf.shape(gate_inputs)[1]
    inputs = tf.TensorArray(gate_inputs.dtype, count, element_shape=[batch, gate_inputs.shape[2]])
    inputs = inputs.unstack(tf.transpose(gate_inputs, [1, 0, 2]))

    def advance(time: tf.Tensor, outputs: tf.TensorArray, state: State) -> tuple[Any, ...]:
        state = step(inputs.read(time), *state)
        return time + 1, outputs.write(time, state[0]), state

    outputs = tf.TensorArray(gate_inputs.dtype, count, element_shape=[batch, units])
    zeros = tf.zeros([batch or tf.shape(gate_inputs)[0], units], gate_inputs.dtype)
    _, outputs, _ = tf.while_loop(
        lambda time, *_: time < count,
        advance,
        (0, outputs, (zeros,) * states),
        maximum_iterations=count,  # XLA sizes the gradient's buffers by it.
    )
    frames = tf.transpose(outputs.stack(), [1, 0, 2])
    return tf.ensure_shape(frames, [*gate_inputs.shape[:2], units])


def lstm_on_cpu(lstm: keras.layers.LSTM, frames: tf.Tensor) -> tf.Tensor:
    """What the built `lstm` returns, with a backward pass of its own, for training on a CPU.

    The weights' gradient is one product over all frames, which automatic differentiation cannot
    arrange. In the loops the batch is the last axis: XLA repacks the right side of every product,
    so the weights go on the left.
    """
    kernel, recurrent, bias = (tf.cast(weight.value, frames.dtype) for weight in lstm.weights)
    outputs = _recur(tf.transpose(frames, [1, 2, 0]), kernel, recurrent, bias)
    return tf.transpose(outputs, [2, 0, 1])


@tf.custom_gradient
def _recur(
    inputs: tf.Tensor, kernel: tf.Tensor, recurrent: tf.Tensor, bias: tf.Tensor
) -> tuple[tf.Tensor, Callable[..., State]]:
    """`[frames, width, batch]` to `[frames, units, batch]`."""
    width, units = kernel.shape[0], recurrent.shape[0]
    zero_gates = tf.zeros([4 * units, inputs.shape[2] or tf.shape(inputs)[2]], inputs.dtype)
    zeros, one = zero_gates[:units], zero_gates[:1] + 1
    # sigmoid(x) is (1 + tanh(x / 2)) / 2, so one tanh of one product gives all four gates.
    scale = tf.repeat(tf.constant([0.5, 0.5, 1.0, 0.5], inputs.dtype), units)
    weights = tf.transpose(tf.concat([kernel, recurrent, bias[tf.newaxis]], axis=0) * scale)

    def forward(state: State, frame: tf.Tensor) -> State:
        hidden, *_, last_cell = state
        gates = tf.tanh(weights @ tf.concat([frame, hidden, one], axis=0))
        in_gate, forget, candidate, out_gate = _gate_values(gates)
        cell = forget * last_cell + in_gate * candidate
        tanh_cell = tf.tanh(cell)
        return out_gate * tanh_cell, gates, last_cell, tanh_cell, cell

    initial_state = zeros, zero_gates, zeros, zeros, zeros
    outputs, *saved = _stacked_steps(forward, initial_state, inputs, kept=4)

    def backward(state: State, *frame: tf.Tensor) -> State:
        (_, d_hidden, d_cell), (d_output, gates, last_cell, tanh_cell) = state, frame
        in_gate, forget, candidate, out_gate = _gate_values(gates)
        d_hidden += d_output
        d_cell += d_hidden * out_gate * (1 - tanh_cell * tanh_cell)
        d_gates = [
            d_cell * candidate * in_gate * (1 - in_gate),
            d_cell * last_cell * forget * (1 - forget),
            d_cell * in_gate * (1 - candidate * candidate),
            d_hidden * tanh_cell * out_gate * (1 - out_gate),
        ]
        d_gate_inputs = tf.concat(d_gates, axis=0)
        return tf.transpose(d_gate_inputs), recurrent @ d_gate_inputs, d_cell * forget

    def gradients(d_outputs: tf.Tensor) -> State:
        start = tf.transpose(zero_gates), zeros, zeros
        (d_gate_inputs,) = _stacked_steps(backward, start, d_outputs, *saved, kept=1, reverse=True)
        d_inputs = tf.transpose(project(d_gate_inputs, tf.transpose(kernel)), [0, 2, 1])
        operands = tf.concat([inputs, tf.pad(outputs[:-1], [[1, 0], [0, 0], [0, 0]])], axis=1)
        operands = tf.reshape(tf.transpose(operands, [1, 0, 2]), [width + units, -1])
        d_gate_inputs = tf.reshape(d_gate_inputs, [-1, 4 * units])
        d_kernel, d_recurrent = tf.split(operands @ d_gate_inputs, [width, units])
        return d_inputs, d_kernel, d_recurrent, tf.reduce_sum(d_gate_inputs, axis=0)

    return outputs, gradients


def _gate_values(gates: tf.Tensor) -> State:
    """Splits the tanh of all four gates, and turns three of them into sigmoids."""
    in_gate, forget, candidate, out_gate = tf.split(gates, 4)
    return (1 + in_gate) * 0.5, (1 + forget) * 0.5, candidate, (1 + out_gate) * 0.5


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
        state = step(state, *(sequence[time] for sequence in sequences))
        return done + 1, [stack.write(time, state[n]) for n, stack in enumerate(stacks)], state

    stacks = [tf.TensorArray(part.dtype, count, element_shape=part.shape) for part in state[:kept]]
    _, stacks, _ = tf.while_loop(lambda done, *_: done < count, advance, (0, stacks, state))
    return tuple(stack.stack() for stack in stacks)

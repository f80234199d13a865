"""Keras's LSTM for training on a CPU, with a backward pass written by hand.

The weights' gradient is one product over all frames, which automatic differentiation cannot
arrange. In the loops the batch is the last axis: XLA repacks the right side of every product, so
the weights go on the left.
"""

from collections.abc import Callable

import keras
import tensorflow as tf

from tfspk.models.layers.products import project

Tensors = tuple[tf.Tensor, ...]


def lstm_on_cpu(lstm: keras.layers.LSTM, frames: tf.Tensor) -> tf.Tensor:
    """What the built `lstm` returns for `[batch, frames, width]`: `[batch, frames, units]`."""
    kernel, recurrent, bias = (tf.cast(each.value, frames.dtype) for each in lstm.weights)
    outputs = _recur(tf.transpose(frames, [1, 2, 0]), kernel, recurrent, bias)
    return tf.transpose(outputs, [2, 0, 1])


@tf.custom_gradient
def _recur(
    inputs: tf.Tensor, kernel: tf.Tensor, recurrent: tf.Tensor, bias: tf.Tensor
) -> tuple[tf.Tensor, Callable[..., Tensors]]:
    """`[frames, width, batch]` to `[frames, units, batch]`."""
    width, units = kernel.shape[0], recurrent.shape[0]
    no_gates = tf.zeros([4 * units, inputs.shape[2] or tf.shape(inputs)[2]], inputs.dtype)
    nothing, one = no_gates[:units], no_gates[:1] + 1
    # sigmoid(x) is (1 + tanh(x / 2)) / 2, so one tanh of one product squashes all four gates.
    scale = tf.repeat(tf.constant([0.5, 0.5, 1.0, 0.5], inputs.dtype), units)
    weights = tf.transpose(tf.concat([kernel, recurrent, bias[tf.newaxis]], axis=0) * scale)

    def forward(state: Tensors, own: tf.Tensor) -> Tensors:
        hidden, *_, earlier_cell = state
        gates = tf.tanh(weights @ tf.concat([own, hidden, one], axis=0))
        admit, forget, candidate, emit = _opened(gates)
        cell = forget * earlier_cell + admit * candidate
        squashed = tf.tanh(cell)
        return emit * squashed, gates, earlier_cell, squashed, cell

    outputs, *memory = _scan(forward, (nothing, no_gates, *[nothing] * 3), inputs, kept=4)

    def backward(state: Tensors, *frame: tf.Tensor) -> Tensors:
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

    def gradients(d_outputs: tf.Tensor) -> Tensors:
        start = tf.transpose(no_gates), nothing, nothing
        (d_driven,) = _scan(backward, start, d_outputs, *memory, kept=1, reverse=True)
        d_inputs = tf.transpose(project(d_driven, tf.transpose(kernel)), [0, 2, 1])
        read = tf.concat([inputs, tf.pad(outputs[:-1], [[1, 0], [0, 0], [0, 0]])], axis=1)
        read = tf.reshape(tf.transpose(read, [1, 0, 2]), [width + units, -1])
        d_driven = tf.reshape(d_driven, [-1, 4 * units])
        d_kernel, d_recurrent = tf.split(read @ d_driven, [width, units])
        return d_inputs, d_kernel, d_recurrent, tf.reduce_sum(d_driven, axis=0)

    return outputs, gradients


def _opened(gates: tf.Tensor) -> Tensors:
    admit, forget, candidate, emit = tf.split(gates, 4)
    return (1 + admit) * 0.5, (1 + forget) * 0.5, candidate, (1 + emit) * 0.5


def _scan(
    step: Callable[..., Tensors],
    state: Tensors,
    *sequences: tf.Tensor,
    kept: int,
    reverse: bool = False,
) -> Tensors:
    """Runs `step(state, *frame)`, and stacks the first `kept` parts of each state."""
    count = tf.shape(sequences[0])[0]

    def advance(done: tf.Tensor, stacks: list[tf.TensorArray], state: Tensors) -> tuple:
        time = count - 1 - done if reverse else done
        state = step(state, *(each[time] for each in sequences))
        return done + 1, [each.write(time, state[n]) for n, each in enumerate(stacks)], state

    stacks = [tf.TensorArray(each.dtype, count, element_shape=each.shape) for each in state[:kept]]
    _, stacks, _ = tf.while_loop(lambda done, *_: done < count, advance, (0, stacks, state))
    return tuple(each.stack() for each in stacks)

"""Keras's LSTM for training on a CPU, with a backward pass written by hand.

Only the product with the state is made frame by frame. The input's share and both weight
gradients are each one product over all frames, which automatic differentiation cannot arrange.
"""

from collections.abc import Callable

import keras
import tensorflow as tf

from tfspk.models.layers.conv import project

Tensors = tuple[tf.Tensor, ...]


def lstm_on_cpu(lstm: keras.layers.LSTM, frames: tf.Tensor) -> tf.Tensor:
    """What the built `lstm` returns for `[batch, frames, width]`: `[batch, frames, units]`."""
    kernel, recurrent, bias = (tf.cast(each.value, frames.dtype) for each in lstm.weights)
    driven = project(tf.transpose(frames, [1, 0, 2]), kernel) + bias
    return tf.transpose(_recur(driven, recurrent), [1, 0, 2])


@tf.custom_gradient
def _recur(driven: tf.Tensor, recurrent: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Tensors]]:
    """`[frames, batch, 4 * units]` to `[frames, batch, units]`."""
    units = recurrent.shape[0]
    no_gates = tf.zeros_like(driven[0])
    nothing = no_gates[:, :units]

    def forward(state: Tensors, own: tf.Tensor) -> Tensors:
        hidden, cell, _ = state
        admit, forget, candidate, emit = tf.split(own + hidden @ recurrent, 4, axis=1)
        admit, forget, emit = map(tf.sigmoid, (admit, forget, emit))
        candidate = tf.tanh(candidate)
        cell = forget * cell + admit * candidate
        return emit * tf.tanh(cell), cell, tf.concat([admit, forget, candidate, emit], axis=1)

    outputs, cells, gates = _scan(forward, (nothing, nothing, no_gates), driven, kept=3)

    def gradients(d_outputs: tf.Tensor) -> Tensors:
        transposed = tf.transpose(recurrent)

        def backward(state: Tensors, *frame: tf.Tensor) -> Tensors:
            (d_next_gates, d_cell), (d_output, cell, earlier_cell, own_gates) = state, frame
            admit, forget, candidate, emit = tf.split(own_gates, 4, axis=1)
            d_hidden, squashed = d_output + d_next_gates @ transposed, tf.tanh(cell)
            d_cell += d_hidden * emit * (1 - squashed * squashed)
            d_gates = [
                d_cell * candidate * admit * (1 - admit),
                d_cell * earlier_cell * forget * (1 - forget),
                d_cell * admit * (1 - candidate * candidate),
                d_hidden * squashed * emit * (1 - emit),
            ]
            return tf.concat(d_gates, axis=1), d_cell * forget

        earlier_cells = tf.concat([nothing[tf.newaxis], cells[:-1]], axis=0)
        sequences = d_outputs, cells, earlier_cells, gates
        (d_driven,) = _scan(backward, (no_gates, nothing), *sequences, kept=1, reverse=True)
        earlier, later = tf.reshape(outputs[:-1], [-1, units]), d_driven[1:]
        return d_driven, tf.matmul(earlier, tf.reshape(later, [-1, 4 * units]), transpose_a=True)

    return outputs, gradients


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

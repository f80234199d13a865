import keras
import numpy as np
import pytest
import tensorflow as tf

from tfspk.models.layers.recurrent import lstm_on_cpu


@pytest.mark.parametrize("xla", [False, True])
def test_outputs_and_gradients_equal_those_of_keras(xla):
    lstm = keras.layers.LSTM(5, return_sequences=True, bias_initializer="random_normal")
    lstm.build((None, None, 3))

    def results(run, frames):
        with tf.GradientTape() as tape:
            tape.watch(frames)
            outputs = run(frames)
            loss = tf.reduce_sum(tf.sin(3 * outputs))
        return outputs, *tape.gradient(loss, [frames, *(weight.value for weight in lstm.weights)])

    own = tf.function(
        lambda frames: results(lambda inputs: lstm_on_cpu(lstm, inputs), frames),
        input_signature=[tf.TensorSpec([2, None, 3])],
        jit_compile=xla,
    )
    for count in (1, 9):
        frames = tf.random.stateless_normal([2, count, 3], [0, count])
        for found, expected in zip(own(frames), results(lstm, frames), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-5)

"""spknet's recurrent encoder."""

from typing import Any

import keras
import tensorflow as tf

from tfspk.config import encoders
from tfspk.models.encoders.base import Encoded, Encoder
from tfspk.models.layers import Dense, Dropout, Layer, context
from tfspk.models.layers.cpu_lstm import lstm_on_cpu
from tfspk.models.layers.masking import Lengths
from tfspk.models.layers.recurrent import PeepholeLstm


class Lstm(Encoder):
    """An optional dense layer with tanh, then LSTMs in one or both directions, with dropout."""

    def __init__(self, options: encoders.Lstm, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.projection = Dense(options.units, name="projection") if options.projection else None
        self.stack = [_Recurrent(options, name=f"layer{i + 1}") for i in range(options.layers)]

    def call(self, features: tf.Tensor, lengths: Lengths = None, training: bool = False) -> Encoded:
        frames = features if self.projection is None else tf.tanh(self.projection(features))
        for layer in self.stack:
            frames = layer(frames, lengths, training=training)
        return Encoded(frames, lengths, {})


class _Recurrent(Layer):
    def __init__(self, options: encoders.Lstm, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        names = ["forward", "backward"] if options.bidirectional else ["forward"]
        self.directions = [
            PeepholeLstm(options.units, name=name)
            if options.peepholes
            else keras.layers.LSTM(options.units, return_sequences=True, name=name)
            for name in names
        ]
        self.dropout = Dropout(options.dropout, name="dropout")

    def call(self, frames: tf.Tensor, lengths: Lengths, training: bool = False) -> tf.Tensor:
        # Padding comes last in each direction, so it never reaches a real frame: no mask needed.
        forward, *backward = self.directions
        outputs = [_run(forward, frames, training)]
        outputs += [
            _reverse(_run(lstm, _reverse(frames, lengths), training), lengths) for lstm in backward
        ]
        return self.dropout(tf.concat(outputs, axis=-1), training=training)


def _run(lstm: keras.layers.Layer, frames: tf.Tensor, training: bool) -> tf.Tensor:
    if isinstance(lstm, keras.layers.LSTM):
        if training and lstm.built and not context.gpu_kernels():
            return lstm_on_cpu(lstm, frames)
        lstm.use_cudnn = "auto" if context.gpu_kernels() else False
    return lstm(frames)


def _reverse(frames: tf.Tensor, lengths: Lengths) -> tf.Tensor:
    if lengths is None:
        return tf.reverse(frames, axis=[1])
    return tf.reverse_sequence(frames, lengths, seq_axis=1, batch_axis=0)

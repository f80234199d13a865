"""What the front ends share: cutting waveforms into frames, and the frames' spectra."""

from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfspk.models.layers import Layer, context
from tfspk.models.layers.masking import Lengths
from tfspk.models.layers.products import project


class Frontend(Layer):
    """Maps waveforms `[batch, samples]` in -1..1 to `[batch, frames, width]` and frame counts.

    Always float32. A waveform's features do not depend on the padding after it.
    """

    def __init__(self, options: Any, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.options = options

    def frames(self, extended: tf.Tensor) -> tf.Tensor:
        """`[batch, frames, frame_samples]`, from waveforms whose edges are already extended."""
        return tf.signal.frame(extended, self.options.frame_samples, self.options.hop_samples)

    def frame_counts(self, lengths: Lengths) -> Lengths:
        if lengths is None:
            return None
        spare = lengths + self.options.edge_samples - self.options.frame_samples
        return tf.maximum(spare // self.options.hop_samples + 1, 0)


def power_spectrum(frames: tf.Tensor, fft_size: int) -> tf.Tensor:
    """`[..., fft_size // 2 + 1]` squared magnitudes of frames, zero-padded to `fft_size`."""
    converter, is_power_of_two = context.current().converter, fft_size.bit_count() == 1
    # tf2onnx has no FFT, and TFLite's takes only powers of two.
    if converter is None or (converter == "tflite" and is_power_of_two):
        spectrum = tf.signal.rfft(frames, [fft_size])
        return tf.square(tf.math.real(spectrum)) + tf.square(tf.math.imag(spectrum))
    basis = np.fft.rfft(np.eye(frames.shape[-1]), fft_size)
    real, imaginary = (transform(frames, part) for part in (basis.real, basis.imag))
    return tf.square(real) + tf.square(imaginary)


def transform(values: tf.Tensor, matrix: NDArray) -> tf.Tensor:
    """`[..., m]` times a fixed `[m, n]`, which stays float32 in an export with 8-bit weights."""
    fixed = tf.constant(matrix, tf.float32)
    if context.current().converter == "tflite":
        # TFLite rounds every constant matrix, and what it multiplies, to 8 bits: too few for a
        # spectrum. A factor of 1 that depends on the input makes this matrix no constant.
        fixed *= tf.cast(tf.minimum(tf.size(values), 1), tf.float32)
    return project(values, fixed)

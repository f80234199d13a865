"""What can be done to one waveform, `[samples]`, in TensorFlow operations."""

from fractions import Fraction

import numpy as np
import tensorflow as tf

_ZERO_CROSSINGS = 16  # Of the interpolating sinc, on each side.
_TELEPHONE_BAND = (300, 3400)
_TELEPHONE_FILTER_SECONDS = 0.016


def change_speed(waveform: tf.Tensor, speed: float) -> tf.Tensor:
    """Plays it `speed` times as fast, which raises the pitch and formants by the same factor."""
    if speed == 1:
        return waveform
    taken, given = Fraction(speed).limit_denominator(100).as_integer_ratio()
    cutoff = 0.97 * min(1, 1 / speed)
    reach = int(np.ceil(_ZERO_CROSSINGS / cutoff))
    # Each block of `taken` samples gives `given`, one for each column of the filter.
    distances = np.arange(-reach, reach + taken)[:, None] - np.arange(given) * speed
    window = np.cos(np.pi / 2 * np.clip(distances / reach, -1, 1)) ** 2
    phases = (cutoff * np.sinc(cutoff * distances) * window).astype(np.float32)
    padded = tf.pad(waveform, [[reach, reach + taken]])[tf.newaxis, :, tf.newaxis]
    blocks = tf.nn.conv1d(padded, phases[:, np.newaxis], stride=taken, padding="VALID")
    count = tf.cast(tf.size(waveform), tf.int64) * given // taken
    return tf.reshape(blocks, [-1])[:count]


def add_at_snr(waveform: tf.Tensor, noise: tf.Tensor, snr_db: tf.Tensor) -> tf.Tensor:
    return waveform + _with_power_of(waveform, noise) * 10 ** (-snr_db / 20)


def reverberate(waveform: tf.Tensor, response: tf.Tensor) -> tf.Tensor:
    """Keeps the power, and the timing of the direct sound."""
    direct = tf.argmax(tf.abs(response), output_type=tf.int32)
    return _with_power_of(waveform, _convolve(waveform, response, direct))


def telephone(waveform: tf.Tensor, sample_rate: int) -> tf.Tensor:
    reach = round(_TELEPHONE_FILTER_SECONDS * sample_rate / 2)
    taps = np.arange(-reach, reach + 1)
    low, high = (min(1, 2 * edge / sample_rate) for edge in _TELEPHONE_BAND)
    band = (high * np.sinc(high * taps) - low * np.sinc(low * taps)) * np.hamming(len(taps))
    return _convolve(waveform, tf.constant(band, tf.float32), reach)


def _convolve(waveform: tf.Tensor, response: tf.Tensor, delay: tf.Tensor | int) -> tf.Tensor:
    # A multiple of a power of two keeps the transform quick.
    size = [(tf.size(waveform) + tf.size(response) + 8191) // 8192 * 8192]
    product = tf.signal.rfft(waveform, size) * tf.signal.rfft(response, size)
    return tf.signal.irfft(product, size)[delay : delay + tf.size(waveform)]


def _with_power_of(reference: tf.Tensor, sound: tf.Tensor) -> tf.Tensor:
    return sound * tf.math.divide_no_nan(tf.norm(reference), tf.norm(sound))

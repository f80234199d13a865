"""What can be done to one waveform, `[samples]`, in TensorFlow operations."""

from fractions import Fraction

import numpy as np
import tensorflow as tf
from scipy.linalg import toeplitz

_ZERO_CROSSINGS = 16  # Of the interpolating sinc, on each side.
_TELEPHONE_BAND = (300, 3400)
_TELEPHONE_FILTER_SECONDS = 0.016
_FILTER_BLOCK, _FFT_BLOCK = 64, 4096  # In samples.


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
    # As one matrix product: each column turns a stretch of samples into one output.
    matrix = toeplitz(np.pad(band, (0, _FILTER_BLOCK - 1)), np.zeros(_FILTER_BLOCK))
    padded = tf.pad(waveform, [[reach, reach + _FILTER_BLOCK]])[tf.newaxis, :, tf.newaxis]
    blocks = tf.nn.conv1d(padded, matrix[:, np.newaxis].astype("f4"), _FILTER_BLOCK, "VALID")
    return tf.reshape(blocks, [-1])[: tf.size(waveform)]


def _convolve(waveform: tf.Tensor, response: tf.Tensor, delay: tf.Tensor) -> tf.Tensor:
    """Block by block, since many short transforms are far quicker than three long ones."""

    def spectra(values: tf.Tensor) -> tf.Tensor:
        blocks = tf.reshape(tf.pad(values, [[0, -tf.size(values) % _FFT_BLOCK]]), [-1, _FFT_BLOCK])
        return tf.signal.rfft(blocks, [2 * _FFT_BLOCK])

    sound, parts = spectra(tf.pad(waveform, [[0, delay]])), spectra(response)
    count, depth = tf.shape(sound)[0], tf.shape(parts)[0]
    # Output block k sums part j times the sound's block k - j.
    earlier = tf.range(count)[tf.newaxis] - tf.range(depth)[:, tf.newaxis] + depth
    shifted = tf.gather(tf.pad(sound, [[depth, 0], [0, 0]]), earlier)
    blocks = tf.signal.irfft(tf.reduce_sum(shifted * parts[:, tf.newaxis], axis=0))
    heads, tails = (tf.reshape(each, [-1]) for each in tf.split(blocks, 2, axis=1))
    whole = heads + tf.pad(tails[:-_FFT_BLOCK], [[_FFT_BLOCK, 0]])
    return whole[delay : delay + tf.size(waveform)]


def _with_power_of(reference: tf.Tensor, sound: tf.Tensor) -> tf.Tensor:
    return sound * tf.math.divide_no_nan(tf.norm(reference), tf.norm(sound))

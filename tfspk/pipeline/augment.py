"""Chooses and applies each segment's augmentation, from the segment's own random key."""

import math
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from functools import partial

import numpy as np
import tensorflow as tf
from scipy.linalg import toeplitz

from tfspk.config.data import Augment
from tfspk.models.frontends.filters import cosine_basis
from tfspk.models.layers.masking import lengths_or_full

Batch = dict[str, tf.Tensor]
# Takes a key, the samples wanted and the segment's speaker, and gives a waveform.
SoundOp = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]

# Each use of a segment's key draws from a random stream of its own.
_WAVEFORM, _ROOM, _ADDED, _TIME_MASKS, _FREQUENCY_MASKS, _MIXUP, _MIXUP_OTHER = range(1, 8)
_SWAP, _REVERSE, _EQUALIZER = 8, 9, 10
_EQUALIZER_RIPPLES = 8
_ZERO_CROSSINGS = 16  # The interpolating sinc has this many on each side.
_TELEPHONE_BAND_HZ = (300, 3400)
_TELEPHONE_FILTER_SECONDS = 0.016
_FILTER_BLOCK, _FFT_BLOCK = 64, 4096  # In samples.


def augment_waveform(
    waveform: tf.Tensor,
    key: tf.Tensor,
    speaker: tf.Tensor,
    options: Augment,
    sounds: Mapping[str, SoundOp],
    sample_rate: int,
) -> tf.Tensor:
    """Applies, in this order, reverberation, an added sound, the telephone band and a gain."""
    draws = tf.random.stateless_uniform([5], _stream(key, _WAVEFORM))
    room, added, snr, line, gain = tf.unstack(draws)
    samples = tf.size(waveform)

    def in_a_room(dry: tf.Tensor) -> tf.Tensor:
        return reverberate(dry, sounds["rooms"](_stream(key, _ROOM), samples, speaker))

    def with_sound(kind: str, clean: tf.Tensor) -> tf.Tensor:
        sound = sounds[kind](_stream(key, _ADDED), samples, speaker)
        return add_at_snr(clean, sound, _between(getattr(options, f"{kind}_snr"), snr))

    waveform = _sometimes(in_a_room, waveform, room, options.chance("rooms"))
    for kind in ("noise", "music", "babble"):
        waveform = _sometimes(partial(with_sound, kind), waveform, added, options.chance(kind))
        added -= options.chance(kind)  # One draw for all three, so a segment gets at most one.
    on_the_phone = partial(telephone, sample_rate=sample_rate)
    waveform = _sometimes(on_the_phone, waveform, line, options.telephone_probability)
    return waveform * 10 ** (_between(options.gain_db, gain) / 20)


def equalizer(keys: tf.Tensor, width: int, deviation_db: float) -> tf.Tensor:
    """Simulates random microphones, as smooth curves `[batch, width]` to add to log powers.

    Each is a sum of cosines over the bins, in which the power of ripple n falls as 1 / n.
    """
    ripples = cosine_basis(width, _EQUALIZER_RIPPLES + 1).T[1:]
    curves = ripples / np.sqrt(np.arange(1, _EQUALIZER_RIPPLES + 1))[:, np.newaxis]
    curves *= deviation_db * np.log(10) / 10 / np.sqrt(np.square(curves).sum(axis=0).mean())
    amounts = _draws(keys, _EQUALIZER, [_EQUALIZER_RIPPLES], tf.random.stateless_normal)
    return amounts @ curves.astype(np.float32)


def spec_augment(keys: tf.Tensor, frames: tf.Tensor, width: int, options: Augment) -> Batch:
    """SpecAugment's masks: 1 on the frames and bins to keep, 0 on the rest.

    The features do not exist until the model's front end has run, so the step applies them.
    """

    def kept(stream: int, size: tf.Tensor, masks: int, widest: int) -> tf.Tensor:
        draws, size = _draws(keys, stream, [masks, 2]), tf.cast(size, tf.float32)
        widths = tf.floor(draws[..., :1] * (tf.minimum(float(widest), size) + 1))
        starts = tf.floor(draws[..., 1:] * (size - widths + 1))
        hidden = (starts <= tf.range(size)) & (tf.range(size) < starts + widths)
        return tf.cast(~tf.reduce_any(hidden, axis=1), tf.float32)

    kept_frames = kept(_TIME_MASKS, frames, options.time_masks, options.time_mask_frames)
    kept_bins = kept(_FREQUENCY_MASKS, width, options.frequency_masks, options.frequency_mask_bins)
    return {"kept_frames": kept_frames, "kept_bins": kept_bins}


def mix_up(batch: Batch, alpha: float, group: int, targets: Iterable[str]) -> Batch:
    """Blends each segment with one of the next speaker's group, whose `targets` it keeps too."""

    def beta(key: tf.Tensor) -> tf.Tensor:
        own = tf.random.stateless_gamma([], _stream(key, _MIXUP), alpha, dtype=tf.float64)
        other = tf.random.stateless_gamma([], _stream(key, _MIXUP_OTHER), alpha, dtype=tf.float64)
        return tf.cast(tf.maximum(own, other) / (own + other), tf.float32)

    inputs, shares = batch["inputs"], tf.map_fn(beta, batch["keys"], fn_output_signature=tf.float32)
    weights = tf.reshape(shares, [-1] + [1] * (inputs.shape.rank - 1))
    mixed = batch | {
        "inputs": weights * inputs + (1 - weights) * tf.roll(inputs, -group, axis=0),
        **{f"other_{name}": tf.roll(batch[name], -group, axis=0) for name in targets},
        "own_share": shares,
    }
    if "lengths" in batch:
        mixed["lengths"] = tf.maximum(batch["lengths"], tf.roll(batch["lengths"], -group, axis=0))
    return mixed


def swap_channels(batch: Batch, chance: float, signals: int) -> Batch:
    """Exchanges the first two of the signals that lie side by side on the last axis."""
    left, right, *others = tf.split(batch["inputs"], signals, axis=-1)
    swapped = tf.concat([right, left, *others], axis=-1)
    chosen = _draws(batch["keys"], _SWAP, []) < chance
    return batch | {"inputs": _where(chosen, swapped, batch["inputs"])}


def reverse_time(batch: Batch, pairs: tuple[tuple[int, int], ...]) -> Batch:
    """Plays half the segments of these classes backwards, as the other class of their pair."""
    inputs, labels = batch["inputs"], batch["labels"]
    partners = tf.fill(tf.shape(labels), -1)
    for own, other in [*pairs, *(pair[::-1] for pair in pairs)]:
        partners = tf.where(labels == own, other, partners)
    chosen = (partners >= 0) & (_draws(batch["keys"], _REVERSE, []) < 0.5)
    lengths = lengths_or_full(inputs, batch.get("lengths"))
    backwards = tf.reverse_sequence(inputs, lengths, seq_axis=1, batch_axis=0)
    inputs, labels = _where(chosen, backwards, inputs), _where(chosen, partners, labels)
    return batch | {"inputs": inputs, "labels": labels}


def change_speed(waveform: tf.Tensor, speed: float) -> tf.Tensor:
    """Plays it `speed` times as fast, which raises the pitch and formants by the same factor."""
    if speed == 1:
        return waveform
    taken, given = Fraction(speed).limit_denominator(100).as_integer_ratio()
    cutoff = 0.97 * min(1, 1 / speed)
    reach = int(np.ceil(_ZERO_CROSSINGS / cutoff))
    # Each block of `taken` samples, with the next, gives `given`: one for each column of the
    # filter. That makes one matrix product, which is far quicker than a strided convolution.
    repeats = math.ceil(2 * reach / taken)
    taken, given = taken * repeats, given * repeats
    distances = np.arange(-reach, 2 * taken - reach)[:, None] - np.arange(given) * (taken / given)
    window = np.cos(np.pi / 2 * np.clip(distances / reach, -1, 1)) ** 2
    phases = (cutoff * np.sinc(cutoff * distances) * window).astype(np.float32)
    spare = -(tf.size(waveform) + reach) % taken + 2 * taken
    rows = tf.reshape(tf.pad(waveform, [[reach, spare]]), [-1, taken])
    blocks = tf.concat([rows[:-1], rows[1:]], axis=1) @ phases
    count = tf.cast(tf.size(waveform), tf.int64) * given // taken
    return tf.reshape(blocks, [-1])[:count]


def add_at_snr(waveform: tf.Tensor, noise: tf.Tensor, snr_db: tf.Tensor) -> tf.Tensor:
    return waveform + _with_power_of(waveform, noise) * 10 ** (-snr_db / 20)


def reverberate(waveform: tf.Tensor, response: tf.Tensor) -> tf.Tensor:
    """Convolves with a room's impulse response, keeping the power and the direct sound's time."""
    direct = tf.argmax(tf.abs(response), output_type=tf.int32)
    return _with_power_of(waveform, _convolve(waveform, response, direct))


def telephone(waveform: tf.Tensor, sample_rate: int) -> tf.Tensor:
    reach = round(_TELEPHONE_FILTER_SECONDS * sample_rate / 2)
    taps = np.arange(-reach, reach + 1)
    low, high = (min(1, 2 * edge / sample_rate) for edge in _TELEPHONE_BAND_HZ)
    band = (high * np.sinc(high * taps) - low * np.sinc(low * taps)) * np.hamming(len(taps))
    # The filter runs as a matrix product, in which each column gives one output sample.
    matrix = toeplitz(np.pad(band, (0, _FILTER_BLOCK - 1)), np.zeros(_FILTER_BLOCK))
    padded = tf.pad(waveform, [[reach, reach + _FILTER_BLOCK]])[tf.newaxis, :, tf.newaxis]
    blocks = tf.nn.conv1d(padded, matrix[:, np.newaxis].astype("f4"), _FILTER_BLOCK, "VALID")
    return tf.reshape(blocks, [-1])[: tf.size(waveform)]


def _convolve(waveform: tf.Tensor, response: tf.Tensor, delay: tf.Tensor) -> tf.Tensor:
    """Works block by block, since many short transforms are far quicker than three long ones."""

    def spectra(values: tf.Tensor) -> tf.Tensor:
        blocks = tf.reshape(tf.pad(values, [[0, -tf.size(values) % _FFT_BLOCK]]), [-1, _FFT_BLOCK])
        return tf.signal.rfft(blocks, [2 * _FFT_BLOCK])

    sound, parts = spectra(tf.pad(waveform, [[0, delay]])), spectra(response)
    count, depth = tf.shape(sound)[0], tf.shape(parts)[0]
    # Output block k sums part j times the sound's block k - j.
    earlier = tf.range(count)[tf.newaxis] - tf.range(depth)[:, tf.newaxis] + depth
    shifted = tf.gather(tf.pad(sound, [[depth, 0], [0, 0]]), earlier)
    blocks = tf.signal.irfft(tf.reduce_sum(shifted * parts[:, tf.newaxis], axis=0))
    heads, tails = (tf.reshape(half, [-1]) for half in tf.split(blocks, 2, axis=1))
    whole = heads + tf.pad(tails[:-_FFT_BLOCK], [[_FFT_BLOCK, 0]])
    return whole[delay : delay + tf.size(waveform)]


def _with_power_of(reference: tf.Tensor, sound: tf.Tensor) -> tf.Tensor:
    return sound * tf.math.divide_no_nan(tf.norm(reference), tf.norm(sound))


def _draws(
    keys: tf.Tensor, stream: int, shape: list[int], draw: Callable = tf.random.stateless_uniform
) -> tf.Tensor:
    """Random float32 `[batch, *shape]`, in which each row depends on its own key alone."""
    return tf.map_fn(partial(draw, shape), _stream(keys, stream), fn_output_signature=tf.float32)


def _where(rows: tf.Tensor, chosen: tf.Tensor, others: tf.Tensor) -> tf.Tensor:
    return tf.where(tf.reshape(rows, [-1] + [1] * (others.shape.rank - 1)), chosen, others)


def _sometimes(
    effect: Callable[[tf.Tensor], tf.Tensor], waveform: tf.Tensor, draw: tf.Tensor, chance: float
) -> tf.Tensor:
    if not chance:
        return waveform
    return tf.cond((draw >= 0) & (draw < chance), lambda: effect(waveform), lambda: waveform)


def _stream(key: tf.Tensor, stream: int) -> tf.Tensor:
    return tf.bitwise.bitwise_xor(key, tf.constant([0, stream], tf.int64))


def _between(bounds: tuple[float, float], share: tf.Tensor) -> tf.Tensor:
    return bounds[0] + share * (bounds[1] - bounds[0])

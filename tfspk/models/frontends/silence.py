"""Leaves out the frames that hold digital silence: padding, dropouts, muted or gated stretches.

They lie at the floor of the logarithm, where they outweigh the voice in every mean. Silence is
measured against a clip's own loudest sound, so a quiet recording loses no more than a loud one.
"""

import math

import tensorflow as tf

from tfspk.config.frontends import Frontend
from tfspk.models.layers.masking import Lengths, fill_padding, frame_mask, lengths_or_full

_BLOCK_SECONDS = 0.01
# The limits of silence, below the loudest block or frame: quieter than any room, but louder than
# what mp3 makes of zeros.
_SWING_DB = -70  # For a block's peak-to-peak amplitude.
_POWER_DB = -80  # For a frame's power.


def silent_by_samples(
    waveforms: tf.Tensor, lengths: Lengths, frames: tf.Tensor, options: Frontend
) -> tf.Tensor:
    """bool `[batch, frames]`: the frames that touch a block in which every channel is flat."""
    block = max(2, min(round(options.sample_rate * _BLOCK_SECONDS), options.frame_samples // 2))
    batch, size = waveforms.shape[0] or tf.shape(waveforms)[0], tf.shape(waveforms)[1]
    count = size // block + 1  # The last block is never whole, and never counts.
    spare = [[0, 0], [0, count * block - size], [0, 0]][: waveforms.shape.rank]
    blocks = tf.reshape(tf.pad(waveforms, spare), [batch, count, block, *waveforms.shape[2:]])
    swings = tf.reduce_max(blocks, axis=2) - tf.reduce_min(blocks, axis=2)
    if swings.shape.rank == 3:
        swings = tf.reduce_max(swings, axis=2)
    whole = lengths_or_full(waveforms, lengths) // block
    loudest = tf.reduce_max(fill_padding(swings, whole), axis=1, keepdims=True)
    silent = frame_mask(swings, whole) & (swings <= loudest * 10 ** (_SWING_DB / 20))
    starts = tf.range(frames) * options.hop_samples - options.lead_samples
    ends = (starts + options.frame_samples + block - 1) // block
    return _any_between(silent, tf.maximum(starts, 0) // block, ends)


def silent_by_features(
    features: tf.Tensor, lengths: Lengths, options: Frontend
) -> tf.Tensor | None:
    """The silent frames of one signal's features, or None if they do not give the log power."""
    if getattr(options, "use_energy", False):
        levels = features[..., 0]
    elif options.is_log_power:
        levels = tf.reduce_max(features, axis=-1)
    else:
        return None
    lengths = lengths_or_full(features, lengths)
    loudest = tf.reduce_max(fill_padding(levels, lengths, -1e30), axis=1, keepdims=True)
    silent = frame_mask(levels, lengths) & (levels < loudest + _POWER_DB * math.log(10) / 10)
    places = tf.range(tf.shape(features)[1])
    overlap = (options.frame_samples - 1) // options.hop_samples
    return _any_between(silent, tf.maximum(places - overlap, 0), places + overlap + 1)


def without_silence(
    features: tf.Tensor, lengths: Lengths, silent: tf.Tensor, min_frames: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Moves the frames that are not silent to the front of each row, and counts them.

    They repeat to fill the row, and count as `min_frames` or more. A silent row stays as it is.
    """
    lengths = lengths_or_full(features, lengths)
    dropped = tf.cast(silent | ~frame_mask(silent, lengths), tf.int32)
    counts = tf.reduce_sum(1 - dropped, axis=1)
    counts = tf.where(counts > 0, counts, lengths)
    places = tf.range(tf.shape(features)[1])[tf.newaxis]
    order = tf.argsort(dropped * tf.shape(features)[1] + places, axis=1)
    order = tf.gather(order, places % tf.maximum(counts, 1)[:, tf.newaxis], batch_dims=1)
    kept = tf.gather(features, order, batch_dims=1)
    return kept, tf.minimum(tf.maximum(counts, min_frames), lengths)


def _any_between(flags: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
    """Whether any of `[batch, n]` flags is set in each span: `[batch, spans]`."""
    running = tf.pad(tf.cumsum(tf.cast(flags, tf.float32), axis=1), [[0, 0], [1, 0]])
    before, after = (
        tf.gather(running, tf.minimum(edge, tf.shape(flags)[1]), axis=1) for edge in (starts, ends)
    )
    return after > before

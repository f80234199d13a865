"""Where a segment network cuts its input, and the views that evaluation averages."""

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfspk.config import encoders
from tfspk.models.layers import context
from tfspk.models.layers.dropout import random_like, uniform


def segment_starts(lengths: tf.Tensor, options: encoders.Senot, training: bool) -> tf.Tensor:
    """The first frame of each segment, int32 `[batch, segments]`, spread evenly over `lengths`.

    In training each moves at random by up to half the step between them. A clip that is exactly
    `segments` or more segments long may be stored segments in a row, so it is cut at their joins.
    """
    size, lengths = options.segment_frames, lengths[:, tf.newaxis]
    count, chosen = context.current().view or (options.segments, tf.range(options.segments))
    last = tf.maximum(lengths - size, 0)
    step = last // max(count - 1, 1)
    starts = step * chosen if count > 1 else last // 2
    at_joins = (starts + size // 2) // size * size
    if training:
        draws = random_like(starts, uniform, "segments")
        shifts = tf.cast(tf.round((draws - 0.5) * tf.cast(step, tf.float32)), tf.int32)
        starts = tf.clip_by_value(starts + shifts, 0, last)
    joined = (lengths % size == 0) & (lengths >= options.segments * size)
    return tf.where(joined, at_joins, starts)


def choose_views(views: int, segments: int) -> tuple[int, NDArray[np.int32]]:
    """How many segments to cut, and `[views, segments]`: which of them each view reads, in order.

    `views` is 1, 2, 5 or 10.
    """
    first = np.arange(segments, dtype=np.int32)
    count, forward = segments, [first]
    if views >= 5:
        even, odd, last, middle = 2 * first, 2 * first + 1, first + segments, first + segments // 2
        count, forward = 2 * segments, [even, odd, first, last, middle]
    return count, np.stack([*forward, *(view[::-1] for view in forward)])[:views]

"""Choosing the one channel count of a corpus whose files or sources may differ."""

import logging
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError, some_of

log = logging.getLogger(__name__)


def common_channels(name: str, counts: Mapping[str, int], wanted: int | None) -> int:
    """The count to read with, given each file's own. `wanted` is as `channels` of `open_corpus`."""
    found = sorted(set(counts.values()))
    if wanted == 1 or found in ([], [1]):
        return 1

    def having(count: int) -> list[str]:
        return [file for file, own in counts.items() if own == count]

    if found not in ([found[-1]], [1, 2]) or wanted not in (None, found[-1]):
        kinds = "; ".join(f"{count} channel(s) in {some_of(having(count))}" for count in found)
        target = f"{wanted} channels" if wanted else "the same number of channels"
        raise UserError(f"{name} has {kinds}. Convert them all to {target}, or to mono.")
    if mono := having(1):
        log.warning(
            "%s mixes mono with stereo, so both channels get the same signal in: %s.",
            *(name, some_of(mono)),
        )
    return found[-1]


def doubled(mono: NDArray[np.float32]) -> NDArray[np.float32]:
    """`[samples]` as `[samples, 2]`."""
    return np.stack([mono, mono], axis=1)

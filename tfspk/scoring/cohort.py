"""A calibration's cohort: other voices over many channels, and the limits of what it vouches for.

Two clips that share a channel score high whoever speaks. Adaptive S-norm takes that off, by how
high each also scores against the cohort. It fails for a channel that the cohort lacks, so a pair
whose profiles lie far from all of the cohort's is declined.
"""

from __future__ import annotations

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfspk.scoring.backend import project
from tfspk.scoring.trials import Trials

FEWEST_SPEAKERS = 6


class Doubt(IntEnum):
    """Which clips keep a pair from being judged."""

    NONE, BOTH, FIRST, SECOND = range(4)

class Cohort: ...
def doubt_of(a,b): return np.zeros(np.broadcast(a,b).shape,np.int8)
def normalised(): ...

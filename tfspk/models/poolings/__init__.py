"""Poolings: many frames to one vector."""

from tfspk.config import poolings as options
from tfspk.models.poolings.base import Pooling
from tfspk.models.poolings.plain import LastFrame, Mean, Statistics

__all__ = ["POOLINGS", "Pooling", "build_pooling"]

POOLINGS: dict[type, type[Pooling]] = {
    options.Mean: Mean,
    options.LastFrame: LastFrame,
    options.Statistics: Statistics,
}


def build_pooling(chosen: options.Pooling) -> Pooling:
    return POOLINGS[type(chosen)](chosen, name="pooling")

"""Poolings: many frames to one vector."""

from tfspk.config import poolings as options
from tfspk.models.poolings.attentive import Attentive
from tfspk.models.poolings.base import Pooling
from tfspk.models.poolings.ghost_vlad import GhostVlad
from tfspk.models.poolings.plain import LastFrame, Mean, Statistics
from tfspk.models.poolings.self_attention import SelfAttention

__all__ = ["POOLINGS", "Pooling", "build_pooling"]

POOLINGS: dict[type, type[Pooling]] = {
    options.Mean: Mean,
    options.LastFrame: LastFrame,
    options.Statistics: Statistics,
    options.Attentive: Attentive,
    options.SelfAttention: SelfAttention,
    options.GhostVlad: GhostVlad,
}


def build_pooling(chosen: options.Pooling) -> Pooling:
    return POOLINGS[type(chosen)](chosen, name="pooling")

"""Building blocks that respect each segment's length and behave the same on any replica count."""

from tfspk.models.layers.base import Layer
from tfspk.models.layers.conv import Conv1D, Dense
from tfspk.models.layers.dropout import Dropout
from tfspk.models.layers.norm import BatchNorm
from tfspk.models.layers.stages import Stages

__all__ = ["BatchNorm", "Conv1D", "Dense", "Dropout", "Layer", "Stages"]

"""Encoders: features to frame-level vectors."""

from tfspk.config import encoders as options
from tfspk.models.encoders.base import Encoded, Encoder
from tfspk.models.encoders.lstm import Lstm
from tfspk.models.encoders.tdnn import Tdnn

__all__ = ["ENCODERS", "Encoded", "Encoder", "build_encoder"]

ENCODERS: dict[type, type[Encoder]] = {
    options.Lstm: Lstm,
    options.Tdnn: Tdnn,
}


def build_encoder(chosen: options.Encoder) -> Encoder:
    return ENCODERS[type(chosen)](chosen, name="encoder")

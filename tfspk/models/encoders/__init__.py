"""Encoders: features to frame-level vectors."""

from tfspk.config import encoders as options
from tfspk.models.encoders.base import Encoded, Encoder
from tfspk.models.encoders.c2ae import C2ae
from tfspk.models.encoders.campplus import Campplus
from tfspk.models.encoders.cbhg import Cbhg
from tfspk.models.encoders.dvector import Dvector
from tfspk.models.encoders.ecapa import Ecapa
from tfspk.models.encoders.lstm import Lstm
from tfspk.models.encoders.redimnet import Redimnet
from tfspk.models.encoders.resnet import Resnet
from tfspk.models.encoders.restdnn import Restdnn
from tfspk.models.encoders.senot import Senot
from tfspk.models.encoders.tdnn import Tdnn
from tfspk.models.encoders.tdnnf import Tdnnf

__all__ = ["ENCODERS", "Encoded", "Encoder", "build_encoder"]

ENCODERS: dict[type, type[Encoder]] = {
    options.Lstm: Lstm,
    options.Dvector: Dvector,
    options.Tdnn: Tdnn,
    options.Tdnnf: Tdnnf,
    options.Ecapa: Ecapa,
    options.Restdnn: Restdnn,
    options.Resnet: Resnet,
    options.Campplus: Campplus,
    options.Redimnet: Redimnet,
    options.C2ae: C2ae,
    options.Senot: Senot,
    options.Cbhg: Cbhg,
}


def build_encoder(chosen: options.Encoder) -> Encoder:
    return ENCODERS[type(chosen)](chosen, name="encoder")

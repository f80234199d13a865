"""Objectives: losses, with the weights that only training needs."""

from tfspk.config import objectives as options
from tfspk.objectives.base import Objective, Progress
from tfspk.objectives.centers import GeneralizedTriplet
from tfspk.objectives.ge2e import AngularPrototypical, Ge2e
from tfspk.objectives.margin import AamSoftmax, AmSoftmax, ASoftmax
from tfspk.objectives.sigmoid import Sigmoid
from tfspk.objectives.softmax import Softmax
from tfspk.objectives.sphereface2 import SphereFace2
from tfspk.objectives.triplet import AngularTriplet, SemihardTriplet

__all__ = ["OBJECTIVES", "Objective", "Progress", "build_objective"]

OBJECTIVES: dict[type, type[Objective]] = {
    options.Softmax: Softmax,
    options.ASoftmax: ASoftmax,
    options.AmSoftmax: AmSoftmax,
    options.AamSoftmax: AamSoftmax,
    options.SphereFace2: SphereFace2,
    options.SemihardTriplet: SemihardTriplet,
    options.AngularTriplet: AngularTriplet,
    options.GeneralizedTriplet: GeneralizedTriplet,
    options.Ge2e: Ge2e,
    options.AngularPrototypical: AngularPrototypical,
    options.Sigmoid: Sigmoid,
}


def build_objective(chosen: options.Objective, embedding_size: int, classes: int) -> Objective:
    objective = OBJECTIVES[type(chosen)](chosen, classes, name="objective")
    objective.build((None, embedding_size))
    return objective

"""Writes an export, and proves that it equals the run before it takes its place."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tfspk.artifacts.stored import StoredModel
from tfspk.base.files import replacing
from tfspk.exporting import formats
from tfspk.exporting.networks import restore_task
from tfspk.exporting.parity import INT8_TOLERANCE, TOLERANCE, compare_at_several_lengths
from tfspk.exporting.plan import Exported, ExportPlan
from tfspk.exporting.weights import read_weights
from tfspk.tasks.base import Task

log = logging.getLogger(__name__)

WRITERS: dict[str, Callable[..., None]] = {
    "savedmodel": formats.write_saved_model,
    "onnx": formats.write_onnx,
    "sherpa": formats.write_sherpa,
    "tflite": formats.write_tflite,
    "twin": formats.write_twin,
}


def carry_out(plan: ExportPlan) -> Exported:
    weights, source = read_weights(plan.stored)
    task = restore_task(plan.card, weights, source)
    difference = write_checked(task, plan.path, plan.format, plan.int8)
    if task.card.calibration is not None and not task.card.is_calibrated:
        log.warning(
            "The calibration was fitted on other weights or at another node, so it was left out. "
            "tfspk-calibrate fits one for the export."
        )
    return Exported(plan.location, plan.format, source, task.card, difference)


def write_checked(task: Task, path: Path, chosen: str = "savedmodel", int8: bool = False) -> float:
    """Returns the largest difference. If anything fails, whatever was at `path` stays."""
    write = partial(WRITERS[chosen], int8=True) if int8 else WRITERS[chosen]
    with replacing(path) as scratch:
        write(task, scratch)
        written = StoredModel.open(scratch)
        return compare_at_several_lengths(task, written, INT8_TOLERANCE if int8 else TOLERANCE)

"""Writes an export, and proves that it equals the run before it takes its place."""

import logging
import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tfspk.artifacts.card import Card
from tfspk.artifacts.stored import StoredModel
from tfspk.base.files import PRIVATE_FILE, replacing
from tfspk.exporting import formats, silence
from tfspk.exporting.parity import INT8_TOLERANCE, TOLERANCE, compare_at_several_lengths
from tfspk.exporting.plan import Exported, ExportPlan
from tfspk.restoring.networks import restore_task
from tfspk.restoring.weights import read_weights
from tfspk.tasks.base import Task
from tfspk.verification.calibration.calibration import Calibration
from tfspk.verification.calibration.storage import CALIBRATION, keep_replaced

log = logging.getLogger(__name__)

WRITERS: dict[str, Callable[..., None]] = {
    "savedmodel": formats.write_saved_model,
    "onnx": formats.write_onnx,
    "sherpa": formats.write_sherpa,
    "tflite": formats.write_tflite,
    "cache": formats.write_cache_entry,
}


def carry_out(plan: ExportPlan) -> Exported:
    weights, source = read_weights(plan.stored)
    task = restore_task(plan.card, weights, source)
    calibration = _calibration_for(task.card, plan)
    difference = write_checked(task, plan.path, plan.format, plan.int8, calibration, plan.earlier)
    if calibration is not None and calibration.people:
        log.info(
            "Its calibration holds embeddings of the voices of %d people, the cohort, so a new %s "
            "is readable by you alone. `cohort=False` exports the model without them.",
            calibration.people,
            CALIBRATION if plan.format == "savedmodel" else "export",
        )
    return Exported(plan.location, plan.format, source, task.card, difference, bool(calibration))


def write_checked(
    task: Task,
    path: Path,
    format: str = "savedmodel",
    int8: bool = False,
    calibration: Calibration | None = None,
    earlier: Calibration | None = None,
) -> float:
    """Writes and checks an export, and returns its largest relative difference from `task`.

    If anything fails, whatever was at `path` stays. `earlier` is the calibration of the export
    that is there now. A copy of it is kept if it is replaced.
    """
    write = partial(WRITERS[format], int8=True) if int8 else WRITERS[format]
    # In a folder, the calibration is a file of its own, which is always written private.
    private = format not in ("savedmodel", "cache") and bool(calibration and calibration.people)
    with replacing(path, private=private) as scratch:
        write(task, scratch)
        written = StoredModel.open(scratch)
        if calibration is not None:
            with written.editing_card() as folder:
                calibration.write(folder / CALIBRATION)
        tolerance = INT8_TOLERANCE if int8 else TOLERANCE
        # A graph for sherpa-onnx gets features, and a cached one gets clips that tfspk has cut.
        cuts_silence = silence.is_needed(task.card) and format not in ("sherpa", "cache")
        difference = compare_at_several_lengths(task, written, tolerance, cuts_silence)
        if earlier is not None and earlier != calibration:
            keep_replaced(path, earlier)
        if private and path.is_file() and not (earlier and earlier.people):
            # The new file inherits this mode, which was chosen when the export had no cohort.
            path.chmod(PRIVATE_FILE)
    return difference


def _calibration_for(card: Card, plan: ExportPlan) -> Calibration | None:
    """The model's own, or else that of the export being replaced, if it is for these weights."""
    offered = [found for found in (plan.calibration, plan.earlier) if found is not None]
    fitting = next((found for found in offered if found.fingerprint == card.fingerprint), None)
    if fitting is None and plan.calibration is not None:
        log.warning(
            "The calibration was fitted on other weights or at another node, so it was left out. "
            "tfspk-calibrate fits one for the export."
        )
    if not plan.cohort and fitting is not None and fitting.people:
        log.warning(
            "The cohort was left out, and with it the calibration, whose threshold holds only for "
            "scores that the cohort has normalised. For a threshold that needs no cohort, run: "
            "tfspk-calibrate %s DATA --no-cohort",
            shlex.quote(plan.location),
        )
        return None
    return fitting

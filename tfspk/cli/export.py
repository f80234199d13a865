"""Write a run's best checkpoint for deployment, and check that it gives the same outputs.

examples:
  tfspk-export runs/lstm --output models/lstm
  tfspk-export runs/lstm --format onnx
  tfspk-export runs/lstm --format tflite --int8
"""

import logging
import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tfspk.artifacts.stored import StoredModel
from tfspk.cli.command import add_checkpoint_flag, add_node_flag, command
from tfspk.exporting.plan import FORMATS, plan_export
from tfspk.framework import start_tensorflow

log = logging.getLogger(__name__)


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder, or a SavedModel export")
    parser.add_argument(
        "--output",
        type=Path,
        metavar="PATH",
        help="default: in RUN/export, where SavedModels are numbered 1, 2, and so on",
    )
    parser.add_argument(
        "--format",
        choices=FORMATS,
        help="sherpa is ONNX for sherpa-onnx (default: by --output's extension, else savedmodel)",
    )
    parser.add_argument("--int8", action="store_true", help="store TFLite weights in 8 bits")
    add_checkpoint_flag(parser)
    add_node_flag(parser)


def run(flags: Namespace) -> None:
    stored = StoredModel.open(flags.run, flags.checkpoint)
    plan = plan_export(stored, flags.output, flags.format, flags.int8)
    start_tensorflow()

    from tfspk.exporting.export import export

    done = export(plan, flags.node)
    card, inputs = done.card, done.card.inputs
    takes = inputs.describe() + ("" if inputs.feature_width else f" at {card.sample_rate} Hz")
    takes = f"sherpa-onnx's features of {takes}" if plan.format == "sherpa" else takes
    calibrated = ", with its calibration" if card.is_calibrated else ""
    log.info("Exported %s%s. It takes %s.", done.source, calibrated, takes)
    log.info("Reloaded, it equals the run within %.1e at every length tried.", done.difference)
    if card.calibration is not None and not calibrated:
        log.warning(
            "The calibration was fitted on other weights or at another node, so it was left out. "
            "tfspk-calibrate fits one for the export."
        )
    log.info("Next: tfspk-evaluate %s DATA", shlex.quote(plan.location))
    print(plan.location)


main = command("export", __doc__, add_flags, run)

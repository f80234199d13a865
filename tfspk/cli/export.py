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

from tfspk.api import export
from tfspk.cli.command import add_checkpoint_flag, add_node_flag, command
from tfspk.exporting.plan import FORMATS

log = logging.getLogger(__name__)


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run, a SavedModel or a published model")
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
    parser.add_argument(
        "--no-cohort",
        dest="cohort",
        action="store_false",
        help="leave out a calibration that holds embeddings of the speakers it was fitted on",
    )
    add_checkpoint_flag(parser)
    add_node_flag(parser)


def run(flags: Namespace) -> None:
    exported = export(
        flags.run,
        flags.output,
        format=flags.format,
        int8=flags.int8,
        checkpoint=flags.checkpoint,
        node=flags.node,
        cohort=flags.cohort,
    )
    card, inputs = exported.card, exported.card.inputs
    takes = inputs.describe() + ("" if inputs.feature_width else f" at {card.sample_rate} Hz")
    if exported.format == "sherpa":
        takes = f"sherpa-onnx's features of {takes}"
    calibrated = ", with its calibration" if exported.is_calibrated else ""
    log.info("Exported %s%s. It takes %s.", exported.source, calibrated, takes)
    log.info("Reloaded, it equals the run within %.1e at every length tried.", exported.difference)
    if card.provenance is not None:
        log.info("Its weights began as %s (%s).", card.provenance.source, card.provenance.licence)
    log.info("Next: tfspk-evaluate %s DATA", shlex.quote(exported.location))
    print(exported.location)


main = command("export", __doc__, add_flags, run)

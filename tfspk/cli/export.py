"""Write a run's best checkpoint as a SavedModel, and check that it gives the same embeddings.

example:
  tfspk-export runs/lstm --output models/lstm
"""

import logging
import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tfspk.cli.command import add_checkpoint_flag, add_node_flag, command
from tfspk.cli.process import start_tensorflow
from tfspk.experiment.source import StoredModel

log = logging.getLogger(__name__)


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder")
    parser.add_argument(
        "--output", type=Path, metavar="PATH", help="default: RUN/export/1, then 2, and so on"
    )
    parser.add_argument("--format", choices=["savedmodel"], default="savedmodel")
    add_checkpoint_flag(parser)
    add_node_flag(parser)


def run(flags: Namespace) -> None:
    stored = StoredModel.open(flags.run, flags.checkpoint)
    start_tensorflow(flags.verbose)

    from tfspk.inference.export import export

    done = export(stored, flags.output, flags.node)
    inputs = done.card.inputs
    takes = inputs.describe() + ("" if inputs.feature_width else f" at {done.card.sample_rate} Hz")
    log.info("Exported %s. It takes %s.", done.source, takes)
    log.info("Reloaded, it equals the run within %.0e at every length tried.", done.difference)
    log.info("Next: tfspk-evaluate %s DATA", shlex.quote(str(done.path)))
    print(done.path)


main = command("export", __doc__, add_flags, run)

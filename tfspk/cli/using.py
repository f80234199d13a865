"""What the commands that run a trained model on data share."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from tfspk.cli.command import add_allow_commands_flag, add_checkpoint_flag, add_node_flag
from tfspk.cli.process import start_tensorflow
from tfspk.experiment.source import StoredModel

if TYPE_CHECKING:
    from tfspk.inference.extraction import Extractor


def add_model_and_data(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run folder or an export")
    parser.add_argument(
        "data",
        metavar="DATA",
        help="a folder of audio, a manifest, a Kaldi directory or a prepared folder",
    )
    add_checkpoint_flag(parser)
    add_node_flag(parser)
    add_allow_commands_flag(parser)


def open_extractor(stored: StoredModel, flags: Namespace) -> Extractor:
    start_tensorflow(flags.verbose)

    from tfspk.inference.extraction import Extractor

    return Extractor.open(stored, flags.node)

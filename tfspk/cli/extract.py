"""Write one embedding for each utterance.

example:
  tfspk-extract runs/lstm speech/ --output embeddings.npz
"""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tfspk.cli.command import command
from tfspk.cli.using import add_model_and_data, open_extractor
from tfspk.experiment.source import StoredModel

log = logging.getLogger(__name__)


def add_flags(parser: ArgumentParser) -> None:
    add_model_and_data(parser)
    parser.add_argument(
        "--output",
        type=Path,
        required=True,
        metavar="FILE",
        help="an .npz, with the arrays ids and embeddings, or a Kaldi .ark",
    )


def run(flags: Namespace) -> None:
    from tfspk.inference.inputs import open_inputs
    from tfspk.scoring.embeddings import check_output_path, write_embeddings

    stored = StoredModel.open(flags.model, flags.checkpoint)
    check_output_path(flags.output)
    corpus = open_inputs(flags.data, stored.card, flags.allow_commands)
    stored.card.require_fit(corpus)
    embeddings = open_extractor(stored, flags).extract(corpus)
    write_embeddings(flags.output, embeddings)
    log.info("Wrote %d embeddings of size %d to %s.", *embeddings.vectors.shape, flags.output)


main = command("extract", __doc__, add_flags, run)

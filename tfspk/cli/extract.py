"""Write one embedding for each utterance.

examples:
  tfspk-extract runs/lstm speech/ --output embeddings.npz
  tfspk-extract runs/lstm scp:wav.scp --vad --output ark,scp:xvector.ark,xvector.scp
  apply-cmvn-sliding scp:feats.scp ark:- | tfspk-extract runs/tdnn ark:- --output ark,t:-
"""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tfspk.artifacts.stored import StoredModel
from tfspk.base.errors import UserError
from tfspk.cli.command import command
from tfspk.cli.using import add_model_and_data, open_embedder

log = logging.getLogger(__name__)


def add_flags(parser: ArgumentParser) -> None:
    add_model_and_data(parser)
    parser.add_argument(
        "--output",
        required=True,
        metavar="FILE",
        help="an .npz with the arrays ids and embeddings, a Kaldi .ark, or a wspecifier",
    )
    parser.add_argument(
        "--normalize", action="store_true", help="scale each chunk, and the result, to length 1"
    )


def run(flags: Namespace) -> None:
    from tfspk.corpus.kaldi.specifiers import table_named_by
    from tfspk.runtime.inputs import open_inputs
    from tfspk.scoring.embeddings import Output

    stored = StoredModel.open(flags.model, flags.checkpoint)
    output, table = Output.parse(flags.output, flags.allow_commands), table_named_by(flags.data)
    if Path(table.place if table else flags.data).expanduser().resolve() in output.files:
        raise UserError(f"--output {flags.output} would overwrite the input. Name another file.")
    corpus = open_inputs(flags.data, stored.card, flags.allow_commands)
    stored.card.require_fit(corpus)
    output.check_ids(corpus.ids)
    embeddings = open_embedder(stored, flags).extract(corpus)
    output.write(embeddings)
    log.info("Wrote %d embeddings of size %d to %s.", *embeddings.vectors.shape, flags.output)


main = command("extract", __doc__, add_flags, run)

"""Write one embedding for each utterance.

examples:
  tfspk-extract runs/lstm speech/ --output embeddings.npz
  tfspk-extract runs/lstm scp:wav.scp --vad --output ark,scp:xvector.ark,xvector.scp
  apply-cmvn-sliding scp:feats.scp ark:- | tfspk-extract runs/tdnn ark:- --output ark,t:-
"""

import logging
from argparse import ArgumentParser, Namespace

from tfspk.api import extract
from tfspk.base.errors import counted
from tfspk.cli.command import command
from tfspk.cli.flags import add_model_and_data, open_model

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
    parser.add_argument(
        "--voiceprints",
        action="store_true",
        help="check each clip for speech, and store its voiceprint in the .npz for later decisions",
    )


def run(flags: Namespace) -> None:
    embeddings = extract(
        open_model(flags),
        flags.data,
        flags.output,
        voiceprints=flags.voiceprints,
        allow_commands=flags.allow_commands,
    )
    count, size = embeddings.vectors.shape
    log.info("Wrote %s of size %d to %s.", counted(count, "embedding"), size, flags.output)


main = command("extract", __doc__, add_flags, run)

"""Group clips, each of one person, into speakers, and write a manifest to train on.

examples:
  tfspk-cluster campplus-zh-en clips/ --output speakers.csv
  tfspk-cluster campplus-zh-en clips/ --speakers 12 --output speakers.csv
"""

import json
import logging
import shlex
from argparse import ArgumentParser, Namespace

from tfspk.cli.command import add_json_flag, command
from tfspk.cli.flags import add_model_and_data, open_model
from tfspk.curation.clustering import cluster

log = logging.getLogger(__name__)


def add_flags(parser: ArgumentParser) -> None:
    add_model_and_data(parser)
    parser.add_argument("--output", required=True, metavar="MANIFEST", help="a .csv file")
    parser.add_argument("--speakers", type=int, metavar="N", help="the number of people, if known")
    parser.add_argument(
        "--min-clips", type=int, default=1, metavar="N", help="leave out speakers with fewer clips"
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="replace --output even if it is not a clustering"
    )
    add_json_flag(parser)


def run(flags: Namespace) -> None:
    names = ("speakers", "min_clips", "overwrite", "allow_commands")
    given = {name: getattr(flags, name) for name in names}
    found = cluster(open_model(flags), flags.data, flags.output, **given)
    print(json.dumps(found.summary()) if flags.json else found.describe())
    log.info("Next: tfspk-audit %s --output audit", shlex.join([flags.model, flags.output]))


main = command("cluster", __doc__, add_flags, run)

"""Find wrong labels, split and merged speakers, duplicates and clips without speech.

It writes a table for each fault, report.html to listen to the suspects, and cleaned.csv to train
on. The corpus is not changed.

examples:
  tfspk-audit campplus-zh-en speech/ --output audit/
  tfspk-audit campplus-zh-en speech/ --test held-out/ --output audit/
"""

import json
import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tfspk.cli.command import add_json_flag, command
from tfspk.cli.flags import add_model_and_data, open_model
from tfspk.curation.audit import audit
from tfspk.curation.findings import REPORT

log = logging.getLogger(__name__)


def add_flags(parser: ArgumentParser) -> None:
    add_model_and_data(parser)
    parser.add_argument("--output", required=True, type=Path, metavar="DIR", help="a folder")
    parser.add_argument("--test", metavar="DATA", help="a test set, whose speakers to leave out")
    parser.add_argument(
        "--overwrite", action="store_true", help="replace files of the same names in --output"
    )
    add_json_flag(parser)


def run(flags: Namespace) -> None:
    given = {name: getattr(flags, name) for name in ("test", "overwrite", "allow_commands")}
    found = audit(open_model(flags), flags.data, flags.output, **given)
    print(json.dumps(found.summary()) if flags.json else found.describe())
    log.info("Listen to the suspects in %s.", flags.output / REPORT)


main = command("audit", __doc__, add_flags, run)

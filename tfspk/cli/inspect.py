"""Show a recipe's or a model's layers, weights and operations; with DATA, how it fits that data.

examples:
  tfspk-inspect ecapa --set encoder.channels=256
  tfspk-inspect runs/ecapa speech/ --angles angles.csv
  tfspk-inspect runs/ecapa speech/ --tsne speakers.png --metadata people.csv --by accent
"""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tfspk.cli.command import (
    add_allow_commands_flag,
    add_case_flag,
    add_checkpoint_flag,
    add_json_flag,
    add_set_flag,
    command,
)


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "target", metavar="RECIPE|MODEL", help="a recipe, a run, an export or a model's name"
    )
    parser.add_argument("data", metavar="DATA", nargs="?", help="labelled data to run it on")
    add_set_flag(parser)
    add_case_flag(parser)
    add_checkpoint_flag(parser)
    add_allow_commands_flag(parser)
    parser.add_argument("--weights", action="store_true", help="list every weight by its name")
    parser.add_argument("--untrained", action="store_true", help="use random initial weights")
    for name, metavar, text in [
        ("--angles", "CSV", "write each utterance's angle to its own class, worst first"),
        ("--tsne", "PNG", "draw a t-SNE map of the embeddings"),
        ("--metadata", "FILE", "a table keyed by clip or speaker, to colour --tsne"),
    ]:
        parser.add_argument(name, type=Path, metavar=metavar, help=text)
    parser.add_argument("--by", metavar="COLUMN", help="the column of --metadata to colour by")
    add_json_flag(parser)


def run(flags: Namespace) -> None:
    from tfspk.analysis.inspection import inspect  # Late: the install for servers lacks matplotlib.

    names = "overrides case checkpoint untrained angles tsne metadata by allow_commands"
    found = inspect(flags.target, flags.data, **{name: vars(flags)[name] for name in names.split()})
    options = {"with_shapes": flags.weights} if flags.data is None else {}
    print(json.dumps(found.summary(**options)) if flags.json else found.describe(**options))


main = command("inspect", __doc__, add_flags, run)

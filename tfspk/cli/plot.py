"""Draw the loss, accuracy, EER and learning rate of one or more runs, epoch by epoch.

example:
  tfspk-plot runs/lstm runs/xvector --output curves.png
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from tfspk.cli.command import command


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a run folder")
    parser.add_argument(
        "--output", type=Path, metavar="PNG", help="default: curves.png in the first run"
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="replace a curves.png that tfspk-plot did not draw"
    )


def run(flags: Namespace) -> None:
    from tfspk.analysis.pictures import plot  # Late: the install for servers lacks matplotlib.

    print(plot(flags.runs, flags.output, overwrite=flags.overwrite).location)


main = command("plot", __doc__, add_flags, run)

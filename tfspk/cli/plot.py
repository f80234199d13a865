"""Draw the loss, accuracy, EER and learning rate of one or more runs, epoch by epoch.

example:
  tfspk-plot runs/lstm runs/xvector --output curves.png
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from tfspk.base.remote import url_of
from tfspk.cli.command import command
from tfspk.training.remote_run import open_run


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a run folder")
    parser.add_argument(
        "--output", type=Path, metavar="PNG", help="default: curves.png in the first run"
    )


def run(flags: Namespace) -> None:
    from tfspk.analysis.curves import plot_runs

    path = flags.output or Path(flags.runs[0]) / "curves.png"
    plot_runs([open_run(each) for each in flags.runs], path)
    print(url_of(path) or path)


main = command("plot", __doc__, add_flags, run)

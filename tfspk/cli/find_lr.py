"""Raise the learning rate until the loss diverges, and suggest a rate. No run is touched.

examples:
  tfspk-find-lr --params ecapa --data speech/
  tfspk-find-lr --params adapt --init-from runs/ecapa --data family/
"""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tfspk.cli.command import add_json_flag, command
from tfspk.cli.train import add_training_flags, training_arguments
from tfspk.config import recipe_name


def add_flags(parser: ArgumentParser) -> None:
    add_training_flags(parser)
    group = parser.add_argument_group("the sweep")
    for name, kind, default, text in [
        ("--start", float, 1e-5, "the first learning rate"),
        ("--factor", float, 1.15, "multiplies the rate at each stage"),
        ("--stages", int, 100, "the most stages to run"),
        ("--steps", int, 2, "steps in each stage"),
    ]:
        group.add_argument(name, type=kind, default=default, help=f"{text} (default: {default})")
    group.add_argument(
        "--output",
        type=Path,
        metavar="NAME",
        help="writes NAME.tsv and NAME.png (default: <recipe>-rates)",
    )
    group.add_argument("--overwrite", action="store_true", help="replace those two files")
    add_json_flag(parser)


def run(flags: Namespace) -> None:
    from tfspk.analysis.rate_finder import find_lr  # Late: servers lack matplotlib.

    sweep = {name: vars(flags)[name] for name in ("start", "factor", "stages", "steps")}
    output = flags.output or f"{recipe_name(flags.params, flags.case)}-rates"
    found = find_lr(**training_arguments(flags), **sweep, output=output, overwrite=flags.overwrite)
    if flags.json:
        print(json.dumps({"learning_rate": found.suggestion, "diverged": found.diverged}))
    elif found.suggestion is None:
        print("The loss never fell, so there is no rate to suggest. Try a lower --start.")
    else:
        print(f"Suggested: --set optimizer.learning_rate={found.suggestion:.2g}")


main = command("find-lr", __doc__, add_flags, run)

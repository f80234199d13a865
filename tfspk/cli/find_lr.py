"""Raise the learning rate until the loss diverges, and suggest a rate. No run is touched.

examples:
  tfspk-find-lr --params ecapa --data speech/
  tfspk-find-lr --params adapt --init-from runs/ecapa --data family/
"""

import json
import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tfspk.base.errors import UserError
from tfspk.cli.command import add_json_flag, command
from tfspk.cli.train import add_training_flags, sources_from, start_from
from tfspk.config import recipe_name
from tfspk.framework import start_tensorflow
from tfspk.training.distributed.cluster import Devices
from tfspk.training.request import starting_params

log = logging.getLogger(__name__)


def add_flags(parser: ArgumentParser) -> None:
    add_training_flags(parser)
    group = parser.add_argument_group("the sweep")
    for name, kind, default, text in [
        ("--start", float, 1e-5, "the first rate"),
        ("--factor", float, 1.15, "each stage's rate over the one before"),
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
    add_json_flag(parser)


def run(flags: Namespace) -> None:
    if not (0 < flags.start < flags.factor and 1 < flags.factor <= 10):
        raise UserError("--start must be a rate above 0, and --factor above 1 and at most 10.")
    if not (2 <= flags.stages <= 300 and flags.steps >= 1):
        raise UserError("--stages must be from 2 to 300, and --steps 1 or more.")
    start, sources = start_from(flags), sources_from(flags)
    devices = Devices(flags.replicas, flags.gpus)
    params = starting_params(flags.params, flags.overrides, not sources.data, start, flags.case)

    from tfspk.training.data import open_data

    data = open_data(params, sources)
    start_tensorflow()

    from tfspk.analysis.rate_finder import sweep
    from tfspk.training.assembly import assemble
    from tfspk.training.distributed.strategy import make_strategy

    step = assemble(data, start, make_strategy(devices)).step
    step.start_at(0)
    rates = [flags.start * flags.factor**stage for stage in range(flags.stages)]
    found = sweep(step, rates, flags.steps, params.train.norm_momentum)
    name = flags.output or Path(f"{recipe_name(flags.params, flags.case)}-rates")
    stem = name.with_suffix("") if name.suffix in (".png", ".tsv") else name
    table, picture = Path(f"{stem}.tsv"), Path(f"{stem}.png")
    found.write(table, picture)
    last = rates[max(0, len(found.stages) - 1)]
    ending = "The loss diverged" if found.diverged else "The sweep ended, with no divergence,"
    log.info("%s at %.2g. Wrote %s and %s.", ending, last, table, picture)
    if flags.json:
        print(json.dumps({"learning_rate": found.suggestion, "diverged": found.diverged}))
    elif found.suggestion is None:
        print("The loss never fell, so there is no rate to suggest. Try a lower --start.")
    else:
        print(f"Suggested: --set optimizer.learning_rate={found.suggestion:.2g}")


main = command("find-lr", __doc__, add_flags, run)

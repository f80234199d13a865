"""Train a model, or resume the run that is already in the run folder.

examples:
  tfspk-train --params lstm
  tfspk-train --params xvector --data speech/ --set train.max_minutes=60
  tfspk-train --params adapt --init-from runs/xvector --data family/
  tfspk-train --params distill --teacher campplus-zh-en --data clips/
"""

import json
import logging
import shlex
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import Any

from tfspk.base.errors import UserError
from tfspk.cli.command import (
    add_allow_commands_flag,
    add_case_flag,
    add_checkpoint_flag,
    add_mixing_flags,
    add_set_flag,
    command,
)
from tfspk.config import to_dict
from tfspk.training.job import TrainOptions
from tfspk.training.train import resolve_params, train

log = logging.getLogger(__name__)


def add_training_flags(parser: ArgumentParser) -> None:
    """Adds the flags that tfspk-train shares with tfspk-find-lr."""
    parser.add_argument(
        "--params", required=True, metavar="FILE|NAME", help="a parameter file or a recipe's name"
    )
    add_set_flag(parser)
    add_case_flag(parser)
    parser.add_argument(
        "--data",
        action="append",
        default=[],
        help="a folder of audio, a manifest, a Kaldi directory or a prepared folder; may repeat "
        "(default: a demo corpus of synthesised voices)",
    )
    add_mixing_flags(parser)
    add_allow_commands_flag(parser)
    parser.add_argument("--valid", metavar="DATA", help="validation data (default: from --data)")
    parser.add_argument("--trials", metavar="FILE", help="the trials for the EER on --valid")
    parser.add_argument(
        "--init-from",
        metavar="MODEL",
        help="start from this run, export, named model or ResNet .npz",
    )
    add_checkpoint_flag(parser)
    parser.add_argument(
        "--teacher", metavar="MODEL", help="the model that --params distill learns from"
    )
    parser.add_argument(
        "--replicas",
        type=int,
        metavar="N",
        help="GPUs to use, or logical CPUs if there is none (default: every GPU)",
    )
    parser.add_argument("--gpus", type=_numbers, metavar="0,1", help="which GPUs to use")
    parser.add_argument(
        "--data-service",
        metavar="HOST:PORT",
        help="take batches from this tfspk-data-service dispatcher; --data is a prepared folder",
    )


def _numbers(text: str) -> list[int]:
    try:
        return [int(number) for number in text.split(",")]
    except ValueError:
        raise ArgumentTypeError(f"'{text}' is not a list of numbers, such as 0,1") from None


def training_arguments(flags: Namespace) -> dict[str, Any]:
    """The values of the flags that have the name of an argument of `tfspk.train`."""
    if flags.checkpoint and not flags.init_from:
        cause = "--checkpoint chooses among the checkpoints of --init-from."
        raise UserError(cause, "Give that too.", code="invalid_argument")
    names = {"params", "data", *TrainOptions.__annotations__}
    return {name: value for name, value in vars(flags).items() if name in names}


def add_flags(parser: ArgumentParser) -> None:
    add_training_flags(parser)
    parser.add_argument("--run", metavar="DIR", help="the run folder (default: runs/<recipe>)")
    parser.add_argument(
        "--restart", action="store_true", help="move an existing run aside and start afresh"
    )
    parser.add_argument(
        "--profile", action="store_true", help="trace a few steps for TensorBoard's Profile tab"
    )
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="print the parameters that the run would use, reading no data",
    )


def run(flags: Namespace) -> None:
    arguments = training_arguments(flags)
    if flags.dry_run:
        print(json.dumps(to_dict(resolve_params(**arguments)), indent=2))
        return
    finished = train(**arguments)
    if finished.best["step"]:
        log.info("Next: tfspk-export %s", shlex.quote(finished.location))


main = command("train", __doc__, add_flags, run)

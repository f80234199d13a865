"""Train a model, or resume the run that is already in the run folder.

examples:
  tfspk-train --params lstm
  tfspk-train --params xvector --data speech/ --set train.max_minutes=60
  tfspk-train --params adapt --init-from runs/xvector --data family/
"""

import json
import logging
import shlex
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from tfspk.base.errors import UserError
from tfspk.cli.command import (
    add_allow_commands_flag,
    add_case_flag,
    add_checkpoint_flag,
    add_mixing_flags,
    add_set_flag,
    command,
)
from tfspk.config import load_params, to_dict
from tfspk.framework import start_tensorflow
from tfspk.training.distributed.cluster import Cluster, Devices
from tfspk.training.request import make_request, require_even_shares
from tfspk.training.schedule import Schedule
from tfspk.training.sources import DataSources
from tfspk.training.start import Start, open_start

log = logging.getLogger(__name__)


def add_training_flags(parser: ArgumentParser) -> None:
    """The flags that `sources_from` and `start_from` read, with the parameters' own."""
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
    parser.add_argument("--valid", metavar="DATA", help="default: held out of --data")
    parser.add_argument("--trials", metavar="FILE", help="the trials for the EER on --valid")
    parser.add_argument(
        "--init-from", metavar="MODEL", help="start from this run, export or ResNet .npz"
    )
    add_checkpoint_flag(parser)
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
        return [int(each) for each in text.split(",")]
    except ValueError:
        raise ArgumentTypeError(f"'{text}' is not a list of numbers, such as 0,1") from None


def sources_from(flags: Namespace) -> DataSources:
    return DataSources(
        flags.data,
        flags.valid,
        flags.trials,
        flags.weights,
        flags.same_names,
        flags.allow_commands,
        flags.data_service,
    )


def start_from(flags: Namespace) -> Start | None:
    if flags.checkpoint and not flags.init_from:
        raise UserError("--checkpoint chooses among the checkpoints of --init-from. Give that too.")
    return open_start(flags.init_from, flags.checkpoint) if flags.init_from else None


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
        "--dry-run", action="store_true", help="check the parameters, print them and exit"
    )


def run(flags: Namespace) -> None:
    start = start_from(flags)
    devices = Devices(flags.replicas, flags.gpus, Cluster.from_environment())
    if flags.dry_run:
        network = start.card.params if start and start.card else None
        params = load_params(flags.params, flags.overrides, start=network, case=flags.case)
        require_even_shares(params, flags.replicas or 1)
        Schedule(params)  # Reads a file of rates.
        print(json.dumps(to_dict(params), indent=2))
        return
    sources = sources_from(flags)
    request = make_request(
        flags.params,
        flags.overrides,
        sources,
        flags.run,
        start,
        devices,
        flags.restart,
        flags.case,
        flags.profile,
    )

    from tfspk.training.data import open_data

    data = open_data(request.params, sources)
    start_tensorflow()

    from tfspk.training.trainer import train

    finished = train(request, data)
    log.info("Next: tfspk-export %s", shlex.quote(finished.location))


main = command("train", __doc__, add_flags, run)

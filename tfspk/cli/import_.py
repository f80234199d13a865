"""Turn a published PyTorch model into a tfspk model, front end included.

It reads SpeechBrain's ECAPA-TDNN, WeSpeaker's ResNet18 and ResNet34, and Resemblyzer's LSTM.

examples:
  tfspk-import speechbrain/spkrec-ecapa-voxceleb --output models/ecapa
  tfspk-import exp/models/avg_model.pt --config exp/config.yaml --output models/resnet34
"""

import logging
import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tfspk.base.errors import UserError
from tfspk.base.remote import destination_url, list_files
from tfspk.cli.command import command
from tfspk.framework import start_tensorflow
from tfspk.importing.locating import find_checkpoint

log = logging.getLogger(__name__)


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "source", metavar="SOURCE", help="a checkpoint, its folder, or a Hugging Face OWNER/NAME"
    )
    parser.add_argument("--output", type=Path, required=True, metavar="DIR", help="a new folder")
    parser.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help="its hyperparams.yaml or config.yaml, if that is not beside the checkpoint",
    )
    parser.add_argument("--revision", help="a branch, tag or commit on Hugging Face")
    parser.add_argument(
        "--python", metavar="PROGRAM", help="a Python that has PyTorch (default: tfspk's own)"
    )


def run(flags: Namespace) -> None:
    from tfspk.importing.checkpoint import read_checkpoint, require_pytorch
    from tfspk.importing.recognising import convert

    output, url = flags.output, destination_url(flags.output)
    is_taken = output.exists() and (not output.is_dir() or any(output.iterdir()))
    if is_taken or (url and list_files(url)):
        raise UserError(f"{url or output} exists already. Give --output a new folder.")
    require_pytorch(flags.python)
    path = find_checkpoint(flags.source, flags.revision)
    model = convert(read_checkpoint(path, flags.python), flags.config)
    start_tensorflow()

    from tfspk.importing.storing import store

    store(model, output)
    params, count = model.params, f"{sum(each.size for each in model.weights.values()):,}"
    rate = params.frontend.sample_rate
    log.info("%s: %s weights, for mono audio at %d Hz.", params.description, count, rate)
    log.info("Next: tfspk-evaluate %s DATA", shlex.quote(url or str(output)))
    print(url or output)


main = command("import", __doc__, add_flags, run)

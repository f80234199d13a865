"""Fit a model's likelihood ratios, threshold and cohort, and store them with it.

Give speakers that the model was not trained on, recorded as they will be in service. A folder of
recordings with no labels will do.

examples:
  tfspk-calibrate runs/lstm held-out/ --far 0.01
  tfspk-calibrate campplus-zh-en calls/ --channel B
  tfspk-calibrate ecapa --public
  tfspk-calibrate models/lstm held-out/ --trials trials.txt --far 0.001 --quality duration
"""

import json
import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tfspk.cli.backend import add_calibration_flags, describe_calibration
from tfspk.cli.command import add_json_flag, command
from tfspk.cli.flags import add_channel_flag, add_model_and_data, open_model
from tfspk.preparation.download import OPENSLR


def add_flags(parser: ArgumentParser) -> None:
    add_model_and_data(parser, optional=True)
    parser.add_argument(
        "--public",
        action="store_true",
        help="in place of DATA, download 73 readers of LibriSpeech (650 MB, once) and use those",
    )
    parser.add_argument(
        "--mirror", default=OPENSLR, metavar="URL", help="a mirror of OpenSLR for --public"
    )
    parser.add_argument(
        "--no-labels",
        dest="labels",
        action="store_false",
        help="DATA's folders are not its speakers",
    )
    add_channel_flag(parser)
    parser.add_argument(
        "--trials", type=Path, metavar="FILE", help="default: pairs drawn from DATA's speakers"
    )
    add_calibration_flags(parser)
    parser.add_argument(
        "--no-cohort",
        dest="cohort",
        action="store_false",
        help="quicker, but the threshold then holds only for recordings like DATA",
    )
    parser.add_argument(
        "--force", action="store_true", help="store the fit even if it is useless, or a worse one"
    )
    add_json_flag(parser)


def run(flags: Namespace) -> None:
    model = open_model(flags)
    options = "far labels channel public mirror quality cohort force allow_commands"
    given = {name: getattr(flags, name) for name in options.split()}
    fitted = model.calibrate(flags.data, flags.trials, **given)
    if flags.json:
        print(json.dumps(fitted.summary()))
    else:
        print(f"Calibrated {shlex.quote(flags.model)}. {describe_calibration(fitted)}")


main = command("calibrate", __doc__, add_flags, run)

"""Fit a model's centring mean, likelihood ratios and threshold, and store them with it.

Give speakers that the model was not trained on, recorded as they will be in service.

examples:
  tfspk-calibrate runs/lstm held-out/ --far 0.01
  tfspk-calibrate models/lstm held-out/ --trials trials.txt --far 0.001 --quality duration
"""

import json
import logging
import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tfspk.cli.backend import add_calibration_flags
from tfspk.cli.command import add_json_flag, command
from tfspk.cli.flags import add_model_and_data, open_model

log = logging.getLogger(__name__)


def add_flags(parser: ArgumentParser) -> None:
    add_model_and_data(parser)
    parser.add_argument(
        "--trials", type=Path, metavar="FILE", help="default: pairs drawn from DATA's speakers"
    )
    add_calibration_flags(parser)
    add_json_flag(parser)


def run(flags: Namespace) -> None:
    from tfspk.evaluation.calibrating import calibrate, calibration_trials, require_served_node

    stored = open_model(flags).stored
    require_served_node(stored, flags.node)
    chosen = calibration_trials(stored, flags.data, flags.trials, flags.far, flags.allow_commands)
    done = calibrate(stored, open_model(flags).embedder, chosen, flags.far, flags.quality)
    fitted, model = done.fitted, shlex.quote(stored.location)
    if stored.card.calibration is not None:
        log.info("This replaces the earlier calibration.")
    if not stored.is_export:
        log.info("Exports made from now on carry it; earlier ones do not.")
    if flags.json:
        print(json.dumps({"fingerprint": done.fingerprint, "vad": done.vad, **fitted.to_json()}))
    else:
        print(
            f"Calibrated {model}. The threshold is a log-likelihood ratio of "
            f"{fitted.threshold:.4g}.\nOn other speakers recorded like these, expect about "
            f"{100 * flags.far:g}% false accepts and {fitted.miss_rate:.1%} misses."
        )


main = command("calibrate", __doc__, add_flags, run)

"""Train, adapt or calibrate a scoring back end from embeddings.

examples:
  tfspk-backend train train.npz --output backend
  tfspk-backend adapt calls.npz --transform backend/transform.mat --plda backend/plda \\
      --output adapted
  tfspk-backend calibrate dev.npz dev-trials.txt --far 0.01 --output calibration.json
"""

from __future__ import annotations

import shlex
from argparse import SUPPRESS, ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from tfspk.cli import score
from tfspk.cli.command import command

if TYPE_CHECKING:
    from tfspk.verification.calibration.calibration import Calibration


def add_flags(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(
        dest="action", required=True, metavar="ACTION", parser_class=ArgumentParser
    )
    for name, summary, add_own_flags in [
        ("train", "train a mean, LDA and PLDA on labelled embeddings", _train_flags),
        ("adapt", "adapt a mean and PLDA to unlabelled embeddings of a new domain", _adapt_flags),
        ("calibrate", "fit likelihood ratios and a threshold", _calibrate_flags),
    ]:
        action = actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        score.add_inputs(action, trials=name == "calibrate")
        add_own_flags(action)
        action.add_argument(
            "--verbose", action="store_true", default=SUPPRESS, help="show tracebacks"
        )


def add_calibration_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--far",
        type=float,
        default=0.01,
        metavar="RATE",
        help="the false-accept rate to set the threshold for (default: 0.01)",
    )
    parser.add_argument(
        "--quality",
        action="append",
        default=[],
        choices=["duration", "magnitude"],
        help="let the ratio depend on the clips' duration or the embeddings' length; may repeat",
    )


def describe_calibration(calibration: Calibration) -> str:
    from tfspk.scoring.evaluation import INTERVALS_NOTE
    from tfspk.scoring.metrics import interval_text

    accepts, misses = (
        f" ({interval_text(interval[0], interval[1], 1)})" if interval else ""
        for interval in (calibration.false_accept_interval, calibration.miss_interval)
    )
    text = (
        f"The threshold is a log-likelihood ratio of {calibration.threshold:.4g}.\n"
        "On other speakers recorded like these, expect about "
        f"{100 * calibration.false_accept_rate:g}% false accepts or fewer{accepts}"
    )
    if calibration.miss_rate is None:
        return f"{text}. Without labels, the misses cannot be measured."
    text += f" and {calibration.miss_rate:.1%} misses{misses}."
    return f"{text}\n{INTERVALS_NOTE}" if accepts else text


def _output_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--output",
        type=Path,
        required=True,
        metavar="DIR",
        help="the folder for mean.vec, transform.mat and plda",
    )
    parser.add_argument("--text", action="store_true", help="write Kaldi's text form, not binary")
    parser.add_argument("--overwrite", action="store_true", help="replace files of those names")


def _train_flags(parser: ArgumentParser) -> None:
    _output_flags(parser)
    score.add_file_flag(parser, "--speakers", "lines of 'clip speaker' (default: from the ids)")
    parser.add_argument(
        "--lda-size",
        type=int,
        metavar="N",
        help="dimensions to keep, 0 for no LDA (default: what the data supports, up to 200)",
    )


def _adapt_flags(parser: ArgumentParser) -> None:
    _output_flags(parser)
    score.add_file_flag(parser, "--plda", "the model to adapt; without it, only a mean is made")
    score.add_file_flag(parser, "--transform", "the transform that --plda was trained after")
    for kind, default in (("within", 0.3), ("between", 0.7)):
        parser.add_argument(
            f"--{kind}-share",
            type=float,
            default=default,
            metavar="X",
            help=f"how much of the new variance lies {kind} speakers (default: {default})",
        )


def _calibrate_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--output", type=Path, required=True, metavar="FILE", help="a JSON file")
    add_calibration_flags(parser)
    score.add_clip_flags(parser)
    score.add_backend_flags(parser)


def run(flags: Namespace) -> None:
    from tfspk.evaluation import backends

    # An action's own flags have the names of its function's arguments.
    shared = ("action", "plugin", "verbose")
    arguments = {name: value for name, value in vars(flags).items() if name not in shared}
    if flags.action == "calibrate":
        calibration = backends.calibrate_backend(**arguments)
        print(f"Wrote {flags.output}. {describe_calibration(calibration)}")
        return
    if flags.action == "train":
        fitted = backends.train_backend(**arguments)
        print(f"Trained on {fitted.embeddings:,} embeddings of {fitted.speakers:,} speakers.")
    else:
        fitted = backends.adapt_backend(**arguments)
        print(f"Adapted to {fitted.embeddings:,} embeddings.")
    usage = (f"--{part} {shlex.quote(str(path))}" for part, path in fitted.files.items())
    print("Score with: tfspk-score EMBEDDINGS TRIALS", *usage)


main = command("backend", __doc__, add_flags, run)

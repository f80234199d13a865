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
    from tfspk.evaluation.backends import FittedBackend
    from tfspk.verification.calibration.calibration import Calibration


def add_flags(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(
        dest="action", required=True, metavar="ACTION", parser_class=ArgumentParser
    )
    for name, summary, add_own_flags, act in [
        ("train", "train a mean, LDA and PLDA on labelled embeddings", _train_flags, _train),
        ("adapt", "move a mean and PLDA to unlabelled embeddings' domain", _adapt_flags, _adapt),
        ("calibrate", "fit likelihood ratios and a threshold", _calibrate_flags, _calibrate),
    ]:
        action = actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        score.add_inputs(action, trials=name == "calibrate")
        add_own_flags(action)
        action.add_argument(
            "--verbose", action="store_true", default=SUPPRESS, help="show tracebacks"
        )
        action.set_defaults(act=act)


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
    from tfspk.scoring.metrics import interval_text

    accepts, misses = (
        f" ({interval_text(interval[0], interval[1], 1)})" if interval else ""
        for interval in (calibration.false_accept_interval, calibration.miss_interval)
    )
    return (
        f"The threshold is a log-likelihood ratio of {calibration.threshold:.4g}.\n"
        "On other speakers recorded like these, expect about "
        f"{100 * calibration.false_accept_rate:g}% false accepts{accepts} "
        f"and {calibration.miss_rate:.1%} misses{misses}."
        + "\nBrackets hold 95% intervals over speakers."
        * bool(accepts)
    )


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
    parser.add_argument(
        "--speakers",
        type=Path,
        metavar="FILE",
        help="lines of 'clip speaker' (default: the first folder of each id)",
    )
    parser.add_argument(
        "--lda-size",
        type=int,
        metavar="N",
        help="dimensions to keep, 0 for no LDA (default: what the data supports, up to 200)",
    )


def _adapt_flags(parser: ArgumentParser) -> None:
    _output_flags(parser)
    parser.add_argument("--plda", type=Path, metavar="FILE", help="without it, only a mean is made")
    parser.add_argument(
        "--transform", type=Path, metavar="FILE", help="the one that --plda follows"
    )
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


def _train(flags: Namespace) -> None:
    from tfspk.evaluation.backends import train_backend

    given = {name: getattr(flags, name) for name in ("speakers", "lda_size", "text", "overwrite")}
    fitted = train_backend(flags.embeddings, flags.output, **given)
    print(f"Trained on {fitted.embeddings:,} embeddings of {fitted.speakers:,} speakers.")
    print(_usage(fitted))


def _adapt(flags: Namespace) -> None:
    from tfspk.evaluation.backends import adapt_backend

    names = ("transform", "plda", "within_share", "between_share", "text", "overwrite")
    given = {name: getattr(flags, name) for name in names}
    fitted = adapt_backend(flags.embeddings, flags.output, **given)
    print(f"Adapted to {fitted.embeddings:,} embeddings.")
    print(_usage(fitted))


def _calibrate(flags: Namespace) -> None:
    from tfspk.evaluation.backends import calibrate_backend
    from tfspk.evaluation.score import BackendArguments

    names = ("far", "quality", *BackendArguments.__annotations__)
    given = {name: getattr(flags, name) for name in names}
    calibration = calibrate_backend(flags.embeddings, flags.trials, flags.output, **given)
    print(f"Wrote {flags.output}. {describe_calibration(calibration)}")


def _usage(fitted: FittedBackend) -> str:
    words = [word for part, path in fitted.files.items() for word in (f"--{part}", str(path))]
    return f"Score with: tfspk-score EMBEDDINGS TRIALS {shlex.join(words)}"


def run(flags: Namespace) -> None:
    flags.act(flags)


main = command("backend", __doc__, add_flags, run)

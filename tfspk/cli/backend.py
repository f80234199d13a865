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
    from tfspk.scoring.backend import Backend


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
    """--far and --quality, the arguments of `fit_calibration`."""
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


def _output_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--output",
        type=Path,
        required=True,
        metavar="DIR",
        help="the folder for mean.vec, transform.mat and plda",
    )
    parser.add_argument("--text", action="store_true", help="write Kaldi's text form, not binary")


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
    from tfspk.scoring.backend_training import train_backend
    from tfspk.scoring.clip_facts import read_speakers
    from tfspk.scoring.embeddings import read_embeddings
    from tfspk.scoring.speakers import numbered, speakers_of

    embeddings = read_embeddings(flags.embeddings)
    speakers = speakers_of(embeddings.ids, flags.speakers and read_speakers(flags.speakers))
    backend = train_backend(embeddings.vectors, numbered(speakers), flags.lda_size)
    print(f"Trained on {len(embeddings):,} embeddings of {len(set(speakers)):,} speakers.")
    _save(backend, flags)


def _adapt(flags: Namespace) -> None:
    from tfspk.scoring.backend import Backend, read_plda, read_transform
    from tfspk.scoring.backend_training import adapt_backend
    from tfspk.scoring.embeddings import read_embeddings

    original = Backend(
        transform=flags.transform and read_transform(flags.transform),
        plda=flags.plda and read_plda(flags.plda),
    )
    vectors = read_embeddings(flags.embeddings).vectors
    backend = adapt_backend(original, vectors, flags.within_share, flags.between_share)
    print(f"Adapted to {len(vectors):,} embeddings.")
    _save(backend, flags)


def _save(backend: Backend, flags: Namespace) -> None:
    from tfspk.scoring.backend_training import write_backend

    written = write_backend(flags.output, backend, flags.text)
    usage = " ".join(f"--{part} {shlex.quote(str(path))}" for part, path in written.items())
    print(f"Score with: tfspk-score EMBEDDINGS TRIALS {usage}")


def _calibrate(flags: Namespace) -> None:
    from tfspk.scoring.calibration import write_calibration
    from tfspk.scoring.calibration_fitting import fit_calibration
    from tfspk.scoring.clip_facts import ClipFacts, read_seconds, read_speakers
    from tfspk.scoring.embeddings import read_embeddings
    from tfspk.scoring.enrolment import read_enrolment
    from tfspk.scoring.trials import read_trials

    score.check_outputs(flags, "output")
    calibration = fit_calibration(
        read_embeddings(flags.embeddings),
        read_trials(flags.trials),
        flags.far,
        quality=flags.quality,
        facts=ClipFacts(
            speakers=flags.speakers and read_speakers(flags.speakers),
            seconds=flags.durations and read_seconds(flags.durations),
        ),
        backend=score.backend_from(flags),
        enrolment=flags.enrol and read_enrolment(flags.enrol),
        where=str(flags.embeddings),
    )
    write_calibration(flags.output, calibration)
    print(
        f"Wrote {flags.output}. The threshold is a log-likelihood ratio of "
        f"{calibration.threshold:.4g}.\nOn other speakers recorded like these, expect about "
        f"{100 * flags.far:g}% false accepts and {calibration.miss_rate:.1%} misses."
    )


def run(flags: Namespace) -> None:
    flags.act(flags)


main = command("backend", __doc__, add_flags, run)

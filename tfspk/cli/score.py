"""Score a trial list from embeddings, and measure the errors if it is labelled.

Given RTTM files or folders instead, a system's and then the true ones, it gives DER and JER.

examples:
  tfspk-score test.npz trials.txt --mean train.npz --report report.html
  tfspk-score test.ark trials --mean mean.vec --transform transform.mat --plda plda
  tfspk-score found.rttm reference/ --uem reference/ --collar 0.25
"""

from __future__ import annotations

import json
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfspk.base.errors import UserError
from tfspk.base.terminal import printable
from tfspk.cli.command import add_json_flag, command

if TYPE_CHECKING:
    from tfspk.scoring.evaluation import Evaluation


def add_inputs(parser: ArgumentParser, trials: bool = True) -> None:
    parser.add_argument("embeddings", type=Path, metavar="EMBEDDINGS", help="an .npz, .ark or .scp")
    if trials:
        parser.add_argument(
            "trials",
            type=Path,
            metavar="TRIALS",
            help="lines of '1 enrol test', 'enrol test target' or 'enrol test'",
        )


def add_backend_flags(parser: ArgumentParser) -> None:
    """With `add_clip_flags`, those of `BackendArguments`."""
    group = parser.add_argument_group("back end")
    group.add_argument(
        "--backend", choices=["cosine", "plda"], help="default: plda with --plda, else cosine"
    )
    for name, text in {
        "--mean": "subtract this Kaldi vector, or the mean of these embeddings",
        "--transform": "then apply this Kaldi matrix, such as an LDA",
        "--plda": "a PLDA model from tfspk-backend or Kaldi",
        "--cohort": "other speakers' embeddings, for adaptive S-norm",
        "--enrol": "lines of 'speaker clip clip ...'; trials then name a speaker first",
    }.items():
        group.add_argument(name, type=Path, metavar="FILE", help=text)
    group.add_argument(
        "--enrol-by",
        choices=["embeddings", "scores"],
        help="average an enrolled speaker's embeddings (the default), or their clips' scores "
        "as tfspk-identify does",
    )
    group.add_argument(
        "--cohort-top",
        type=int,
        metavar="N",
        help="how many of the closest cohort members count (default: 300)",
    )


def add_clip_flags(parser: ArgumentParser) -> None:
    """What a corpus knows of its clips, and a file of embeddings does not."""
    for name, text in {
        "--speakers": "lines of 'clip speaker' (default: inferred from the ids or the trials)",
        "--durations": "lines of 'clip seconds'",
    }.items():
        parser.add_argument(name, type=Path, metavar="FILE", help=text)


def add_scoring_flags(parser: ArgumentParser) -> None:
    """The flags that `scoring_arguments` and `show` read, --json among them."""
    add_backend_flags(parser)
    group = parser.add_argument_group("results")
    for name, text in {
        "--calibration": "turn scores into log-likelihood ratios; see tfspk-backend calibrate",
        "--output": "write lines of 'enrol test score'; a .csv gets a table, - standard output",
        "--report": "write an HTML page of curves, breakdowns and the worst trials",
        "--metadata": "a table keyed by clip or speaker, for a breakdown in the report",
    }.items():
        group.add_argument(name, type=Path, metavar="FILE", help=text)
    group.add_argument("--by", metavar="COLUMN", help="which column of --metadata")
    group.add_argument(
        "--compare",
        type=Path,
        action="append",
        default=[],
        metavar="SCORES",
        help="another system's --output, to show beside this one; may repeat",
    )
    for name, default, text in [
        ("--p-target", 0.01, "the target prior"),
        ("--c-miss", 1, "the cost of a miss"),
        ("--c-fa", 1, "the cost of a false accept"),
    ]:
        described = f"{text} in the DCF (default: {default})"
        group.add_argument(name, type=float, metavar="X", help=described)
    group.add_argument(
        "--bootstrap",
        type=int,
        metavar="N",
        help="resamples for the intervals; 0 for none (default: 1000, down to 100 for long lists)",
    )
    add_json_flag(parser)


def scoring_arguments(flags: Namespace) -> dict[str, Any]:
    from tfspk.evaluation.score import ScoringArguments

    arguments = {name: getattr(flags, name, None) for name in ScoringArguments.__annotations__}
    if str(flags.output) != "-":
        return arguments
    if flags.json:
        raise UserError("--json and '--output -' both need standard output. Name a file.")
    return arguments | {"output": None}


def show(evaluation: Evaluation, flags: Namespace) -> None:
    from tfspk.scoring.score_files import score_lines

    # Without metrics or a file to go to, the scores themselves are the result.
    has_result = flags.output or flags.json or evaluation.eer is not None
    if prints_scores := str(flags.output) == "-" or not has_result:
        # As bytes, so that a redirected list is UTF-8 whatever the locale.
        lines = score_lines(evaluation.trials, evaluation.scores)
        sys.stdout.buffer.writelines(printable(line).encode() for line in lines)
        sys.stdout.buffer.flush()
    result = json.dumps(evaluation.summary()) if flags.json else evaluation.describe()
    print(printable(result), file=sys.stderr if prints_scores else sys.stdout)


def add_flags(parser: ArgumentParser) -> None:
    add_inputs(parser)
    add_clip_flags(parser)
    add_scoring_flags(parser)
    group = parser.add_argument_group("turns (EMBEDDINGS and TRIALS are RTTM files or folders)")
    group.add_argument("--uem", type=Path, metavar="FILE|DIR", help="the regions to score")
    group.add_argument(
        "--collar",
        type=float,
        metavar="SECONDS",
        help="left out on each side of a true turn's start and end (default: 0)",
    )


def run(flags: Namespace) -> None:
    from tfspk.diarization.error_rates import score_turns
    from tfspk.evaluation.score import score

    arguments, inputs = scoring_arguments(flags), (flags.embeddings, flags.trials)
    if not any(each.is_dir() or ".rttm" in map(str.lower, each.suffixes) for each in inputs):
        if flags.uem or flags.collar is not None:
            raise UserError("--uem and --collar are for turns. Give .rttm files or folders.")
        show(score(*inputs, **arguments), flags)
        return
    if unused := [name for name, value in arguments.items() if value not in (None, [])]:
        raise UserError(f"`{unused[0]}` is for trials, and these are turns. Drop it.")
    found = score_turns(*inputs, uem=flags.uem, collar=flags.collar or 0)
    print(json.dumps(found.summary()) if flags.json else found.describe())


main = command("score", __doc__, add_flags, run)

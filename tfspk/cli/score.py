"""Score a trial list from embeddings, and measure the errors if it is labelled.

Given RTTM files or folders instead, the hypothesis and then the reference, it gives DER and JER.

examples:
  tfspk-score test.npz trials.txt --mean train.npz --report report.html
  tfspk-score test.ark trials --mean mean.vec --transform transform.mat --plda plda
  tfspk-score found.rttm reference/ --uem reference/ --collar 0.25
"""

from __future__ import annotations

import json
import sys
from argparse import ArgumentParser, Namespace, _ActionsContainer
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfspk.base.terminal import printable
from tfspk.cli.command import add_json_flag, command
from tfspk.scoring.errors import invalid_argument

if TYPE_CHECKING:
    from tfspk.scoring.evaluation import Evaluation


def add_file_flag(parser: _ActionsContainer, flag: str, described: str) -> None:
    parser.add_argument(flag, type=Path, metavar="FILE", help=described)


def add_inputs(parser: ArgumentParser, trials: bool = True) -> None:
    parser.add_argument("embeddings", type=Path, metavar="EMBEDDINGS", help="an .npz, .ark or .scp")
    if trials:
        described = "lines of '1 enrol test', 'enrol test target' or 'enrol test'"
        parser.add_argument("trials", type=Path, metavar="TRIALS", help=described)


def add_backend_flags(parser: ArgumentParser) -> None:
    """Adds the flags for `BackendArguments`, except the two that `add_clip_flags` adds."""
    group = parser.add_argument_group("back end")
    group.add_argument(
        "--backend", choices=["cosine", "plda"], help="default: plda with --plda, else cosine"
    )
    add_file_flag(group, "--mean", "subtract this Kaldi vector, or the mean of these embeddings")
    add_file_flag(group, "--transform", "then apply this Kaldi matrix, such as an LDA")
    add_file_flag(group, "--plda", "a PLDA model from tfspk-backend or Kaldi")
    add_file_flag(group, "--cohort", "other speakers' embeddings, for adaptive S-norm")
    add_file_flag(group, "--enrol", "lines of 'speaker clip ...'; trials then name a speaker first")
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
    """Adds flags for what a corpus knows of its clips, and a file of embeddings does not."""
    add_file_flag(parser, "--speakers", "lines of 'clip speaker' (default: from the ids or trials)")
    add_file_flag(parser, "--durations", "lines of 'clip seconds'")


def add_scoring_flags(parser: ArgumentParser) -> None:
    """Adds the flags that `scoring_arguments` and `show` read."""
    add_backend_flags(parser)
    group = parser.add_argument_group("results")
    add_file_flag(group, "--calibration", "turn scores into log-likelihood ratios with this file")
    described = "write lines of 'enrol test score'; a .csv gets a table, and - is standard output"
    add_file_flag(group, "--output", described)
    add_file_flag(group, "--report", "write an HTML page of curves, breakdowns and worst trials")
    add_file_flag(group, "--metadata", "a table keyed by clip or speaker, to split the report by")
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
        cause = "--json and '--output -' both need standard output."
        raise invalid_argument(cause, "Name a file.")
    return arguments | {"output": None}


def show(evaluation: Evaluation, flags: Namespace) -> None:
    from tfspk.scoring.score_files import score_lines

    # Without metrics or a file to go to, the scores themselves are the result.
    has_result = flags.output or flags.json or evaluation.eer is not None
    prints_scores = str(flags.output) == "-" or not has_result
    if prints_scores:
        # They go out as bytes, so that a redirected list is UTF-8 whatever the locale.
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
        help="how much to leave out on each side of a reference turn's start and end (default: 0)",
    )


def run(flags: Namespace) -> None:
    from tfspk.diarization.error_rates import score_turns
    from tfspk.evaluation.score import score

    arguments, inputs = scoring_arguments(flags), (flags.embeddings, flags.trials)
    if not any(path.is_dir() or ".rttm" in map(str.lower, path.suffixes) for path in inputs):
        if flags.uem or flags.collar is not None:
            remedy = "Give .rttm files or folders."
            raise invalid_argument("--uem and --collar are for turns.", remedy)
        show(score(*inputs, **arguments), flags)
        return
    if unused := [name for name, value in arguments.items() if value not in (None, [])]:
        raise invalid_argument(f"`{unused[0]}` is for trials, and these are turns.", "Drop it.")
    found = score_turns(*inputs, uem=flags.uem, collar=flags.collar or 0)
    print(json.dumps(found.summary()) if flags.json else found.describe())


main = command("score", __doc__, add_flags, run)

"""Score a trial list from embeddings, and measure the errors if it is labelled.

examples:
  tfspk-score test.npz trials.txt --mean train.npz --report report.html
  tfspk-score test.ark trials --mean mean.vec --transform transform.mat --plda plda
"""

from __future__ import annotations

import json
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from tfspk.base.errors import UserError
from tfspk.cli.command import add_json_flag, command

if TYPE_CHECKING:
    from tfspk.scoring.backend import Backend
    from tfspk.scoring.evaluation import Evaluation, ScoringOptions
    from tfspk.scoring.trials import Trials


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
    """The flags that `backend_from` reads, and --enrol."""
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
        "--cohort-top",
        type=int,
        default=300,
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
    """The flags that `options_from` and `deliver` read, --json among them."""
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
        group.add_argument(name, type=float, default=default, metavar="X", help=described)
    group.add_argument(
        "--bootstrap",
        type=int,
        metavar="N",
        help="resamples for the intervals; 0 for none (default: 1000, down to 100 for long lists)",
    )
    add_json_flag(parser)


def backend_from(flags: Namespace) -> Backend:
    from tfspk.scoring.backend import Backend, read_mean, read_plda, read_transform
    from tfspk.scoring.embeddings import read_embeddings

    if flags.backend == "plda" and not flags.plda:
        raise UserError("--backend plda needs --plda FILE. 'tfspk-backend train' makes one.")
    if flags.backend == "cosine" and flags.plda:
        raise UserError("--backend cosine uses no --plda. Leave out one of them.")
    return Backend(
        mean=flags.mean and read_mean(flags.mean),
        transform=flags.transform and read_transform(flags.transform),
        plda=flags.plda and read_plda(flags.plda),
        cohort=flags.cohort and read_embeddings(flags.cohort).vectors,
        cohort_top=flags.cohort_top,
    )


def options_from(flags: Namespace) -> ScoringOptions:
    """Checks the flags and reads the files they name. Those of `add_clip_flags` are optional."""
    from tfspk.scoring.calibration import read_calibration
    from tfspk.scoring.clip_facts import ClipFacts, read_groups, read_seconds, read_speakers
    from tfspk.scoring.enrolment import read_enrolment
    from tfspk.scoring.evaluation import ScoringOptions
    from tfspk.scoring.metrics import Costs

    check_outputs(flags, "output", "report")
    if flags.by and not flags.metadata:
        raise UserError("--by names a column of --metadata FILE. Give that too.")
    if flags.metadata and not flags.report:
        raise UserError("--metadata is shown in the report. Give --report FILE too.")
    if flags.json and str(flags.output) == "-":
        raise UserError("--json and '--output -' both need standard output. Name a file.")
    if flags.bootstrap is not None and flags.bootstrap != 0 and flags.bootstrap < 40:
        raise UserError(f"--bootstrap is {flags.bootstrap}. Give at least 40, or 0 for none.")
    speakers, durations = getattr(flags, "speakers", None), getattr(flags, "durations", None)
    return ScoringOptions(
        backend=backend_from(flags),
        calibration=flags.calibration and read_calibration(flags.calibration),
        enrolment=flags.enrol and read_enrolment(flags.enrol),
        facts=ClipFacts(
            speakers=speakers and read_speakers(speakers),
            seconds=durations and read_seconds(durations),
            groups=flags.metadata and read_groups(flags.metadata, flags.by),
            group_title=flags.by or (flags.metadata.name if flags.metadata else ""),
        ),
        costs=Costs(flags.p_target, flags.c_miss, flags.c_fa),
        resamples=flags.bootstrap,
        compare=tuple(flags.compare),
    )


def check_outputs(flags: Namespace, *names: str) -> None:
    """Refuses an output that is a folder, or a file that another flag names."""
    paths = [
        (name, path.resolve())
        for name, value in vars(flags).items()
        for path in (value if isinstance(value, list) else [value])
        if isinstance(path, Path)
    ]
    for name, path in paths:
        if name in names and path.is_dir():
            raise UserError(f"--{name} {path} is a folder. Name a file.")
        if name in names and sum(other == path for _, other in paths) > 1:
            raise UserError(f"--{name} would overwrite {path}, which is in use. Name another file.")


def check_labels(flags: Namespace, trials: Trials) -> None:
    """Refuses, before any work, the flags that unlabelled trials cannot serve."""
    if trials.is_target is None and (flags.report or flags.compare):
        raise UserError("--report and --compare need labelled trials, such as '1 enrol test'.")


def deliver(evaluation: Evaluation, flags: Namespace, title: str) -> None:
    """Writes the scores and the report, and prints the result. `title` heads the report."""
    from tfspk.scoring.score_files import score_lines, write_scores

    trials, system = evaluation.trials, evaluation.system
    # Without metrics or a file to go to, the scores themselves are the result.
    prints_scores = str(flags.output) == "-" or not (flags.output or flags.json or system.metrics)
    if prints_scores:
        # As bytes, so that a redirected list is UTF-8 whatever the locale.
        sys.stdout.buffer.writelines(map(str.encode, score_lines(trials, system.scores)))
    elif flags.output:
        write_scores(flags.output, trials, system.scores)
    if flags.report:
        from tfspk.scoring.report import write_report

        write_report(flags.report, evaluation, title)
    result = json.dumps(evaluation.summary()) if flags.json else evaluation.describe()
    print(result, file=sys.stderr if prints_scores else sys.stdout)


def add_flags(parser: ArgumentParser) -> None:
    add_inputs(parser)
    add_clip_flags(parser)
    add_scoring_flags(parser)


def run(flags: Namespace) -> None:
    from tfspk.scoring.embeddings import read_embeddings
    from tfspk.scoring.evaluation import evaluate
    from tfspk.scoring.trials import read_trials

    options, trials = options_from(flags), read_trials(flags.trials)
    check_labels(flags, trials)
    evaluation = evaluate(read_embeddings(flags.embeddings), trials, options, str(flags.embeddings))
    deliver(evaluation, flags, f"{flags.embeddings.name} on {flags.trials.name}")


main = command("score", __doc__, add_flags, run)

"""Measure a model on a corpus.

A speaker model gets EER and minDCF, a classifier its accuracy, a tagger mean average precision and
top-2 accuracy, and an anomaly detector AUC. With --trials, any model's embedding gets an EER.
A calibrated model also gets actual DCF and Cllr.

examples:
  tfspk-evaluate runs/lstm test-speech/
  tfspk-evaluate runs/lstm/export/1 test-speech/ --trials trials.txt --json
  tfspk-evaluate runs/senot test-sounds/ --views 10 --confusion confusion.png
"""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tfspk.cli.command import command
from tfspk.cli.flags import add_model_and_data, open_model
from tfspk.cli.score import add_file_flag, add_scoring_flags, scoring_arguments, show
from tfspk.scoring.errors import invalid_argument


def add_flags(parser: ArgumentParser) -> None:
    add_model_and_data(parser)
    add_file_flag(parser, "--trials", "a trial list (default: pairs drawn from DATA's speakers)")
    parser.add_argument(
        "--no-calibration", action="store_true", help="ignore what tfspk-calibrate has stored"
    )
    add_scoring_flags(parser)
    group = parser.add_argument_group(
        "classifiers (--output writes a row for each clip, as for taggers and anomaly detectors)"
    )
    group.add_argument("--confusion", type=Path, metavar="PNG", help="draw the confusion matrix")
    group.add_argument(
        "--views",
        type=int,
        choices=[1, 2, 5, 10],
        help="how many choices and orders of segments a segment network averages (default: 1)",
    )


def run(flags: Namespace) -> None:
    from tfspk.api import evaluate
    from tfspk.scoring.evaluation import Evaluation

    model, arguments = open_model(flags), scoring_arguments(flags)
    has_trials = model.card.params.task.open_set or flags.trials
    if not has_trials and (flags.vad or str(flags.output) == "-"):
        flag = "--vad" if flags.vad else "'--output -'"
        raise invalid_argument(f"{flag} applies to trials, so with this model it needs --trials.")
    if flags.no_calibration and not flags.calibration:
        arguments["calibration"] = False
    arguments |= {name: getattr(flags, name) for name in ("allow_commands", "views", "confusion")}
    found = evaluate(model, flags.data, flags.trials, **arguments)
    if isinstance(found, Evaluation):
        show(found, flags)
    else:
        print(json.dumps(found.summary()) if flags.json else found.describe())


main = command("evaluate", __doc__, add_flags, run)

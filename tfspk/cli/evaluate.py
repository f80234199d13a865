"""Measure a model on a corpus.

A speaker model gets EER and minDCF, a classifier its accuracy, a tagger mean average precision and
top-2 accuracy, and an anomaly detector AUC. With --trials, any model's embedding gets an EER.
A calibrated model also gets actual DCF and Cllr.

examples:
  tfspk-evaluate runs/lstm test-speech/
  tfspk-evaluate runs/lstm/export/1 test-speech/ --trials trials.txt --json
  tfspk-evaluate runs/senot test-sounds/ --views 10 --confusion confusion.png
"""

from __future__ import annotations

import json
import logging
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tfspk.artifacts.stored import StoredModel
from tfspk.base.errors import UserError
from tfspk.base.spreadsheets import write_csv
from tfspk.cli.command import command
from tfspk.cli.flags import add_model_and_data, open_model
from tfspk.cli.score import add_scoring_flags, scoring_arguments, show
from tfspk.config import encoders, tasks

if TYPE_CHECKING:
    from tfspk.corpus import Corpus

log = logging.getLogger(__name__)

_BACK_END = ("mean", "transform", "plda", "cohort")
_FOR_TRIALS = ("backend", *_BACK_END, "enrol", "calibration", "report", "vad")


def add_flags(parser: ArgumentParser) -> None:
    add_model_and_data(parser)
    parser.add_argument(
        "--trials", type=Path, metavar="FILE", help="default: pairs drawn from DATA's speakers"
    )
    parser.add_argument(
        "--no-calibration", action="store_true", help="ignore what tfspk-calibrate has stored"
    )
    add_scoring_flags(parser)
    group = parser.add_argument_group(
        "classifiers (--output writes a row a clip, as for taggers and anomaly detectors)"
    )
    group.add_argument("--confusion", type=Path, metavar="PNG", help="draw the confusion matrix")
    group.add_argument(
        "--views",
        type=int,
        choices=[1, 2, 5, 10],
        help="how many choices and orders of segments a segment network averages (default: 1)",
    )


def run(flags: Namespace) -> None:
    from tfspk.runtime.inputs import open_inputs
    from tfspk.scoring.score import check_outputs

    check_outputs(vars(flags), "output", "report", "confusion")
    stored = open_model(flags).stored
    task = stored.card.params.task
    verifies = task.open_set or flags.trials is not None
    if (flags.confusion or flags.views) and (verifies or not isinstance(task, tasks.Classify)):
        raise UserError("--confusion and --views are for a classifier, measured without --trials.")
    if flags.views:
        _check_views(stored, flags.views)
    if not verifies and (given := [name for name in _FOR_TRIALS if getattr(flags, name)]):
        raise UserError(f"--{given[0]} applies to trials, so with this model it needs --trials.")
    corpus = open_inputs(flags.data, stored.card, flags.allow_commands)
    (_verify if verifies else _measure)(stored, corpus, flags)


def _check_views(stored: StoredModel, views: int) -> None:
    encoder = stored.card.params.encoder
    if not isinstance(encoder, encoders.Senot):
        raise UserError(
            f"--views chooses among the segments of encoder.type senot, and {stored.path} has "
            f"{encoder.type}. Drop --views."
        )
    if views > 1:
        stored.require_weights(f"--views {views}")


def _verify(stored: StoredModel, corpus: Corpus, flags: Namespace) -> None:
    from tfspk.evaluation.verification import CorpusTrials
    from tfspk.scoring.evaluation import evaluate
    from tfspk.scoring.score import check_labels, read_options, write_results
    from tfspk.scoring.trials import read_trials

    arguments = scoring_arguments(flags)
    options, listed = read_options(arguments), flags.trials and read_trials(flags.trials)
    chosen = CorpusTrials.choose(corpus, stored.card, listed, options.enrolment)
    check_labels(arguments, chosen.trials)
    verifier = open_model(flags)
    if stored.card.calibration and not (flags.calibration or flags.no_calibration):
        if given := [name for name in _BACK_END if getattr(flags, name)]:
            log.info("The model's calibration is for its own cosine, not for --%s.", given[0])
        else:
            options = replace(options, calibration=verifier.calibration)
    embeddings, trials, facts = chosen.embed(verifier.embedder, options.facts)
    evaluation = evaluate(embeddings, trials, replace(options, facts=facts), chosen.embedded_name)
    write_results(evaluation, arguments, f"{flags.model} on {flags.data}")
    show(evaluation, flags)


def _measure(stored: StoredModel, corpus: Corpus, flags: Namespace) -> None:
    embedder = open_model(flags).embedder

    from tfspk.evaluation.table import measure

    if flags.views not in (None, 1):
        embedder = open_model(flags).with_views(flags.views)
    measured = measure(embedder, corpus, flags.confusion)
    if flags.output:
        write_csv(flags.output, measured.table)
    print(json.dumps(measured.summary) if flags.json else measured.text)


main = command("evaluate", __doc__, add_flags, run)

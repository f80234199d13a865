"""Measure a model on a corpus.

A speaker model gets EER and minDCF, a classifier its accuracy, a tagger mean average precision and
top-2 accuracy, and an anomaly detector AUC. With --trials, any model's embedding gets an EER.

examples:
  tfspk-evaluate runs/lstm test-speech/
  tfspk-evaluate runs/lstm/export/1 test-speech/ --trials trials.txt --json
  tfspk-evaluate runs/senot test-sounds/ --views 10 --confusion confusion.png
"""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tfspk.base.errors import UserError
from tfspk.base.spreadsheets import write_csv
from tfspk.cli.command import command
from tfspk.cli.score import add_scoring_flags, check_labels, check_outputs, deliver, options_from
from tfspk.cli.using import add_model_and_data, open_extractor
from tfspk.config import tasks
from tfspk.experiment.source import StoredModel

if TYPE_CHECKING:
    from tfspk.corpus import Corpus

_FOR_TRIALS = ("backend", "mean", "transform", "plda", "cohort", "enrol", "calibration", "report")


def add_flags(parser: ArgumentParser) -> None:
    add_model_and_data(parser)
    parser.add_argument(
        "--trials", type=Path, metavar="FILE", help="default: pairs drawn from DATA's speakers"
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
    from tfspk.inference.inputs import open_inputs

    stored = StoredModel.open(flags.model, flags.checkpoint)
    task = stored.card.params.task
    verifies = task.open_set or flags.trials is not None
    if (flags.confusion or flags.views) and (verifies or not isinstance(task, tasks.Classify)):
        raise UserError("--confusion and --views are for a classifier, measured without --trials.")
    if not verifies and (given := [name for name in _FOR_TRIALS if getattr(flags, name)]):
        raise UserError(f"--{given[0]} applies to trials, so with this model it needs --trials.")
    corpus = open_inputs(flags.data, stored.card, flags.allow_commands)
    (_verify if verifies else _measure)(stored, corpus, flags)


def _verify(stored: StoredModel, corpus: Corpus, flags: Namespace) -> None:
    from tfspk.inference.trials import trials_for, warn_if_seen, with_corpus_facts
    from tfspk.scoring.enrolment import TrialClips
    from tfspk.scoring.evaluation import evaluate
    from tfspk.scoring.trials import read_trials

    stored.card.require_fit(corpus)
    options, listed = options_from(flags), flags.trials and read_trials(flags.trials)
    if options.enrolment is None or listed is None:
        corpus, listed = trials_for(corpus, listed)
    else:
        TrialClips.of(listed, options.enrolment).rows_in(corpus.ids, corpus.name)
    check_labels(flags, listed)
    warn_if_seen(corpus, stored.card)
    embeddings = open_extractor(stored, flags).extract(corpus)
    options = replace(options, facts=with_corpus_facts(options.facts, corpus, stored.card))
    evaluation = evaluate(embeddings, listed, options, f"What could be embedded of {corpus.name}")
    deliver(evaluation, flags, f"{flags.model} on {flags.data}")


def _measure(stored: StoredModel, corpus: Corpus, flags: Namespace) -> None:
    check_outputs(flags, "output", "confusion")
    extractor = open_extractor(stored, flags)

    from tfspk.inference.measures.table import measure

    measured = measure(extractor, corpus, flags.views or 1, flags.confusion)
    if flags.output:
        write_csv(flags.output, measured.table)
    print(json.dumps(measured.summary) if flags.json else measured.text)


main = command("evaluate", __doc__, add_flags, run)

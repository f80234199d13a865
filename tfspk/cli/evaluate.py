"""Measure a model's EER and minDCF on a corpus.

examples:
  tfspk-evaluate runs/lstm test-speech/
  tfspk-evaluate runs/lstm/export/1 test-speech/ --trials trials.txt --json
"""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from tfspk.cli.command import command
from tfspk.cli.score import add_scoring_flags, check_labels, deliver, options_from
from tfspk.cli.using import add_model_and_data, open_extractor
from tfspk.experiment.source import StoredModel


def add_flags(parser: ArgumentParser) -> None:
    add_model_and_data(parser)
    parser.add_argument(
        "--trials", type=Path, metavar="FILE", help="default: pairs drawn from DATA's speakers"
    )
    add_scoring_flags(parser)


def run(flags: Namespace) -> None:
    from tfspk.inference.evaluation import trials_for, warn_if_seen, with_corpus_facts
    from tfspk.inference.inputs import open_inputs
    from tfspk.scoring.evaluation import evaluate
    from tfspk.scoring.trials import read_trials

    stored, options = StoredModel.open(flags.model, flags.checkpoint), options_from(flags)
    listed = flags.trials and read_trials(flags.trials)
    corpus = open_inputs(flags.data, stored.card, flags.allow_commands)
    if options.enrolment is None or listed is None:
        corpus, listed = trials_for(corpus, listed)
    check_labels(flags, listed)
    warn_if_seen(corpus, stored.card)
    embeddings = open_extractor(stored, flags).extract(corpus)
    options = replace(options, facts=with_corpus_facts(options.facts, corpus, stored.card))
    evaluation = evaluate(embeddings, listed, options, f"What could be embedded of {corpus.name}")
    deliver(evaluation, flags, f"{flags.model} on {flags.data}")


main = command("evaluate", __doc__, add_flags, run)

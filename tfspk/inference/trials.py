"""The trials on which a model is measured, and what a corpus knows of their clips."""

import logging
from dataclasses import replace

import numpy as np

from tfspk.base.errors import UserError
from tfspk.corpus import Audio, Corpus
from tfspk.experiment.card import Card
from tfspk.preparation.split import make_trials
from tfspk.scoring.clip_facts import ClipFacts
from tfspk.scoring.trials import Trials

log = logging.getLogger(__name__)


def trials_for(corpus: Corpus, listed: Trials | None) -> tuple[Corpus, Trials]:
    """The trials, drawn from the speakers if none are listed, and just the clips that they name."""
    if listed is None:
        corpus.require_speakers(2)
        if len(corpus) == len(corpus.label_names):
            raise UserError(f"No speaker in {corpus.name} has two clips to compare.")
        listed = make_trials(corpus)
    return corpus.select(np.sort(listed.rows_in(corpus.ids, corpus.name))), listed


def with_corpus_facts(facts: ClipFacts, corpus: Corpus, card: Card) -> ClipFacts:
    """Adds each clip's duration and, where the corpus knows it, its speaker."""
    hop = 1 if isinstance(corpus.content, Audio) else card.params.frontend.hop_samples
    seconds = dict(zip(corpus.ids, (corpus.lengths * hop / card.sample_rate).tolist(), strict=True))
    if not corpus.labelled:
        return replace(facts, seconds=seconds)
    names = [corpus.label_names[label] for label in corpus.labels]
    return replace(facts, seconds=seconds, speakers=dict(zip(corpus.ids, names, strict=True)))


def warn_if_seen(corpus: Corpus, card: Card) -> None:
    if seen := set(corpus.label_names) & set(card.labels):
        log.warning(
            "%d of these %d speakers have the names of training speakers. "
            "If they are the same people, the figures will flatter the model.",
            len(seen),
            len(corpus.label_names),
        )

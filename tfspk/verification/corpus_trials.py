"""Trials among the clips of a corpus, for measuring a model and for calibrating it."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from tfspk.artifacts.card import Card
from tfspk.base.errors import UserError
from tfspk.corpus import NO_SESSION, Corpus
from tfspk.preparation.split import make_trials, sessions_of
from tfspk.scoring.clip_facts import ClipFacts
from tfspk.scoring.speakers import Enrolment, TrialClips
from tfspk.scoring.trials import Trials

log = logging.getLogger(__name__)


def trials_for(
    corpus: Corpus,
    listed: Trials | None,
    enrolment: Enrolment | None = None,
    most_drawn: int = 20_000,
) -> tuple[Corpus, Trials]:
    """The trials, drawn from the speakers if none are listed, and just the clips that they name."""
    if listed is None:
        corpus.require_speakers(2)
        if len(corpus) == len(corpus.label_names):
            raise UserError(f"No speaker in {corpus.name} has two clips to compare.")
        listed = make_trials(corpus, most_drawn)
    rows = TrialClips.of(listed, enrolment).rows_in(corpus.ids, corpus.name)
    return corpus.select(np.unique(rows)), listed


@dataclass(frozen=True)
class CorpusTrials:
    """Trials, and just the clips that they name. Choosing them loads no network."""

    corpus: Corpus
    trials: Trials
    is_drawn: bool

    @classmethod
    def choose(
        cls,
        corpus: Corpus,
        card: Card,
        listed: Trials | None,
        enrolment: Enrolment | None = None,
        most_drawn: int = 20_000,
    ) -> "CorpusTrials":
        card.require_fit(corpus)
        if enrolment and listed is None:
            raise UserError("`enrol` names the speakers of a trial list. Give `trials` too.")
        corpus, trials = trials_for(corpus, listed, enrolment, most_drawn)
        _warn_if_seen(corpus, card)
        return cls(corpus, trials, listed is None)

    @property
    def embedded_name(self) -> str:
        return f"What could be embedded of {self.corpus.name}"

    def among(self, seconds: dict[str, float], facts: ClipFacts) -> tuple[Trials, ClipFacts]:
        """The trials among the usable clips, whose `seconds` and speakers it adds to `facts`.

        A skipped clip takes its drawn trials with it. A given list stays whole, since figures
        on part of it could not be compared with anyone else's.
        """
        corpus, facts = self.corpus, replace(facts, seconds=facts.seconds or seconds)
        if corpus.labelled and facts.speakers is None:
            names = [corpus.label_names[label] for label in corpus.labels]
            facts = replace(facts, speakers=dict(zip(corpus.ids, names, strict=True)))
        facts = replace(facts, sessions=known_sessions(corpus))
        return _among(self.trials, set(seconds)) if self.is_drawn else self.trials, facts


def known_sessions(corpus: Corpus) -> dict[str, int]:
    numbers = zip(corpus.ids, sessions_of(corpus).tolist(), strict=True)
    return {name: number for name, number in numbers if number != NO_SESSION}


def _among(trials: Trials, ids: set[str]) -> Trials:
    assert trials.is_target is not None
    present = np.array([name in ids for name in trials.ids])
    kept = present[trials.enrol] & present[trials.test]
    if not trials.is_target[kept].any():
        raise UserError("No speaker is left with two usable clips to compare. Add recordings.")
    used, sides = np.unique([trials.enrol[kept], trials.test[kept]], return_inverse=True)
    enrol, test = sides.reshape(2, -1).astype(np.int32)
    return Trials(trials.ids[used], enrol, test, trials.is_target[kept])


def _warn_if_seen(corpus: Corpus, card: Card) -> None:
    if seen := set(corpus.label_names) & set(card.labels):
        log.warning(
            "%d of these %d speakers have the names of training speakers. "
            "If they are the same people, the figures will flatter the model.",
            len(seen),
            len(corpus.label_names),
        )

"""A model on trials among the clips of a corpus: its error rates, or a calibration."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfspk.artifacts.calibration import ModelCalibration
from tfspk.artifacts.card import CALIBRATION, Card
from tfspk.base.errors import UserError
from tfspk.corpus import Corpus
from tfspk.preparation.split import make_trials
from tfspk.runtime.inputs import Data, open_inputs
from tfspk.runtime.model import Model
from tfspk.scoring.calibration import Calibration, check_fit, fit_calibration, require_enough
from tfspk.scoring.clip_facts import ClipFacts
from tfspk.scoring.embeddings import Embeddings
from tfspk.scoring.evaluation import Evaluation, evaluate
from tfspk.scoring.score import File, ScoringArguments, check_labels, name_of, opened, read_options
from tfspk.scoring.speakers import Enrolment, TrialClips
from tfspk.scoring.trials import Trials, read_trials

log = logging.getLogger(__name__)

# Half of the drawn trials are impostors, so this many times 1 / rate gives 100 false accepts.
_DRAWN_FOR_A_RATE, _FEWEST_DRAWN, _MOST_DRAWN = 200, 100_000, 4_000_000


def calibrate(
    model: Model,
    data: Data,
    trials: File | Trials | None = None,
    *,
    far: float = 0.01,
    quality: str | Sequence[str] = (),
    allow_commands: bool = False,
    sample_rate: int | None = None,
) -> Calibration:
    """Fits a calibration and stores it with the model, as `tfspk-calibrate` does.

    It replaces the stored one in one step: a failure leaves the earlier one.

    Args:
        data: A corpus or (clip, speaker) pairs, of speakers that the model was not trained on,
            recorded as they will be in service.
        trials: Labelled trials. By default, pairs are drawn from the speakers.
        far: The false-accept rate to set the threshold for.
        quality: "duration", "magnitude" or both, as further terms of the ratio.
        allow_commands: Whether to run the shell commands in a Kaldi table's piped entries.
        sample_rate: Of arrays among the pairs, in Hz, if it is not the model's.
    """
    stored, measures = model.stored, check_fit(far, quality)
    _require_served_node(model)
    listed = opened(trials, read_trials)
    if listed is not None and listed.is_target is None:
        name = name_of(trials, "The trial list")
        raise UserError(f"{name} has no labels. Write lines such as '1 enrol test'.")
    count = max(_FEWEST_DRAWN, math.ceil(min(_DRAWN_FOR_A_RATE / far, _MOST_DRAWN)))
    corpus = open_inputs(data, model.card, allow_commands, sample_rate)
    chosen = _CorpusTrials.choose(corpus, model.card, listed, most_drawn=count)
    require_enough(chosen.trials, far)

    embeddings, kept, facts = chosen.embed(model, ClipFacts())
    fitted = fit_calibration(
        embeddings, kept, far, quality=measures, facts=facts, where=chosen.embedded_name
    )
    log.info("Fitted on %s trials among %s clips.", f"{len(kept):,}", f"{len(kept.ids):,}")
    calibration = ModelCalibration(model.fingerprint, fitted, model.embedder.vad)
    replaces = model.embedder.card.calibration is not None
    with stored.editing_card() as folder:
        calibration.write(folder / CALIBRATION)
    model.adopt(calibration)
    if replaces:
        log.info("This replaces the earlier calibration.")
    if not stored.is_export:
        log.info("Exports made from now on carry it; earlier ones do not.")
    return fitted


def measure_trials(
    model: Model, corpus: Corpus, listed: Trials | None, arguments: ScoringArguments
) -> Evaluation:
    """The model's own calibration applies, unless the arguments bring another or a back end."""
    options = read_options(arguments)
    chosen = _CorpusTrials.choose(corpus, model.card, listed, options.enrolment)
    check_labels(arguments, chosen.trials)
    if arguments.get("calibration") is None and model.calibration is not None:
        if options.backend.mean is None and options.backend.fingerprint() is None:
            options = replace(options, calibration=model.calibration)
        else:
            log.info("The model's calibration is for its own cosine, not for this back end.")
    embeddings, kept, facts = chosen.embed(model, options.facts)
    return evaluate(embeddings, kept, replace(options, facts=facts), chosen.embedded_name)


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
class _CorpusTrials:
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
    ) -> "_CorpusTrials":
        card.require_fit(corpus)
        if enrolment and listed is None:
            raise UserError("`enrol` names the speakers of a trial list. Give `trials` too.")
        corpus, trials = trials_for(corpus, listed, enrolment, most_drawn)
        _warn_if_seen(corpus, card)
        return cls(corpus, trials, listed is None)

    @property
    def embedded_name(self) -> str:
        return f"What could be embedded of {self.corpus.name}"

    def embed(self, model: Model, facts: ClipFacts) -> tuple[Embeddings, Trials, ClipFacts]:
        """Fills in each clip's duration and, where the corpus knows it, its speaker in `facts`.

        A skipped clip takes its drawn trials with it. A given list stays whole, since figures
        on part of it could not be compared with anyone else's.
        """
        corpus, embedded = self.corpus, model.embedder.extract(self.corpus)
        seconds = dict(zip(embedded.ids, embedded.seconds.tolist(), strict=True))
        facts = replace(facts, seconds=facts.seconds or seconds)
        if corpus.labelled and facts.speakers is None:
            names = [corpus.label_names[label] for label in corpus.labels]
            facts = replace(facts, speakers=dict(zip(corpus.ids, names, strict=True)))
        return embedded, _among(self.trials, set(seconds)) if self.is_drawn else self.trials, facts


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


def _require_served_node(model: Model) -> None:
    """A calibration at another node would never apply to what an export serves."""
    served, node = (card.params.embedding.node for card in (model.stored.card, model.card))
    if model.stored.is_export and node != served:
        raise UserError(
            f"{model.stored.location} serves the node '{served}', so that is the one to "
            f"calibrate. Drop `node`, or export with `node={node}` first."
        )

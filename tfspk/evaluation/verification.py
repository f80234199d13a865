"""A model on trials among the clips of a corpus."""

import logging
from dataclasses import replace

import numpy as np

from tfspk.corpus import Corpus
from tfspk.embedding.extraction import extract
from tfspk.evaluation.score import ScoringArguments, check_labels, read_options
from tfspk.scoring.evaluation import Evaluation, evaluate
from tfspk.scoring.trials import Trials
from tfspk.verification.calibration.calibration import Calibration
from tfspk.verification.corpus_trials import CorpusTrials
from tfspk.verification.model import LoadedModel
from tfspk.verification.voiceprint import try_voiceprints

log = logging.getLogger(__name__)


def measure_trials(
    model: LoadedModel, corpus: Corpus, listed: Trials | None, arguments: ScoringArguments
) -> Evaluation:
    """The model's own calibration applies, unless the arguments bring another or a back end."""
    options = read_options(arguments)
    chosen = CorpusTrials.choose(corpus, model.card, listed, options.enrolment)
    check_labels(arguments, chosen.trials)
    if arguments.get("calibration") is None and model.calibration is not None:
        if options.backend.mean is None and options.backend.fingerprint() is None:
            options = replace(options, calibration=model.calibration)
        else:
            log.info("The model's calibration is for its own cosine, not for this back end.")
    embeddings = extract(model.embedder, chosen.corpus)
    seconds = dict(zip(embeddings.ids, embeddings.seconds.tolist(), strict=True))
    kept, facts = chosen.among(seconds, options.facts)
    if isinstance(options.calibration, Calibration) and (cohort := options.calibration.cohort):
        # What `verify` would refuse as not speech gets an endless margin, and so is declined.
        found, failures = try_voiceprints(model.embedder, chosen.corpus)
        rows = range(len(chosen.corpus))
        bearings = cohort.bearings([found[row].profile if row in found else None for row in rows])
        bearings[list(failures), 0] = np.inf
        facts = replace(facts, bearings=dict(zip(chosen.corpus.ids, bearings, strict=True)))
    return evaluate(embeddings, kept, replace(options, facts=facts), chosen.embedded_name)

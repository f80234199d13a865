"""Opens a run's data and decides what is trained on and what is validated on. No TensorFlow."""

import hashlib
import logging
from dataclasses import dataclass, replace

from tfspk.base.errors import UserError
from tfspk.config import Params, params_from_dict, to_dict
from tfspk.config.data import Augment
from tfspk.corpus import Audio, Corpus, Features, open_corpus
from tfspk.experiment.card import Card
from tfspk.inference.evaluation import trials_for
from tfspk.preparation.demo import demo_corpus
from tfspk.preparation.split import hold_out_clips, hold_out_speakers
from tfspk.scoring.trials import Trials, read_trials
from tfspk.training.sources import DataSources

log = logging.getLogger(__name__)

_DEMO_HELD_OUT_VOICES = 12


@dataclass(frozen=True)
class TrainingData:
    """Attributes:
    card: The parameters as fitted to this data, with its labels.
    known: Held-out clips of training speakers, for loss and accuracy.
    compared: The clips to compare with each other, for EER on `trials` and for GE2E.
    """

    card: Card
    train: Corpus
    known: Corpus | None
    compared: Corpus | None
    trials: Trials | None

    def validation_digest(self) -> str:
        """Changes when the validation data does."""
        digest = hashlib.sha256()
        for corpus in (self.known, self.compared):
            digest.update(
                b"|" if corpus is None else "\n".join(corpus.ids).encode(errors="replace")
            )
        if self.trials is not None:
            digest.update(self.trials.enrol.tobytes() + self.trials.test.tobytes())
        return digest.hexdigest()[:16]


def open_data(params: Params, sources: DataSources) -> TrainingData:
    if sources.trials is not None and sources.valid is None:
        raise UserError("--trials lists clips of the validation data. Give --valid too.")
    corpus = _open_training_corpus(params, sources)
    corpus.require_speakers(2)
    params = _fitted_to(corpus, params)
    if sources.valid is not None:
        return _with_given_validation(corpus, params, sources)
    count = params.valid.speakers
    count = _DEMO_HELD_OUT_VOICES if count is None and not sources.data else count
    corpus, strangers = hold_out_speakers(corpus, count, params.valid.seed)
    corpus, known = hold_out_clips(corpus, params.valid.clips, params.valid.seed)
    compared, trials = (None, None) if strangers is None else trials_for(strangers, None)
    return TrainingData(_card(corpus, params), corpus, known, compared, trials)


def _open_training_corpus(params: Params, sources: DataSources) -> Corpus:
    if not sources.data:
        log.info(
            "No --data was given, so this trains on a demo corpus of synthesised voices.\n"
            "For real speech add --data FOLDER, with one sub-folder of audio for each speaker."
        )
        return demo_corpus(params.frontend.sample_rate)
    return open_corpus(
        sources.data,
        sample_rate=params.frontend.sample_rate,
        weights=sources.weights,
        same_names=sources.same_names,
        allow_commands=sources.allow_commands,
    )


def _with_given_validation(corpus: Corpus, params: Params, sources: DataSources) -> TrainingData:
    card = _card(corpus, params)
    listed = None if sources.trials is None else read_trials(sources.trials)
    if listed is not None and listed.is_target is None:
        raise UserError(f"{sources.trials} has no labels. Write each trial as '1 enrol test'.")
    valid = open_corpus(
        str(sources.valid),
        sample_rate=card.sample_rate,
        allow_commands=sources.allow_commands,
        prefer="audio" if card.feature_width is None else "features",
    )
    card.require_fit(valid)
    known = valid if set(valid.label_names) <= set(corpus.label_names) else None
    comparable = listed is not None or 2 <= len(valid.label_names) < len(valid)
    if known is not None and not comparable:
        return TrainingData(card, corpus, known, None, None)
    return TrainingData(card, corpus, known, *trials_for(valid, listed))


def _card(corpus: Corpus, params: Params) -> Card:
    content = corpus.content
    if isinstance(content, Features) and content.frontend is None:
        return Card(params, corpus.label_names, content.width)
    return Card(params, corpus.label_names)


def _fitted_to(corpus: Corpus, params: Params) -> Params:
    """Stored features bring their own front end, and cannot be augmented as waveforms."""
    if isinstance(corpus.content, Audio):
        return params
    augment = params.augment
    for kind in ("noise", "music", "babble", "rooms"):
        if getattr(augment, kind):
            raise UserError(
                f"augment.{kind} is added to waveforms, and {corpus.name} holds features. "
                "Train on the audio, or set it to null."
            )
    if augment.changes_waveforms:
        log.warning("%s holds features, so the recipe's waveform augmentation is off.", corpus.name)
        kept = ("time_masks", "time_mask_frames", "frequency_masks", "frequency_mask_bins")
        on_features = {key: getattr(augment, key) for key in (*kept, "mixup_alpha")}
        params = replace(params, augment=Augment(**on_features))
    recorded = corpus.content.frontend
    if recorded is None or recorded == to_dict(params.frontend):
        return params
    log.info("Using the front end that made the features in %s, not the recipe's.", corpus.name)
    return params_from_dict(to_dict(params) | {"frontend": recorded}, corpus.name)

"""Opens a run's data and decides what is trained on and what is validated on."""

import hashlib
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from os import PathLike, fspath
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tfspk.artifacts.card import Card, inputs_of
from tfspk.artifacts.stored import StoredModel
from tfspk.audio.waveform import Audio
from tfspk.base.errors import UserError, some_of
from tfspk.base.remote import url_of
from tfspk.config import Params, params_from_dict, tasks, to_dict
from tfspk.corpus import Corpus, companion_validation, is_anomalous
from tfspk.corpus.pairs import is_pairs
from tfspk.embedding.inputs import open_for
from tfspk.importing.named import locate
from tfspk.preparation.pairs import pair_up
from tfspk.preparation.split import hold_out_clips, hold_out_speakers
from tfspk.scoring.trials import Trials, read_trials
from tfspk.verification.corpus_trials import trials_for

log = logging.getLogger(__name__)

_NOT_IN_A_LINE = re.compile(r"[\r\n\0\ud800-\udfff]")  # A run's labels.txt has a line for each.

_DEMO_HELD_OUT_VOICES = 12
GivenData = Any


@dataclass(frozen=True)
class DataSources:
    """The data as it was given: `paths`, or `held` in memory, or neither for the demo."""

    paths: Sequence[str] = ()
    held: GivenData | None = None
    valid: GivenData | None = None
    trials: str | None = None
    weights: Sequence[float] | None = None
    same_names: Literal["merge", "separate"] | None = None
    allow_commands: bool = False
    service: str | None = None
    clip_rate: int | None = None
    teacher: str | PathLike[str] | None = None

    @classmethod
    def of(cls, data: Any, valid: Any = None, trials: Any = None, *others: Any) -> "DataSources":
        """From the arguments of `train`. `others` are the fields after `trials`."""
        if isinstance(data, Iterator) and not (data := list(data)):
            raise UserError(
                "`data` yields nothing. An iterator can be used only once: give a list."
            )
        valid, trials = (fspath(x) if isinstance(x, PathLike) else x for x in (valid, trials))
        if isinstance(data, str | PathLike):
            data = [data]
        if isinstance(data := data or [], Corpus) or is_pairs(data):
            return cls((), data, valid, trials, *others)
        if not all(isinstance(each, str | PathLike) for each in data):
            raise UserError("`data` must name corpora, or be a list of (clip, speaker) pairs.")
        return cls(list(map(fspath, data)), None, valid, trials, *others)

    @property
    def is_demo(self) -> bool:
        return not self.paths and self.held is None

    def applied_to(self, params: Params) -> Params:
        """Data in an object store is streamed."""
        stream = params.data.stream or any(map(url_of, self.paths))
        return replace(params, data=replace(params.data, stream=stream))


@dataclass(frozen=True)
class TrainingData:
    """The data, opened and split.

    Attributes:
        card: The parameters as fitted to this data, with its labels.
        known: Held-out clips with training labels, for loss and accuracy.
        compared: The clips to compare with each other, for EER on `trials` and for GE2E.
        service: The address of the tf.data service that makes the batches.
        teacher: The model to distill.
    """

    card: Card
    train: Corpus
    known: Corpus | None
    compared: Corpus | None = None
    trials: Trials | None = None
    service: str | None = None
    teacher: StoredModel | None = None

    def training_digest(self) -> str:
        """The same on every machine that holds this data, wherever it lies there."""
        names = "\n".join(self.train.ids).encode(errors="replace")
        columns: list[NDArray] = [self.train.labels, self.train.lengths, self.train.weights]
        return hashlib.sha256(names + b"".join(each.tobytes() for each in columns)).hexdigest()

    def validation_digest(self) -> str:
        """Changes when the validation data does."""
        digest = hashlib.sha256()
        for corpus in (self.known, self.compared):
            ids = [] if corpus is None else corpus.ids.tolist()
            digest.update("\n".join([*ids, ""]).encode(errors="replace"))
        if self.trials is not None:
            digest.update(self.trials.enrol.tobytes() + self.trials.test.tobytes())
        return digest.hexdigest()[:16]


def open_data(params: Params, sources: DataSources) -> TrainingData:
    teacher = _open_teacher(params, sources.teacher)
    return replace(_open_and_split(params, sources), service=sources.service, teacher=teacher)


def _open_teacher(params: Params, teacher: str | PathLike[str] | None) -> StoredModel | None:
    if isinstance(params.task, tasks.Distill) == (teacher is not None):
        return None if teacher is None else StoredModel.open(fspath(locate(teacher)))
    if teacher is None:
        raise UserError("These parameters distill a model. Name it, as in `teacher=campplus`.")
    raise UserError("`teacher` is for distilling. Give `params=distill`, or drop `teacher`.")


def fit_to_learn_from(corpus: Corpus, params: Params) -> Corpus:
    """Leaves out what must not be trained or validated on."""
    if corpus.tags is not None and not isinstance(params.task, tasks.Tag):
        raise UserError(
            f"{corpus.name} has several labels a clip. Use a recipe with task.type tag."
        )
    if not isinstance(params.task, tasks.Anomaly):
        return corpus
    normal = ~np.fromiter(map(is_anomalous, corpus.ids), bool, len(corpus))
    if not normal.any():
        raise UserError(f"{corpus.name} holds only anomalies, and training needs normal clips.")
    if not normal.all():
        log.info("Left out the %d clips of %s named as anomalies.", (~normal).sum(), corpus.name)
    return corpus.select(normal)


def as_examples(corpus: Corpus, params: Params, seed: int = 0) -> Corpus:
    """A tagger learns from pairs of an ordinary corpus's clips; other tasks from the clips."""
    if isinstance(params.task, tasks.Tag) and corpus.tags is None:
        return pair_up(corpus, params.task.pairs_per_clip * len(corpus), seed)
    return corpus


def _open_and_split(params: Params, sources: DataSources) -> TrainingData:
    valid = sources.valid
    if valid is None and len(sources.paths) == 1:
        valid = companion_validation(sources.paths[0])
    if sources.trials is not None and valid is None:
        raise UserError("`trials` lists clips of the validation data. Give `valid` too.")
    corpus = fit_to_learn_from(_open_training_corpus(params, sources), params)
    if isinstance(task := params.task, tasks.Distill) and (
        not task.label_weight or len(corpus.label_names) < 2
    ):
        corpus = corpus.unlabelled()
    else:
        corpus.require_speakers(2)
    if valid is not None:
        return _with_given_validation(_for_training(corpus, None, params), valid, sources)
    count = params.valid.speakers if params.task.open_set and corpus.labelled else 0
    count = _DEMO_HELD_OUT_VOICES if count is None and sources.is_demo else count
    corpus, strangers = hold_out_speakers(corpus, count, params.valid.seed, params.edition)
    data = _for_training(*hold_out_clips(corpus, params.valid.clips, params.valid.seed), params)
    if strangers is None:
        return data
    compared, trials = trials_for(strangers, None)
    return replace(data, compared=compared, trials=trials)


def _open_training_corpus(params: Params, sources: DataSources) -> Corpus:
    if sources.is_demo:
        log.info(
            "No `data` was given, so this trains on a demo corpus of synthesised voices.\n"
            "For real speech give `data` a folder with one sub-folder of audio for each speaker."
        )
        from tfspk.preparation.demo import demo_corpus  # Late: SciPy is slow to import.

        return demo_corpus(params.frontend.sample_rate)
    return open_for(
        params,
        sources.paths if sources.held is None else sources.held,
        sources.clip_rate,
        weights=sources.weights,
        same_names=sources.same_names,
        allow_commands=sources.allow_commands,
        need_speakers=not isinstance(params.task, tasks.Distill),
    )


def _for_training(corpus: Corpus, known: Corpus | None, params: Params) -> TrainingData:
    corpus = as_examples(corpus, params, params.seed)
    if known is not None and (params.task.type != "tag" or len(known.label_names) > 1):
        known = as_examples(known, params, params.valid.seed)
    else:
        known = None
    if any(
        label >= len(corpus.label_names)
        for pair in params.augment.reversed_labels
        for label in pair
    ):
        raise UserError(
            f"augment.reversed_labels names a class that {corpus.name} lacks: its classes are "
            f"numbered 0 to {len(corpus.label_names) - 1}."
        )
    params = _with_its_frontend(corpus, _with_possible_augmentation(corpus, params))
    labels = corpus.label_names if corpus.labelled else ()
    if broken := [ascii(label) for label in labels if _NOT_IN_A_LINE.search(label)]:
        raise UserError(
            f"{corpus.name} has labels that are not one line of text: {some_of(broken)}. "
            "Rename them."
        )
    return TrainingData(Card(params, labels, inputs_of(corpus)), corpus, known)


def _with_given_validation(
    data: TrainingData, source: GivenData, sources: DataSources
) -> TrainingData:
    card, params = data.card, data.card.params
    listed = None if sources.trials is None else read_trials(sources.trials)
    if listed is not None and listed.is_target is None:
        raise UserError(f"{sources.trials} has no labels. Write each trial as '1 enrol test'.")
    prefer = "audio" if card.inputs.feature_width is None else "features"
    valid = open_for(
        params, source, sources.clip_rate, allow_commands=sources.allow_commands, prefer=prefer
    )
    valid = as_examples(fit_to_learn_from(valid, params), params, params.valid.seed)
    card.require_fit(valid)
    unknown = sorted(set(valid.label_names) - set(card.labels))
    if unknown and not params.task.open_set and listed is None:
        raise UserError(
            f"{valid.name} has {params.task.label_noun} that the training data lacks: "
            f"{some_of(unknown)}. Validate on the same ones."
        )
    data = replace(data, known=None if unknown else valid)
    comparable = params.task.open_set and 2 <= len(valid.label_names) < len(valid)
    if not (unknown or comparable or listed is not None):
        return data
    compared, trials = trials_for(valid, listed)
    return replace(data, compared=compared, trials=trials)


def _with_possible_augmentation(corpus: Corpus, params: Params) -> Params:
    """Speed, noise, rooms and the equaliser need mono waveforms."""
    augment, content = params.augment, corpus.content
    needs_mono = augment.changes_waveforms or augment.equalizer_db
    if not needs_mono or (isinstance(content, Audio) and content.channels == 1):
        return params
    held = "several channels" if isinstance(content, Audio) else "features"
    for kind in ("noise", "music", "babble", "rooms"):
        if getattr(augment, kind):
            raise UserError(
                f"augment.{kind} works on mono waveforms, and {corpus.name} holds {held}. "
                "Train on mono audio, or set it to null."
            )
    log.warning("%s holds %s, so the recipe's waveform augmentation is off.", corpus.name, held)
    return replace(params, augment=augment.without_waveform_changes())


def _with_its_frontend(corpus: Corpus, params: Params) -> Params:
    recorded = getattr(corpus.content, "frontend", None)
    if recorded is None:
        return params
    fitted = params_from_dict(to_dict(params) | {"frontend": recorded}, corpus.name)
    if fitted.frontend != params.frontend:
        log.info("Using the front end that made the features in %s, not the recipe's.", corpus.name)
    return fitted

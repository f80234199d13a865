"""Validation after each epoch: loss, accuracy and EER on fixed data, without dropout or margin."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.config import to_dict
from tfspk.corpus import Corpus
from tfspk.embedding.embedder import Chunk, Outputs, frames_per_batch, run_in_batches
from tfspk.models.layers import context
from tfspk.objectives.metric import VALIDATION_SCALE, ge2e_loss
from tfspk.pipeline.crops import read_crop
from tfspk.restoring.networks import KerasNetwork
from tfspk.scoring.backend import paired_products, unit_length
from tfspk.scoring.metrics import Costs, confidence_intervals, equal_error_rate
from tfspk.scoring.speakers import TrialClips, numbered, share_within_sessions, trial_speakers
from tfspk.scoring.trials import Trials
from tfspk.tasks.base import Task, Tensors
from tfspk.training.data import TrainingData
from tfspk.training.schedule import EpochFigures
from tfspk.verification.corpus_trials import known_sessions

_RESAMPLES = 200  # The number of bootstrap samples for the EER's confidence interval.


@dataclass(frozen=True)
class ValidationResult:
    # `valid_loss`, `valid_accuracy` and `valid_eer`, which are None if undefined or not finite.
    # An EER comes with its interval, `eer_low` to `eer_high`, and its number of `eer_speakers`.
    figures: EpochFigures
    corpus: Corpus | None
    embeddings: NDArray[np.float32] | None  # `[clips, size]`, for the rows of `corpus`.


class Validation:
    """Call it to validate the task's current weights. `defined` says which figures there are."""

    def __init__(self, data: TrainingData, task: Task) -> None:
        self._params = params = data.card.params
        self._network = KerasNetwork(partial(_figures_and_embeddings, task))
        available = _available_figures(task, data.loss_clips)
        most = params.valid.max_batches and params.valid.max_batches * params.train.batch_size
        self.loss_clips = _fewer_clips(data.loss_clips, most) if "loss" in available else None
        self._targets = {} if self.loss_clips is None else task.targets_of(self.loss_clips)
        corpus, trials = _fewer_trials(data.trial_clips, data.trials, most)
        self._trial_clips, self._trials = corpus, trials
        self.within_sessions: float | None = None  # The share of target trials in one session.
        if corpus is not None and trials is not None:
            clips = TrialClips.of(trials)
            names = np.array(corpus.label_names, object)[corpus.labels]
            speaker_of = dict(zip(corpus.ids, names, strict=True)) if corpus.labelled else None
            self._speakers = numbered(trial_speakers(trials, clips, speaker_of))
            self.within_sessions = share_within_sessions(trials, clips, known_sessions(corpus))
        uses_ge2e = params.valid.batches == "end2end" or not self.loss_clips
        self._ge2e_batches = list(self._draw_ge2e_batches(corpus)) if corpus and uses_ge2e else []
        self.defined = {
            "valid_loss": bool(self.loss_clips or self._ge2e_batches),
            "valid_accuracy": "accuracy" in available,
            "valid_eer": trials is not None,
        }
        self.select_by = self._figure_to_select_by()
        # Two validations' figures can be compared only if they have the same `setup`.
        settings = [to_dict(params.valid), getattr(params.objective, "scale", None)]
        self.setup = json.dumps([data.validation_digest(), *settings, params.embedding.node])

    def __call__(self) -> ValidationResult:
        figures: EpochFigures = dict.fromkeys(self.defined)
        corpus, outputs = self.loss_clips, {}
        if corpus is not None:
            outputs = self.run(corpus, self._targets)
            measured = outputs.keys() & {"loss", "accuracy"}
            figures |= {f"valid_{name}": float(outputs[name].mean()) for name in measured}
        if self._trial_clips is not None:
            corpus, outputs = self._trial_clips, self.run(self._trial_clips)
            figures |= self._ge2e_and_eer(corpus, outputs)
        for name, value in figures.items():
            figures[name] = value if value is not None and math.isfinite(value) else None
        return ValidationResult(figures, corpus, outputs.get("embedding"))

    def graph(self, inputs: NDArray) -> tf.Graph:
        return self._network.traced(inputs, **self._targets).graph

    def run(self, corpus: Corpus, targets: Mapping[str, NDArray] | None = None) -> Outputs:
        """Runs the network on the middle `valid.max_frames` of each clip. A short one is repeated.

        Without `targets`, only the outputs `embedding` and `output` mean anything.
        """
        params, on_gpu = self._params, context.gpu_kernels()
        if not targets:  # Placeholders let the same traced graph serve.
            targets = {
                name: np.broadcast_to(values[:1], (len(corpus), *values.shape[1:]))
                for name, values in self._targets.items()
            }
        most = corpus.length_of(params.valid.max_frames, params)
        least = corpus.length_of(params.encoder.min_frames, params)
        batch_length = corpus.length_of(frames_per_batch(params, on_gpu), params)
        sizes = np.minimum(corpus.lengths, most).tolist()
        chunks = [Chunk(row, 0, size) for row, size in enumerate(sizes)]

        def read(chunk: Chunk) -> NDArray[np.float32]:
            return read_crop(corpus, chunk.row, 0.5, most, least)

        done = run_in_batches(self._network, read, chunks, batch_length, targets, on_gpu)
        batches, outputs = zip(*done, strict=True)
        order = np.argsort([chunk.row for batch in batches for chunk in batch])
        return {name: np.concatenate([out[name] for out in outputs])[order] for name in outputs[0]}

    def _ge2e_and_eer(self, corpus: Corpus, outputs: Outputs) -> EpochFigures:
        figures: EpochFigures = {}
        if self._ge2e_batches:
            batches = [(outputs["output"][rows], labels) for rows, labels in self._ge2e_batches]
            losses = [np.mean(ge2e_loss(*batch, VALIDATION_SCALE)) for batch in batches]
            figures["valid_loss"] = float(np.mean(losses))
        vectors, trials = outputs["embedding"], self._trials
        usable = np.isfinite(np.square(vectors).sum(axis=1)).all() and vectors.any(axis=1).all()
        if trials is not None and trials.is_target is not None and usable:
            unit = unit_length(vectors[trials.rows_in(corpus.ids, corpus.name)])
            scores = paired_products(unit, unit, trials.enrol, trials.test).astype(np.float64)
            truth = trials.is_target
            sides = self._speakers[trials.enrol], self._speakers[trials.test]
            intervals = confidence_intervals(scores, truth, sides, Costs(), False, _RESAMPLES)
            figures["valid_eer"] = equal_error_rate(scores, truth)
            figures["eer_low"], figures["eer_high"] = intervals["eer"]
            figures["eer_speakers"] = int(self._speakers.max()) + 1
        return figures

    def _draw_ge2e_batches(self, corpus: Corpus) -> Iterator[tuple[NDArray[np.intp], tf.Tensor]]:
        """Yields each batch's rows and their speakers, until each clip is used about once."""
        options, random = self._params.valid, np.random.default_rng(self._params.valid.seed)
        groups = [rows for rows in corpus.rows_by_label() if len(rows) > 1]
        if len(groups) < 2:
            return
        speakers = min(options.speakers_per_batch, len(groups))
        segments = min(options.segments_per_speaker, int(np.median([len(rows) for rows in groups])))
        count = math.ceil(len(corpus) / (speakers * segments))
        for _ in range(min(count, options.max_batches or count)):
            chosen = random.choice(len(groups), speakers, replace=False)
            drawn = [np.resize(random.permutation(groups[speaker]), segments) for speaker in chosen]
            yield np.concatenate(drawn), tf.constant(chosen.repeat(segments))

    def _figure_to_select_by(self) -> str:
        wanted = self._params.train.select_by
        if wanted == "auto":
            return "valid_eer" if self.defined["valid_eer"] else "valid_loss"
        if wanted in ("valid_eer", "valid_accuracy") and not self.defined[wanted]:
            needs = "held-out speakers" if wanted == "valid_eer" else "clips of training speakers"
            raise UserError(
                f"train.select_by is {wanted}, which needs {needs} to validate on, and this run "
                "has none.",
                "Choose another figure, or change `valid`.",
                code="invalid_parameter",
            )
        return wanted


def _figures_and_embeddings(task: Task, inputs: Any, lengths: Any, **targets: Any) -> Tensors:
    nodes = task.model(inputs, lengths)
    figures, vectors = task.measure(nodes, **targets) if targets else {}, nodes.vectors
    return figures | {"embedding": vectors[task.params.embedding.node], "output": vectors["output"]}


def _available_figures(task: Task, corpus: Corpus | None) -> set[str]:
    """Finds what the task can measure by running one blank clip, which is quicker than a trace."""
    if corpus is None:
        return set()
    frames, width = max(task.params.encoder.min_frames, 16), task.card.inputs.width(task.params)
    targets = {name: tf.constant(values[:1]) for name, values in task.targets_of(corpus).items()}
    return set(task.measure(task.model(tf.zeros([1, frames, width])), **targets))


def _fewer_clips(corpus: Corpus | None, most: int | None) -> Corpus | None:
    if corpus is None or most is None or len(corpus) <= most:
        return corpus
    return corpus.select(np.linspace(0, len(corpus) - 1, most).astype(np.intp))


def _fewer_trials(
    corpus: Corpus | None, trials: Trials | None, most: int | None
) -> tuple[Corpus | None, Trials | None]:
    """Keeps at most `most` clips, taken from random target trials, and the trials among them."""
    if corpus is None or trials is None or most is None or len(corpus) <= most:
        return corpus, trials
    assert trials.is_target is not None
    pairs = np.column_stack([trials.enrol, trials.test])
    drawn = np.random.default_rng(0).permutation(pairs[trials.is_target]).ravel()
    first_occurrences = np.sort(np.unique(drawn, return_index=True)[1])
    kept = np.sort(drawn[first_occurrences][:most])
    inside = np.isin(pairs, kept).all(axis=1)
    enrol, test = np.searchsorted(kept, pairs[inside]).astype(np.int32).T
    fewer = Trials(trials.ids[kept], enrol, test, trials.is_target[inside])
    has_both_kinds = len(set(trials.is_target[inside])) == 2
    clips = corpus.select(np.sort(fewer.rows_in(corpus.ids, corpus.name)))
    return clips, fewer if has_both_kinds else None

"""The figures that judge an epoch: on fixed data, with dropout and margin off."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.config import to_dict
from tfspk.corpus import Corpus
from tfspk.embedding.embedder import Chunk, Outputs, frames_per_batch, run_in_batches
from tfspk.models.layers import context
from tfspk.objectives.metric import ge2e_loss
from tfspk.pipeline.crops import read_crop
from tfspk.restoring.networks import KerasNetwork
from tfspk.scoring.backend import cosine_scores
from tfspk.scoring.embeddings import Embeddings
from tfspk.scoring.metrics import Costs, confidence_intervals, equal_error_rate
from tfspk.scoring.speakers import TrialClips, numbered, share_within_sessions, trial_speakers
from tfspk.scoring.trials import Trials
from tfspk.tasks.base import Task, Tensors
from tfspk.training.data import TrainingData
from tfspk.training.schedule import EpochFigures
from tfspk.verification.corpus_trials import known_sessions

_RESAMPLES = 200


@dataclass(frozen=True)
class Validated:
    """`figures` has `valid_loss`, `valid_accuracy` and `valid_eer`, None where undefined. An EER
    comes with its interval, `eer_low` to `eer_high`, and its number of `eer_speakers`.

    `has_loss` tells a loss that is not finite from one that cannot be measured.
    `embeddings`, `[clips, size]`, belong to the rows of `corpus`, for the projector.
    """

    figures: EpochFigures
    has_loss: bool
    corpus: Corpus | None = None
    embeddings: NDArray[np.float32] | None = None


class Validation:
    def __init__(self, data: TrainingData, task: Task) -> None:
        self._card, self._task = data.card, task
        self._params = params = data.card.params
        self.network = KerasNetwork(partial(_measured, task))
        gives = self._figures_given(task, data.known)
        most = params.valid.max_batches and params.valid.max_batches * params.train.batch_size
        self.known = _thinned(data.known, most) if "loss" in gives else None
        self._compared, self._trials = _fewer_trials(data.compared, data.trials, most)
        self._targets = {} if self.known is None else task.targets_of(self.known)
        self.within_sessions: float | None = None
        if self._compared is not None and self._trials is not None:
            self._describe_trials(self._compared, self._trials)
        self._balanced: list[NDArray[np.intp]] = []
        if self._compared is not None and (params.valid.batches == "end2end" or not self.known):
            self._balanced = list(self._balanced_batches(self._compared))
        self.defined = {
            "valid_loss": bool(self.known or self._balanced),
            "valid_accuracy": "accuracy" in gives,
            "valid_eer": self._trials is not None,
        }
        self.select_by: str = params.train.select_by
        if self.select_by == "auto":
            self.select_by = "valid_eer" if self.defined["valid_eer"] else "valid_loss"
        self._require_needed_figures()
        # Figures can be compared only while this stays the same.
        measured_by = [to_dict(params.valid), getattr(params.objective, "scale", None)]
        self.yardstick = json.dumps([data.validation_digest(), *measured_by, params.embedding.node])

    def __call__(self) -> Validated:
        figures: EpochFigures = dict.fromkeys(self.defined)
        corpus, outputs = self.known, {}
        if corpus is not None:
            outputs = self.run(corpus, self._targets)
            measured = outputs.keys() & {"loss", "accuracy"}
            figures |= {f"valid_{name}": float(outputs[name].mean()) for name in measured}
        if self._compared is not None:
            corpus, outputs = self._compared, self.run(self._compared)
            figures |= self._compare(corpus, outputs)
        finite = {
            name: value if value is not None and math.isfinite(value) else None
            for name, value in figures.items()
        }
        return Validated(finite, self.defined["valid_loss"], corpus, outputs.get("embedding"))

    def _figures_given(self, task: Task, corpus: Corpus | None) -> set[str]:
        """What the task can measure, found on one blank clip: a trace would slow the start."""
        if corpus is None:
            return set()
        frames = max(self._params.encoder.min_frames, 16)
        nodes = task.model(tf.zeros([1, frames, self._card.inputs.width(self._params)]))
        targets = {name: tf.constant(each[:1]) for name, each in task.targets_of(corpus).items()}
        return set(task.measure(nodes, **targets))

    def _describe_trials(self, corpus: Corpus, trials: Trials) -> None:
        clips, names = TrialClips.of(trials), np.array(corpus.label_names, object)[corpus.labels]
        named = dict(zip(corpus.ids, names, strict=True)) if corpus.labelled else None
        self._speakers = numbered(trial_speakers(trials, clips, named))
        self.within_sessions = share_within_sessions(trials, clips, known_sessions(corpus))

    def graph(self, inputs: NDArray) -> tf.Graph:
        return self.network.traced(inputs, **self._targets).graph

    def run(self, corpus: Corpus, targets: Mapping[str, NDArray] | None = None) -> Outputs:
        """Takes the middle `valid.max_frames` of each clip, and repeats one that is too short.

        Without `targets`, only `embedding` and `output` mean anything. Blank ones spare a trace.
        """
        params, network = self._params, self.network
        extra = targets or {
            name: np.broadcast_to(each[:1], (len(corpus), *each.shape[1:]))
            for name, each in self._targets.items()
        }
        most, least, batch_length = (
            corpus.length_of(frames, params)
            for frames in (
                params.valid.max_frames,
                params.encoder.min_frames,
                frames_per_batch(params, context.gpu_kernels()),
            )
        )
        pieces = [
            Chunk(row, 0, min(size, most)) for row, size in enumerate(corpus.lengths.tolist())
        ]

        def read(piece: Chunk) -> NDArray[np.float32]:
            return read_crop(corpus, piece.row, 0.5, most, least)

        done = list(
            run_in_batches(network, read, pieces, batch_length, extra, context.gpu_kernels())
        )
        order = np.argsort([piece.row for batch, _ in done for piece in batch])
        return {
            name: np.concatenate([each[name] for _, each in done])[order] for name in done[0][1]
        }

    def _compare(self, corpus: Corpus, outputs: Outputs) -> EpochFigures:
        figures: EpochFigures = {}
        if self._balanced:
            losses = [ge2e_loss(tf.constant(outputs["output"][rows])) for rows in self._balanced]
            figures["valid_loss"] = float(np.mean([np.mean(each) for each in losses]))
        vectors = outputs["embedding"]
        usable = np.isfinite(np.square(vectors).sum(axis=1)).all() and vectors.any(axis=1).all()
        if (trials := self._trials) is not None and trials.is_target is not None and usable:
            scores = cosine_scores(Embeddings(corpus.ids, vectors), trials).astype(np.float64)
            sides = self._speakers[trials.enrol], self._speakers[trials.test]
            found = confidence_intervals(
                scores, trials.is_target, sides, Costs(), False, _RESAMPLES
            )
            figures["valid_eer"] = equal_error_rate(scores, trials.is_target)
            figures["eer_low"], figures["eer_high"] = found["eer"]
            figures["eer_speakers"] = int(self._speakers.max()) + 1
        return figures

    def _balanced_batches(self, corpus: Corpus) -> Iterator[NDArray[np.intp]]:
        """Fixed `[speakers, segments]` tables of rows, enough to use each clip about once."""
        options, random = self._params.valid, np.random.default_rng(self._params.valid.seed)
        groups = [rows for rows in corpus.rows_by_label() if len(rows) > 1]
        if len(groups) < 2:
            return
        speakers = min(options.speakers_per_batch, len(groups))
        segments = min(options.segments_per_speaker, int(np.median([len(each) for each in groups])))
        count = math.ceil(len(corpus) / (speakers * segments))
        for _ in range(min(count, options.max_batches or count)):
            chosen = random.choice(len(groups), speakers, replace=False)
            yield np.stack([np.resize(random.permutation(groups[i]), segments) for i in chosen])

    def _require_needed_figures(self) -> None:
        wanted = self.select_by
        if wanted in ("valid_eer", "valid_accuracy") and not self.defined[wanted]:
            needs = "held-out speakers" if wanted == "valid_eer" else "clips of training speakers"
            raise UserError(
                f"train.select_by is {wanted}, which needs {needs} to validate on, and this run "
                "has none. Choose another figure, or change `valid`."
            )


def _measured(task: Task, inputs: tf.Tensor, lengths: tf.Tensor, **targets: tf.Tensor) -> Tensors:
    nodes = task.model(inputs, lengths)
    figures, vectors = task.measure(nodes, **targets) if targets else {}, nodes.vectors
    return figures | {"embedding": vectors[task.params.embedding.node], "output": vectors["output"]}


def _thinned(corpus: Corpus | None, most: int | None) -> Corpus | None:
    if corpus is None or most is None or len(corpus) <= most:
        return corpus
    return corpus.select(np.linspace(0, len(corpus) - 1, most).astype(np.intp))


def _fewer_trials(
    corpus: Corpus | None, trials: Trials | None, most: int | None
) -> tuple[Corpus | None, Trials | None]:
    """At most `most` clips, chosen as pairs of one speaker, and the trials among them."""
    if corpus is None or trials is None or trials.is_target is None:
        return corpus, trials
    if most is None or len(corpus) <= most:
        return corpus, trials
    pairs = np.column_stack([trials.enrol, trials.test])
    drawn = np.random.default_rng(0).permutation(pairs[trials.is_target]).ravel()
    kept = np.sort(drawn[np.sort(np.unique(drawn, return_index=True)[1])][:most])
    inside = np.isin(pairs, kept).all(axis=1)
    enrol, test = np.searchsorted(kept, pairs[inside]).astype(np.int32).T
    fewer = Trials(trials.ids[kept], enrol, test, trials.is_target[inside])
    both_kinds = len(set(trials.is_target[inside])) == 2
    return corpus.select(
        np.sort(fewer.rows_in(corpus.ids, corpus.name))
    ), fewer if both_kinds else None

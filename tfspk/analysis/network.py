"""Measures a network in TensorFlow: its layers' sizes and work, and its fit to data."""

import logging
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfspk.analysis.inspection import FRAMES, Architecture, Block, Fit
from tfspk.artifacts.card import Card
from tfspk.artifacts.stored import StoredModel
from tfspk.corpus import Corpus
from tfspk.embedding.embedder import Embedder
from tfspk.embedding.extraction import run_on_corpus
from tfspk.models.weights import layers_of, local_path, named_weights
from tfspk.restoring.networks import KerasNetwork, restore_task
from tfspk.restoring.weights import read_weights
from tfspk.scoring.backend import unit_length
from tfspk.tasks import build_task
from tfspk.tasks.base import Task, Tensors

log = logging.getLogger(__name__)


def task_of(card: Card, stored: StoredModel | None) -> tuple[Task, bool]:
    """With the stored weights, if any, and whether it has class vectors: an export may not."""
    if stored is None:
        return build_task(card), True
    weights, source = read_weights(stored)
    has_classes = any(name.startswith("objective/") for name in weights)
    return restore_task(card, weights, source), has_classes


def architecture_of(task: Task) -> Architecture:
    blocks, embedding = _blocks_of(task), task.params.embedding
    return Architecture(
        layers=blocks,
        weights=sum(each.weights for each in blocks),
        trainable=sum(each.trainable for each in blocks),
        multiply_adds=sum(each.multiply_adds for each in blocks),
        nodes={node: task.model.sizes[node] for node in embedding.nodes},
        node=embedding.node,
        shapes={name: list(weight.shape) for name, weight in task.weights.items()},
    )


def _blocks_of(task: Task) -> list[Block]:
    """The model's layers two levels deep, as run on `FRAMES` frames.

    Multiply-adds are those with a kernel, as in the published counts: no front end, no
    normalisation and no attention products.
    """
    frames = max(FRAMES, task.params.encoder.min_frames)
    with _recording(task.model) as calls:
        task.model(tf.zeros([2, frames, task.card.inputs.width(task.params)]))
    weights = named_weights(task.model)
    counts: dict[str, Counter[str]] = {}
    for name, weight in weights.items():
        size = math.prod(weight.shape)
        counts.setdefault(_block(name.rpartition("/")[0]), Counter()).update(
            weights=size, trainable=size * weight.trainable
        )
    outputs = {}
    for layer, shape in calls:
        name = local_path(layer.path)
        if name == _block(name) or _block(name) not in outputs:
            outputs[_block(name)] = shape
        if _block(name) in counts and _has_kernel(layer):
            kernels = sum(math.prod(each.shape) for each in layer.weights if len(each.shape) > 1)
            counts[_block(name)]["multiply_adds"] += kernels * math.prod(shape[:-1])
    return [
        Block(
            name, outputs.get(name, ()), each["weights"], each["trainable"], each["multiply_adds"]
        )
        for name in [*(name for name in outputs if name in counts), *(counts.keys() - outputs)]
        for each in [counts[name]]
    ]


def _block(path: str) -> str:
    return "/".join(path.split("/")[:2])


def _has_kernel(layer: keras.layers.Layer) -> bool:
    """A recurrent layer counts for its cell, which it may run without calling."""
    is_cell = hasattr(layer, "state_size") and not isinstance(layer, keras.layers.RNN)
    return isinstance(layer, keras.layers.RNN) or (hasattr(layer, "kernel") and not is_cell)


@contextmanager
def _recording(model: keras.Model) -> Iterator[list[tuple[keras.layers.Layer, tuple[int, ...]]]]:
    """Notes each layer's call and the shape of its first output, without the batch."""
    calls = []

    def watch(layer: keras.layers.Layer) -> None:
        original = layer.call

        def call(*arguments: Any, **keywords: Any) -> Any:
            outputs = original(*arguments, **keywords)
            calls.append((layer, tuple(tf.nest.flatten(outputs)[0].shape[1:])))
            return outputs

        vars(layer)["call"] = call

    layers = layers_of(model)
    for layer in layers:
        watch(layer)
    try:
        yield calls
    finally:
        for layer in layers:
            del vars(layer)["call"]


def measure_fit(task: Task, corpus: Corpus, has_classes: bool) -> Fit:
    known = has_classes and not set(corpus.label_names).isdisjoint(task.card.labels)

    def with_classes(inputs: tf.Tensor, lengths: tf.Tensor, labels: tf.Tensor) -> Tensors:
        nodes = task.model(inputs, lengths)
        measured = task.measure(nodes, labels)
        cosines = task.objective.cosines(nodes.judged)
        if cosines is None:
            return measured
        return measured | {"cosine": tf.gather(cosines, labels, batch_dims=1)}

    def embedding_only(inputs: tf.Tensor, lengths: tf.Tensor) -> Tensors:
        return {"embedding": task.model(inputs, lengths).vectors[task.params.embedding.node]}

    embedder = Embedder(task.card, KerasNetwork(with_classes if known else embedding_only))
    labels = {"labels": np.maximum(task.card.targets_of(corpus), 0)} if known else {}
    rows, outputs = run_on_corpus(embedder, corpus, labels)
    corpus, embeddings = corpus.select(rows), outputs["embedding"]
    trained_on = np.isin(corpus.label_names, task.card.labels)[corpus.labels]
    if known and not trained_on.all():
        log.info("%d utterances of other labels count only in a picture.", (~trained_on).sum())
    measured = [name for name in ("loss", "accuracy") if name in outputs and trained_on.any()]
    figures: dict[str, float] = {name: float(outputs[name][trained_on].mean()) for name in measured}
    cosines: NDArray
    if "cosine" in outputs:
        cosines, reference = np.where(trained_on, outputs["cosine"], np.nan), "its class vector"
    else:
        cosines, reference = _cosines_to_peers(embeddings, corpus.labels), "its label's other clips"
    return Fit(corpus, figures, embeddings, np.arccos(np.clip(cosines, -1, 1)), reference)


def _cosines_to_peers(embeddings: NDArray, labels: NDArray) -> NDArray[np.float64]:
    directions = unit_length(embeddings - embeddings.mean(axis=0))
    sums = np.zeros((labels.max() + 1, directions.shape[1]))
    np.add.at(sums, labels, directions)
    cosines = np.sum(directions * unit_length(sums[labels] - directions), axis=1)
    return np.where(np.bincount(labels)[labels] > 1, cosines, np.nan)

"""A model's outputs for each utterance of a corpus."""

import logging
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError, did_you_mean, some_of
from tfspk.base.terminal import ProgressBar
from tfspk.corpus import Audio, Corpus
from tfspk.experiment.card import Card
from tfspk.experiment.source import StoredModel
from tfspk.inference.batching import Network, Outputs, Piece, chunks, run_in_batches
from tfspk.inference.networks import KerasNetwork, frames_per_batch, open_export, restore_task
from tfspk.pipeline.crops import size_of
from tfspk.scoring.embeddings import Embeddings
from tfspk.tasks.table import task_class

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Extractor:
    """Embeds utterances in batches of similar length.

    One longer than `chunk_frames` is cut into half-overlapping chunks, whose embeddings are
    averaged with their lengths as weights.
    """

    card: Card
    network: Network
    chunk_frames: int = 3000

    @classmethod
    def open(cls, stored: StoredModel, node: str | None = None) -> "Extractor":
        """An export runs its own graph, unless another node is asked for."""
        card = with_node(stored.card, node)
        if stored.is_export and card == stored.card:
            return cls(card, open_export(stored))
        stored.require_weights("--node")
        return cls(card, KerasNetwork.of(restore_task(card, *stored.read_weights())))

    def extract(self, corpus: Corpus, skip: bool = True) -> Embeddings:
        """Silence has no speaker, so a silent utterance is unusable too."""
        unused = dict.fromkeys(task_class(self.card).extra_inputs, np.zeros(len(corpus), np.int32))
        rows, outputs = self.run(corpus, unused, skip, needs_sound=True)
        return Embeddings(corpus.ids[rows], outputs["embedding"])

    def run(
        self,
        corpus: Corpus,
        extra: Mapping[str, NDArray] | None = None,
        skip: bool = True,
        needs_sound: bool = False,
    ) -> tuple[NDArray[np.intp], Outputs]:
        """The usable rows, and every output for each of them.

        Args:
            extra: The task's other inputs, a value for each row.
            skip: Leave out and count the unusable utterances. Otherwise they are an error.
        """
        self.card.require_fit(corpus)
        params = self.card.params
        least = size_of(params.encoder.min_frames, corpus, params)
        size = max(2 * least, size_of(self.chunk_frames, corpus, params))
        too_short = corpus.lengths < least
        pieces = [
            piece
            for row in np.flatnonzero(~too_short)
            for piece in chunks(int(row), int(corpus.lengths[row]), size)
        ]
        outputs, heard = self._average(corpus, pieces, extra, needs_sound)
        finite = [
            np.isfinite(each.reshape(len(corpus), -1)).all(axis=1) for each in outputs.values()
        ]
        unit = "samples" if isinstance(corpus.content, Audio) else "frames"
        problems = {
            f"too short (the model needs {least} {unit})": too_short,
            "silent": ~heard & ~too_short,
            "not finite in the model": ~np.all([np.ones(len(corpus), bool), *finite], axis=0),
        }
        kept = np.flatnonzero(~np.any(list(problems.values()), axis=0))
        for problem, rows in problems.items():
            if rows.any():
                names = some_of(corpus.ids[rows].tolist())
                if not (skip and len(kept)):
                    raise UserError(f"{names}: {problem}.")
                log.warning("Skipped %d as %s: %s.", rows.sum(), problem, names)
        return kept, {name: values[kept] for name, values in outputs.items()}

    def _average(
        self,
        corpus: Corpus,
        pieces: list[Piece],
        extra: Mapping[str, NDArray] | None,
        needs_sound: bool,
    ) -> tuple[Outputs, NDArray[np.bool_]]:
        """Each row's mean over its usable pieces, weighted by length, and whether it had any."""
        silent: set[Piece] = set()

        def read(piece: Piece) -> NDArray[np.float32]:
            values = corpus.read(*piece)
            if needs_sound and (values == values[0]).all():
                silent.add(piece)
            return values

        means: Outputs = {}
        weights, done = np.zeros(len(corpus)), 0
        batch_length = size_of(frames_per_batch(), corpus, self.card.params)
        total = sum(piece.size for piece in pieces)
        with ProgressBar("Running the model", total) if len(pieces) > 1 else nullcontext() as bar:
            for batch, outputs in run_in_batches(self.network, read, pieces, batch_length, extra):
                means = means or {
                    name: np.zeros((len(corpus), *values.shape[1:]), np.float32)
                    for name, values in outputs.items()
                }
                for place, (row, _, size) in enumerate(batch):
                    if batch[place] not in silent:
                        weights[row] += size
                        for name, mean in means.items():
                            mean[row] += (outputs[name][place] - mean[row]) * (size / weights[row])
                done += sum(piece.size for piece in batch)
                if bar is not None:
                    bar.update(done)
        return means, weights > 0


def with_node(card: Card, node: str | None) -> Card:
    """The card of the same model with its embedding taken from `node`."""
    embedding = card.params.embedding
    if node is None:
        return card
    if node not in embedding.nodes:
        raise UserError(f"This model has no node '{node}'. {did_you_mean(node, embedding.nodes)}")
    return replace(card, params=replace(card.params, embedding=replace(embedding, node=node)))

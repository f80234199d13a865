"""One embedding for each utterance of a corpus."""

import logging
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError, did_you_mean, some_of
from tfspk.base.terminal import ProgressBar
from tfspk.corpus import Audio, Corpus
from tfspk.experiment.card import Card
from tfspk.experiment.source import StoredModel
from tfspk.inference.batching import Network, Piece, chunks, run_in_batches
from tfspk.inference.networks import KerasNetwork, SavedNetwork, frames_per_batch, restore_model
from tfspk.pipeline.crops import size_of
from tfspk.scoring.embeddings import Embeddings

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
            return cls(card, SavedNetwork(stored.path, card))
        model = restore_model(card, *stored.read_weights())
        return cls(card, KerasNetwork(model, {"embedding": card.params.embedding.node}))

    def extract(self, corpus: Corpus, skip: bool = True) -> Embeddings:
        """With `skip`, unusable utterances are left out and counted; without, they are an error."""
        self.card.require_fit(corpus)
        params = self.card.params
        least = size_of(params.encoder.min_frames, corpus, params)
        size = max(2 * least, size_of(self.chunk_frames, corpus, params))
        too_short = corpus.lengths < least
        unit = "samples" if isinstance(corpus.content, Audio) else "frames"
        problems = {f"too short (the model needs {least} {unit})": too_short}
        pieces = [
            piece
            for row in np.flatnonzero(~too_short)
            for piece in chunks(int(row), int(corpus.lengths[row]), size)
        ]
        vectors, heard = self._average(corpus, pieces, show_progress=skip)
        problems["silent"] = ~heard & ~too_short
        problems["not finite once embedded"] = ~np.isfinite(vectors).all(axis=1)
        kept = ~np.any(list(problems.values()), axis=0)
        for problem, rows in problems.items():
            if rows.any() and not (skip and kept.any()):
                raise UserError(f"{some_of(corpus.ids[rows].tolist())}: {problem}.")
            if rows.any():
                names = some_of(corpus.ids[rows].tolist())
                log.warning("Skipped %d as %s: %s.", rows.sum(), problem, names)
        return Embeddings(corpus.ids[kept], vectors[kept])

    def _average(
        self, corpus: Corpus, pieces: list[Piece], show_progress: bool
    ) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """Each row's weighted mean over its pieces that are not silent, and whether it had any."""
        silent: set[Piece] = set()

        def read(piece: Piece) -> NDArray[np.float32]:
            values = corpus.read(*piece)
            if (values == values[0]).all():
                silent.add(piece)
            return values

        sums, weights = np.zeros((len(corpus), 0), np.float32), np.zeros(len(corpus), np.float32)
        batch_length = size_of(frames_per_batch(), corpus, self.card.params)
        total, done = sum(piece.size for piece in pieces), 0
        with ProgressBar("Embedding", total) if show_progress else nullcontext() as bar:
            for batch, outputs in run_in_batches(self.network, read, pieces, batch_length):
                if not sums.size:
                    sums = np.zeros((len(corpus), outputs["embedding"].shape[1]), np.float32)
                for piece, vector in zip(batch, outputs["embedding"], strict=True):
                    if piece not in silent:
                        share = piece.size / corpus.lengths[piece.row]
                        sums[piece.row] += share * vector
                        weights[piece.row] += share
                done += sum(piece.size for piece in batch)
                if bar is not None:
                    bar.update(done)
        return sums / np.where(weights > 0, weights, 1)[:, np.newaxis], weights > 0


def with_node(card: Card, node: str | None) -> Card:
    """The card of the same model with its embedding taken from `node`."""
    embedding = card.params.embedding
    if node is None:
        return card
    if node not in embedding.nodes:
        raise UserError(f"This model has no node '{node}'. {did_you_mean(node, embedding.nodes)}")
    return replace(card, params=replace(card.params, embedding=replace(embedding, node=node)))

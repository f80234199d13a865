"""A model's outputs for each utterance of a corpus."""

import logging
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from tfspk.artifacts.card import Card
from tfspk.base.errors import UserError, did_you_mean, some_of
from tfspk.base.terminal import ProgressBar
from tfspk.corpus import Audio, BadUtterance, Corpus
from tfspk.corpus.prepared import PCM_SCALE
from tfspk.runtime.batching import (
    Network,
    Outputs,
    Piece,
    chunks,
    frames_per_batch,
    run_in_batches,
    size_of,
)
from tfspk.runtime.settings import Settings
from tfspk.runtime.speech import without_pauses
from tfspk.scoring.backend import unit_length
from tfspk.scoring.embeddings import Embeddings

log = logging.getLogger(__name__)

_DITHER = 2 / PCM_SCALE  # The most that the samples of a silent recording differ by.


@dataclass(frozen=True, eq=False)
class Embedded(Embeddings):
    """`seconds[i]` is how much audio went into `vectors[i]`, less any pauses cut out."""

    seconds: NDArray[np.float64]


@dataclass(frozen=True)
class Embedder:
    """Embeds utterances in batches of similar length.

    One longer than `settings.chunk_size` is cut into half-overlapping chunks, whose embeddings are
    averaged with their lengths as weights.
    """

    card: Card
    network: Network
    settings: Settings = field(default_factory=Settings)
    batch_frames: int | None = None

    @property
    def vad(self) -> bool:
        """Whether pauses are cut out before embedding: by default, as in the calibration."""
        if self.settings.vad is not None:
            return self.settings.vad
        calibration = self.card.calibration
        return calibration is not None and calibration.vad and self.card.is_calibrated

    def extract(self, corpus: Corpus, skip: bool = True) -> Embedded:
        """Silence has no speaker, so a silent utterance is unusable too."""
        self.card.require_fit(corpus)
        corpus = without_pauses(corpus) if self.vad else corpus
        unused = dict.fromkeys(self.card.params.task.extra_inputs, np.zeros(len(corpus), np.int32))
        rows, outputs = self.run(corpus, unused, skip, needs_sound=True)
        vectors = outputs["embedding"]
        return Embedded(
            corpus.ids[rows],
            unit_length(vectors) if self.settings.normalize else vectors,
            self._seconds(corpus.lengths[rows], corpus),
        )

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
            needs_sound: Count silence as unusable, and anything under the least chunk size.
        """
        self.card.require_fit(corpus)
        params = self.card.params
        least = size_of(params.encoder.min_frames, corpus, params)
        size = max(2 * least, size_of(self.settings.chunk_size, corpus, params))
        if needs_sound:
            least = max(least, size_of(self.settings.min_chunk_size, corpus, params))
        too_short = (corpus.lengths < least) & (corpus.lengths > 0)
        pieces = [
            piece
            for row in np.flatnonzero(corpus.lengths >= least)
            for piece in chunks(int(row), int(corpus.lengths[row]), size)
        ]
        outputs, heard, faults = self._average(corpus, pieces, extra, needs_sound)
        if faults and (not skip or len(faults) == len(corpus)):
            raise faults[min(faults)]
        finite = [
            np.isfinite(each.reshape(len(corpus), -1)).all(axis=1) for each in outputs.values()
        ]
        damaged = np.isin(np.arange(len(corpus)), list(faults))
        needed = f"{self._seconds(np.array(least), corpus):.3g} s"
        is_cut = needs_sound and self.vad
        problems = {
            f"too short (under {needed}{' of speech' * is_cut})": too_short,
            f"silent{' (or too faint for --vad)' * is_cut}": ~heard & ~too_short & ~damaged,
            f"damaged ({some_of(sorted({each.detail for each in faults.values()}), 2)})": damaged,
            "not finite in the model": ~np.all([np.ones(len(corpus), bool), *finite], axis=0),
        }
        kept = np.flatnonzero(~np.any(list(problems.values()), axis=0))
        for problem, rows in problems.items():
            if rows.any():
                names = some_of(corpus.ids[rows].tolist())
                if not skip:
                    raise UserError(f"{names} is {problem}. Give another clip.")
                log.warning("Skipped %d as %s: %s.", rows.sum(), problem, names)
        if not len(kept):
            found = " or ".join(problem for problem, rows in problems.items() if rows.any())
            raise UserError(f"Every utterance of {corpus.name} is {found}. Give other data.")
        return kept, {name: values[kept] for name, values in outputs.items()}

    def _seconds(self, lengths: NDArray[np.int64], corpus: Corpus) -> NDArray[np.float64]:
        hop = 1 if isinstance(corpus.content, Audio) else self.card.params.frontend.hop_samples
        return lengths * hop / self.card.sample_rate

    def _average(
        self,
        corpus: Corpus,
        pieces: list[Piece],
        extra: Mapping[str, NDArray] | None,
        needs_sound: bool,
    ) -> tuple[Outputs, NDArray[np.bool_], dict[int, BadUtterance]]:
        """Each row's length-weighted mean over its usable pieces, whether it had any, and why
        some rows could not be read."""
        unusable: set[Piece] = set()
        faults: dict[int, BadUtterance] = {}
        content = corpus.content
        is_audio = isinstance(content, Audio)
        shape = self.card.inputs.waveform_shape if isinstance(content, Audio) else (content.width,)

        def read(piece: Piece) -> NDArray[np.float32]:
            try:
                values = corpus.read(*piece)
            except BadUtterance as error:
                # A fresh one, since a raised exception keeps its frames and their data alive.
                faults[piece.row] = BadUtterance(error.source, error.reason, error.detail)
                unusable.add(piece)
                return np.zeros((piece.size, *shape), np.float32)
            if needs_sound and np.ptp(values, axis=0).max() <= _DITHER * is_audio:
                unusable.add(piece)
            return values

        means: Outputs = {}
        weights, done = np.zeros(len(corpus)), 0
        batch_length = size_of(
            self.batch_frames or frames_per_batch(self.card.params), corpus, self.card.params
        )
        total = sum(piece.size for piece in pieces)
        with ProgressBar("Running the model", total) if len(pieces) > 1 else nullcontext() as bar:
            for batch, outputs in run_in_batches(self.network, read, pieces, batch_length, extra):
                if self.settings.normalize:
                    outputs["embedding"] = unit_length(outputs["embedding"])
                means = means or {
                    name: np.zeros((len(corpus), *values.shape[1:]), np.float32)
                    for name, values in outputs.items()
                }
                for place, (row, _, size) in enumerate(batch):
                    if batch[place] not in unusable:
                        weights[row] += size
                        for name, mean in means.items():
                            mean[row] += (outputs[name][place] - mean[row]) * (size / weights[row])
                done += sum(piece.size for piece in batch)
                if bar is not None:
                    bar.update(done)
        return means, weights > 0, faults


def with_node(card: Card, node: str | None) -> Card:
    """The card of the same model with its embedding taken from `node`."""
    embedding = card.params.embedding
    if node is None:
        return card
    if node not in embedding.nodes:
        raise UserError(f"This model has no node '{node}'. {did_you_mean(node, embedding.nodes)}")
    return replace(card, params=replace(card.params, embedding=replace(embedding, node=node)))

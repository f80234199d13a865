"""Runs a network over the timed windows of each utterance, and folds them into one answer."""

import logging
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfspk.artifacts.card import Card
from tfspk.audio.silence import is_silent
from tfspk.audio.track import Track, without_pauses, without_silence
from tfspk.base.errors import UserError, some_of
from tfspk.base.terminal import ProgressBar
from tfspk.corpus import Audio, BadUtterance, Corpus
from tfspk.embedding.batching import (
    Network,
    Outputs,
    Piece,
    chunks,
    frames_per_batch,
    run_in_batches,
    size_of,
)
from tfspk.scoring.backend import unit_length
from tfspk.scoring.embeddings import Embeddings

log = logging.getLogger(__name__)

_BATCHES_A_GROUP = 16  # Utterances are decoded and held a group at a time.

# By row, why an utterance has no answer: words that follow "is", or the fault in reading it.
Problems = dict[int, str | BadUtterance]


@dataclass(frozen=True)
class Chunking:
    """How utterances are cut. The names are tf-kaldi-speaker's, and sizes are in frames.

    Attributes:
        chunk_size: The most that the network sees at once, which bounds the memory.
        min_chunk_size: A shorter utterance gets no embedding. With its mean removed, one of a
            frame or two would match every other such utterance.
        vad: Whether to cut out pauses first. None follows the model's calibration.
        normalize: Scale each chunk's embedding, and their mean, to length 1.
        hop: From the start of one chunk to the next. None is half a chunk.
    """

    chunk_size: int = 2000
    min_chunk_size: int = 25
    vad: bool | None = None
    normalize: bool = False
    hop: int | None = None

    def __post_init__(self) -> None:
        if self.min_chunk_size < 1:
            raise UserError(f"`min_chunk_size` is {self.min_chunk_size}. Give 1 or more frames.")
        if self.chunk_size < self.min_chunk_size:
            raise UserError(
                f"`chunk_size` is {self.chunk_size}. It counts frames, commonly 100 a second, "
                f"and must be at least {self.min_chunk_size}."
            )


class Window(NamedTuple):
    """The network's outputs for part of a row.

    `start` and `end` are seconds into the utterance. The network heard `seconds` between them,
    and `heard` of the whole utterance: the rest was cut out.
    """

    row: int
    start: float
    end: float
    seconds: float
    heard: float
    outputs: Outputs


@dataclass(frozen=True, eq=False)
class Embedded(Embeddings):
    """`seconds[i]` is how much audio went into `vectors[i]`, less any silence or pauses."""

    seconds: NDArray[np.float64]


@dataclass(frozen=True)
class Embedder:
    """A card with its network. It holds no state, so threads may share one."""

    card: Card
    network: Network
    chunking: Chunking = field(default_factory=Chunking)
    on_gpu: bool = False

    @cached_property
    def vad(self) -> bool:
        """Whether pauses are cut out before embedding: by default, as in the calibration."""
        if self.chunking.vad is not None:
            return self.chunking.vad
        calibration = self.card.calibration
        return calibration is not None and calibration.vad and self.card.is_calibrated

    @cached_property
    def embedding_size(self) -> int:
        """Asked of the network, since an inner node's size is no parameter."""
        params, takes = self.card.params, self.card.inputs
        frames = params.encoder.min_frames
        shape = (params.frontend.samples_for(frames), *takes.waveform_shape)
        shape = shape if takes.feature_width is None else (frames, takes.feature_width)
        extra = dict.fromkeys(params.task.extra_inputs, np.zeros(1, np.int32))
        blank = np.zeros((1, *shape), np.float32)
        return self.network(blank, np.array(shape[:1], np.int32), **extra)["embedding"].shape[1]

    def extract(self, corpus: Corpus, skip: bool = True) -> Embedded:
        """An embedding for each utterance. With `skip`, unusable ones are left out and counted."""
        problems: Problems = {}
        vectors, seconds = self.attempt(corpus, problems)
        rows = _usable_rows(corpus, problems, skip)
        return Embedded(corpus.ids[rows], vectors[rows] if problems else vectors, seconds[rows])

    def attempt(self, corpus: Corpus, problems: Problems) -> tuple[NDArray[np.float32], NDArray]:
        """Every row's embedding and seconds. Both are zero in the rows added to `problems`."""
        outputs, seconds = self._fold(corpus, None, problems, embeds=True)
        if "embedding" not in outputs:
            return np.zeros((len(corpus), self.embedding_size), np.float32), seconds
        vectors = outputs["embedding"]
        vectors[list(problems)] = seconds[list(problems)] = 0
        return unit_length(vectors) if self.chunking.normalize else vectors, seconds

    def run(
        self, corpus: Corpus, extra: Mapping[str, NDArray] | None = None, skip: bool = True
    ) -> tuple[NDArray[np.intp], Outputs]:
        """The usable rows, and every output for each, from the utterance just as it is.

        Args:
            extra: The task's other inputs, a value for each row.
        """
        problems: Problems = {}
        outputs, _ = self._fold(corpus, extra, problems, embeds=False)
        rows = _usable_rows(corpus, problems, skip)
        return rows, {name: values[rows] for name, values in outputs.items()}

    def windows(
        self,
        corpus: Corpus,
        problems: Problems,
        extra: Mapping[str, NDArray] | None = None,
        embeds: bool = True,
    ) -> Iterator[Window]:
        """Every usable window, in no order, noting in `problems` the rows that have none.

        Args:
            embeds: Cut out silence, and pauses if asked, and require `min_chunk_size` frames.
        """
        self.card.require_fit(corpus)
        params, chunking = self.card.params, self.chunking
        if embeds and self.vad and not isinstance(corpus.content, Audio):
            raise UserError(
                f"{corpus.name} holds features, and pauses are found in audio. Give `vad=False`; "
                "a Kaldi directory's vad.scp is applied in any case."
            )
        if extra is None:
            extra = dict.fromkeys(params.task.extra_inputs, np.zeros(len(corpus), np.int32))
        per_second = self.card.sample_rate / _samples_in_one(corpus, self.card)
        least = size_of(params.encoder.min_frames, corpus, params)
        size = max(2 * least, size_of(chunking.chunk_size, corpus, params))
        hop = chunking.hop and size_of(chunking.hop + 1, corpus, params) - size_of(
            1, corpus, params
        )
        batch_length = size_of(frames_per_batch(params, self.on_gpu), corpus, params)
        for tracks in self._tracks(corpus, problems, embeds, _BATCHES_A_GROUP * batch_length):
            pieces = [
                piece
                for row, track in tracks.items()
                for piece in chunks(row, len(track), size, hop)
                if piece.size >= least
            ]
            for (row, start, count), outputs in self._outputs(
                tracks, pieces, problems, extra, embeds, batch_length
            ):
                track = tracks[row]
                first, last = track.in_recording(start), track.in_recording(start + count - 1)
                times = np.array([first, last + 1, count, len(track)]) / per_second
                yield Window(row, *times.tolist(), outputs)  # type: ignore[call-arg]

    def _tracks(
        self, corpus: Corpus, problems: Problems, embeds: bool, group_length: int
    ) -> Iterator[dict[int, Track]]:
        """Groups of utterances of similar length. The next is decoded while one is being run."""
        params = self.card.params
        frames = max(params.encoder.min_frames, self.chunking.min_chunk_size * embeds)
        least = size_of(frames, corpus, params)
        needed = f"under {least * _samples_in_one(corpus, self.card) / self.card.sample_rate:.3g} s"
        limit = "; `min_chunk_size` sets this limit" * (frames > params.encoder.min_frames)
        # A classifier learns from its clips' silence too, and a bark may be all that one holds.
        cuts_silence, cuts_pauses = embeds and params.task.open_set, embeds and self.vad

        def track_of(row: int) -> Track | str:
            if corpus.lengths[row] < least:
                return f"too short ({needed}{limit})"
            track = Track.of(corpus, row, hold=cuts_silence or cuts_pauses)
            if cuts_silence and len(track := without_silence(track)) < least:
                return f"silent (but for {needed})" if len(track) else "silent"
            if cuts_pauses and len(track := without_pauses(track)) < least:
                faint = "silent (or too faint for `vad`)"
                return f"too short ({needed} of speech{limit})" if len(track) else faint
            return track

        def listen(rows: NDArray[np.intp]) -> dict[int, Track]:
            tracks = {}
            for row in rows.tolist():
                try:
                    found = track_of(row)
                except BadUtterance as error:
                    problems[row] = _detached(error)
                    continue
                if isinstance(found, Track):
                    tracks[row] = found
                else:
                    problems[row] = found
            return tracks

        order = np.argsort(-corpus.lengths, kind="stable")
        ends = np.cumsum(corpus.lengths[order]) // group_length
        first, *others = np.split(order, np.flatnonzero(np.diff(ends)) + 1)
        with ThreadPoolExecutor(1) as pool:
            tracks = listen(first)
            for rows in others:
                following = pool.submit(listen, rows)
                yield tracks
                tracks = following.result()
            yield tracks

    def _outputs(
        self,
        tracks: dict[int, Track],
        pieces: list[Piece],
        problems: Problems,
        extra: Mapping[str, NDArray],
        embeds: bool,
        batch_length: int,
    ) -> Iterator[tuple[Piece, Outputs]]:
        """Each piece's outputs, unless it cannot be read or has nothing to embed."""
        unusable: set[Piece] = set()

        def read(piece: Piece) -> NDArray[np.float32]:
            content = tracks[piece.row].content
            is_audio = isinstance(content, Audio)
            try:
                values = tracks[piece.row](piece.start, piece.size)
            except BadUtterance as error:
                problems[piece.row] = _detached(error)
                unusable.add(piece)
                shape = self.card.inputs.waveform_shape
                shape = shape if isinstance(content, Audio) else (content.width,)
                return np.zeros((piece.size, *shape), np.float32)
            rate = self.card.sample_rate
            if embeds and (is_silent(values, rate) if is_audio else not np.ptp(values, 0).any()):
                unusable.add(piece)
            return values

        answered = set()
        done = run_in_batches(self.network, read, pieces, batch_length, extra, self.on_gpu)
        for batch, outputs in done:
            if self.chunking.normalize:
                outputs["embedding"] = unit_length(outputs["embedding"])
            for place, piece in enumerate(batch):
                found = {name: values[place] for name, values in outputs.items()}
                if piece in unusable:
                    continue
                if all(np.isfinite(each).all() for each in found.values()):
                    answered.add(piece.row)
                    yield piece, found
                else:
                    problems.setdefault(piece.row, "not finite in the model")
        for row in tracks.keys() - answered:
            problems.setdefault(row, "silent")

    def _fold(
        self, corpus: Corpus, extra: Mapping[str, NDArray] | None, problems: Problems, embeds: bool
    ) -> tuple[Outputs, NDArray[np.float64]]:
        """The mean of each row's windows by length, and its seconds."""
        means: Outputs = {}
        weights, heard = np.zeros((2, len(corpus)))
        lengths = corpus.lengths * _samples_in_one(corpus, self.card) / self.card.sample_rate
        is_long = len(corpus) > 2 or lengths.sum() > 60
        reached, done = np.zeros(len(corpus)), 0.0
        with ProgressBar("Running the model", lengths.sum()) if is_long else nullcontext() as bar:
            for window in self.windows(corpus, problems, extra, embeds):
                row = window.row
                weights[row] += window.seconds
                heard[row] = window.heard
                for name, values in window.outputs.items():
                    if name not in means:
                        means[name] = np.zeros((len(corpus), *values.shape), np.float32)
                    means[name][row] += (values - means[name][row]) * window.seconds / weights[row]
                if bar is not None and window.end > reached[row]:
                    done, reached[row] = done + window.end - reached[row], window.end
                    bar.update(done)
        return means, heard


def _usable_rows(corpus: Corpus, problems: Problems, skip: bool) -> NDArray[np.intp]:
    report(corpus, problems, skip)
    return np.setdiff1d(np.arange(len(corpus)), list(problems)).astype(np.intp)


def report(corpus: Corpus, problems: Problems, skip: bool) -> None:
    """Counts the unusable rows by cause. They are an error without `skip`, or if none is left."""
    faults = [each for _, each in sorted(problems.items()) if isinstance(each, BadUtterance)]
    if faults and (not skip or len(faults) == len(corpus)):
        raise faults[0]
    damaged = f"damaged ({some_of(sorted({each.detail for each in faults}), 2)})"
    names: dict[str, list[str]] = {}
    for row, problem in sorted(problems.items()):
        names.setdefault(problem if isinstance(problem, str) else damaged, []).append(
            corpus.ids[row]
        )
    for cause, ids in names.items():
        if not skip:
            raise UserError(f"{some_of(ids)} is {cause}. Give another clip.")
        log.warning("Skipped %d as %s: %s.", len(ids), cause, some_of(ids))
    if len(problems) == len(corpus):
        found = " or ".join(names)
        raise UserError(f"Every utterance of {corpus.name} is {found}. Give other data.")


def _samples_in_one(corpus: Corpus, card: Card) -> int:
    """In one of the units that the corpus counts its lengths in."""
    return 1 if isinstance(corpus.content, Audio) else card.params.frontend.hop_samples


def _detached(error: BadUtterance) -> BadUtterance:
    """A raised exception keeps its frames, and their data, alive."""
    return BadUtterance(error.source, error.reason, error.detail)

"""A voiceprint, and the road to one: a clip is decoded once, checked, and then embedded."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfspk.audio.waveform import Audio, Clip, Waveform, listed_clips
from tfspk.base.errors import UnusableAudio, UserError
from tfspk.corpus import Corpus
from tfspk.embedding.embedder import Embedder, OnProgress, all_usable
from tfspk.embedding.extraction import Failures, map_corpus, usable_rows
from tfspk.verification.calibration.profile import profile_of
from tfspk.verification.checks import CHECKS, CheckedClip

LONGEST_CLIP_SECONDS = 600  # Of a clip to decide on. A few seconds are enough.
UNKNOWN_SECONDS = 0.0

_LARGEST_EMBEDDING = 2**14  # A longer array is surely samples.


class Voiceprint(NamedTuple):
    """All that a decision needs of a clip.

    By wrapping an embedding in one yourself, you vouch that it is of one person's speech.

    Attributes:
        vector: The raw embedding `[size]`.
        seconds: How much audio it was made from.
        speech: How many of those seconds hold speech, if that was measured.
        profile: How the clip was recorded. Without one, a shared channel goes unnoticed.
    """

    vector: NDArray[np.float32]
    seconds: float = UNKNOWN_SECONDS
    speech: float | None = None
    profile: NDArray[np.float32] | None = None


def voiceprints_of(
    embedder: Embedder, clips: Sequence[Clip | Voiceprint], sample_rate: int | None = None
) -> list[Voiceprint]:
    """The voiceprint of each clip. Any clip that is unusable is an error."""
    given, decoded = {}, []
    for place, clip in enumerate(clips):
        if isinstance(clip, Voiceprint):
            given[place] = clip._replace(vector=_checked_vector(embedder, clip.vector))
        elif as_embedding(embedder, clip, sample_rate) is not None:
            raise UserError(
                "A bare embedding cannot be checked for speech, so no decision is made on it.",
                "Give the clip, or what model.voiceprint(clip) returns. If you know that it is of "
                "one person's speech, give tfspk.Voiceprint(embedding).",
                code="bare_embedding",
            )
        else:
            waveform = embedder.open(clip, sample_rate, place, len(clips), LONGEST_CLIP_SECONDS)
            decoded.append(waveform.in_memory())
    made = iter(all_usable(_embed(embedder, [checked(embedder, clip) for clip in decoded])))
    return [given.get(place) or next(made) for place in range(len(clips))]


def voiceprints_in(embedder: Embedder, corpus: Corpus) -> dict[str, Voiceprint]:
    """By id, the voiceprints of a corpus. Unusable clips are left out, and named in a warning."""
    found, failures = try_voiceprints(embedder, corpus)
    return {corpus.ids[row]: found[row] for row in usable_rows(corpus, failures).tolist()}


def try_voiceprints(embedder: Embedder, corpus: Corpus) -> tuple[dict[int, Voiceprint], Failures]:
    """By row, the voiceprints of a corpus, and why the other rows have none."""
    found, failures = {}, Failures()
    for row, _, result in map_corpus(
        embedder, corpus, partial(checked, embedder), lambda _, *group: _embed(embedder, *group)
    ):
        if isinstance(result, UnusableAudio):
            failures[row] = result
        else:
            found[row] = result
    return found, failures


def checked(embedder: Embedder, waveform: Waveform) -> CheckedClip:
    """The part of a clip to embed, once it has passed the checks. Features cannot be checked."""
    clip = CheckedClip(embedder.trimmed(waveform))
    is_mono = isinstance(waveform.content, Audio) and waveform.content.channels == 1
    if is_mono and embedder.is_of_voices:
        for check in CHECKS:
            clip = check(clip)
    return clip


def as_embedding(
    embedder: Embedder, given: Any, sample_rate: int | None
) -> NDArray[np.float32] | None:
    """`given` as an embedding, or None if it is a clip. No clip is as short as an embedding."""
    is_list = isinstance(given, list | tuple) and listed_clips(given, False) is None
    if not (is_list or hasattr(given, "__array__")) or np.size(given) > _LARGEST_EMBEDDING:
        return None
    array, size = np.asarray(given), embedder.embedding_size
    if array.dtype.kind != "f":
        return None
    samples = embedder.sizes(Audio(embedder.card.sample_rate))
    fewest = samples.shortest_clip * (sample_rate or samples.per_second) // samples.per_second
    if array.shape in ((size,), (1, size)) or (array.ndim == 1 and 0 < len(array) < fewest):
        return _checked_vector(embedder, array)
    return None


def _checked_vector(embedder: Embedder, given: Any) -> NDArray[np.float32]:
    vector, size = np.asarray(given, np.float32), embedder.embedding_size
    if vector.shape not in ((size,), (1, size)):
        raise UserError(
            f"An array of {vector.size:,} numbers is too short for a clip, and this model's "
            f"embeddings have {size}.",
            "Give a longer clip, or an embedding from this model.",
            code="too_short",
        )
    if not np.isfinite(vector).all() or not vector.any():
        raise UserError("The embedding is all zeros, or not finite.", "Embed the clip again.")
    return vector.reshape(size)


def _embed(
    embedder: Embedder, clips: Sequence[CheckedClip], on_progress: OnProgress | None = None
) -> list[Voiceprint | UnusableAudio]:
    vectors = embedder.embed([clip.waveform for clip in clips], on_progress)
    return [
        vector
        if isinstance(vector, UnusableAudio)
        else Voiceprint(
            vector,
            embedder.seconds_of(clip.waveform),
            clip.speech,
            None if clip.speech is None else profile_of(clip.waveform, clip.speech),
        )
        for clip, vector in zip(clips, vectors, strict=True)
    ]

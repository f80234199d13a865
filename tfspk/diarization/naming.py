"""Gives a recording's speakers the names of a gallery, and enrols them in it."""

import logging
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.diarization.pieces import Heard, samples_of
from tfspk.diarization.segmentation import FRAME, RATE
from tfspk.runtime.gallery import Gallery
from tfspk.runtime.gallery_file import GalleryFile, checked_name
from tfspk.runtime.model import Model
from tfspk.runtime.speech import Track
from tfspk.runtime.verdicts import check_threshold
from tfspk.scoring.backend import unit_length

log = logging.getLogger(__name__)

# A speaker's track, all that was heard in it, and which of its pieces are theirs.
Voice = tuple[Track, Heard, NDArray[np.bool_]]

_EXCERPT_FRAMES = round(8 / FRAME)


def check_naming(
    model: Model, gallery: Gallery | None, threshold: float | None, enroll: Mapping[str, str] | None
) -> None:
    if gallery is None:
        if enroll or threshold is not None:
            raise UserError("`enroll` and `threshold` are for names. Give `gallery` too.")
        return
    check_threshold(threshold, model.calibration is not None)
    names = [checked_name(name) for name in (enroll or {}).values()]
    if len(set(names)) < len(names):
        raise UserError("`enroll` gives two speakers one name. Enrol just one of them.")
    if not enroll:
        GalleryFile(gallery.path).require_somebody()
        if model.calibration is None and threshold is None:
            raise UserError(
                "Names need a threshold, and the model is not calibrated. Run tfspk-calibrate on "
                "it, or give `threshold` a cosine."
            )


def name_speakers(
    model: Model,
    gallery: Gallery,
    voices: Mapping[str, Voice],
    threshold: float | None,
    enroll: Mapping[str, str],
) -> dict[str, str]:
    """One to one, the surest first. A centroid would score higher than the threshold expects, so
    each speaker is judged by an excerpt, like any other clip.
    """
    if absent := [label for label in enroll if label not in voices]:
        present = ", ".join(voices) or "nobody"
        raise UserError(f"`enroll` names '{absent[0]}', and this recording has {present}.")
    prints = {}
    for label, excerpt in _excerpts(voices).items():
        try:
            prints[label] = model.voiceprint(excerpt, RATE)
        except UserError as error:
            if label in enroll:
                raise UserError(f"{label} says too little to be enrolled.") from error
            log.info("%s says too little to be named.", label)
    names = {label: checked_name(name) for label, name in enroll.items()}
    for label, name in names.items():
        gallery.enroll(name, prints[label])
        log.info("Enrolled %s as %s in %s.", label, name, gallery.path)
    matches = []
    for label in [each for each in prints if each not in names]:
        found = gallery.identify(prints[label], top=len(voices), threshold=threshold)
        if found.reason:
            log.info("%s stays anonymous. %s", label, found.reason)
        accepted = {name: each for name, each in found.candidates.items() if each.accepted}
        matches += [(each.strength, label, name) for name, each in accepted.items()]
    for _, label, name in sorted(matches, reverse=True):
        if label not in names and name not in names.values():
            names[label] = name
    # Somebody may be enrolled as "speaker2".
    return {label: f"{label} (unknown)" for label in voices if label in names.values()} | names


def _excerpts(voices: Mapping[str, Voice]) -> dict[str, NDArray[np.float32]]:
    """Each speaker's most typical pieces. They are read in order, since some files cannot seek."""
    chosen = []
    for label, (track, heard, own) in voices.items():
        rows = np.flatnonzero(own)
        unit, weights = unit_length(heard.vectors[rows]), heard.weights[rows]
        rows = rows[np.argsort(-(unit @ (weights @ unit)) * weights**0.25)]
        before = np.cumsum([0, *(len(heard.pieces[row].frames) for row in rows[:-1])])
        chosen += [
            (heard.pieces[row].frames, label, track) for row in rows[before < _EXCERPT_FRAMES]
        ]
    parts: dict[str, list[NDArray[np.float32]]] = {label: [] for label in voices}
    for frames, label, track in sorted(chosen, key=lambda each: each[0][0]):
        parts[label].append(samples_of(track, frames))
    return {label: np.concatenate(some) for label, some in parts.items()}

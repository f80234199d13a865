"""Gives a recording's speakers the names of a gallery, and enrols them in it."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfspk.audio.waveform import Waveform
from tfspk.base.errors import UserError
from tfspk.base.files import check_writable
from tfspk.diarization.earlier_results import Solos
from tfspk.diarization.segmentation import FRAME, RATE
from tfspk.diarization.segments import EmbeddedSegments, samples_of
from tfspk.scoring.backend import unit_length
from tfspk.verification.gallery import Gallery
from tfspk.verification.gallery_file import GalleryFile, checked_name
from tfspk.verification.mix_ups import SuspectClips
from tfspk.verification.model import LoadedModel
from tfspk.verification.verdict import check_threshold
from tfspk.verification.voiceprint import Voiceprint

log = logging.getLogger(__name__)

_EXCERPT_FRAMES = round(8 / FRAME)
_INSIDE = 0.8  # The share of a piece that must lie in a speaker's turns for it to be theirs.
_SAME_SPEAKER = 2 / 3  # The share of a label's speech that makes it the person who is enrolled.


class SpeakerSegments(NamedTuple):
    """A speaker's track, all that was heard in it, and which of those pieces are their `own`."""

    track: Waveform
    heard: EmbeddedSegments
    own: NDArray[np.bool_]

    @property
    def centroid(self) -> NDArray[np.float32]:
        vectors, weights = self.heard.vectors[self.own], self.heard.weights[self.own]
        return np.average(vectors, axis=0, weights=weights).astype(np.float32)

    @property
    def seconds(self) -> float:
        return float(self.heard.weights[self.own].sum())

    def within(self, solo: NDArray[np.bool_]) -> "SpeakerSegments":
        """The track's pieces that lie in these frames, whoever they were given to."""
        shares = np.array([solo[piece.frames].mean() for piece in self.heard.pieces])
        return self._replace(own=shares >= _INSIDE)


def check_naming(
    model: LoadedModel, gallery: Gallery | None, threshold: float | None, enroll: Mapping[str, str]
) -> None:
    if gallery is None:
        if enroll or threshold is not None:
            raise UserError("`enroll` and `threshold` are for names. Give `gallery` too.")
        return
    check_threshold(threshold, model.calibration is not None)
    names = [checked_name(name) for name in enroll.values()]
    if len(set(names)) < len(names):
        raise UserError("`enroll` gives two speakers one name. Enrol just one of them.")
    if enroll:
        check_writable(gallery.path)
        return
    GalleryFile(gallery.path).require_somebody()
    if model.calibration is None and threshold is None:
        raise UserError(
            "Names need a threshold, and the model is not calibrated. Run tfspk-calibrate on "
            "it, or give `threshold` a cosine."
        )


def voiceprints_to_enrol(
    model: LoadedModel, gallery: Gallery, speakers: Mapping[str, SpeakerSegments], solos: Solos
) -> dict[str, Voiceprint]:
    """By the label that was seen, which need not be a label of `speakers`."""
    tracks = {id(pieces.track): pieces for pieces in speakers.values()}.values()
    chosen = {}
    for label, solo in solos.items():
        if candidates := [pieces.within(solo) for pieces in tracks]:
            chosen[label] = max(candidates, key=lambda pieces: pieces.seconds)
    voiceprints = _voiceprints(model, gallery, chosen)
    for label in solos:
        if label not in voiceprints:
            raise UserError(f"{label} says too little alone to be enrolled.")
    return voiceprints


def enrol(
    gallery: Gallery, names: Mapping[str, str], voiceprints: Mapping[str, Voiceprint], force: bool
) -> None:
    """All or nobody. Both mappings are by label, and so are the findings on suspect speakers."""
    try:
        gallery.enroll_all({names[label]: [voiceprints[label]] for label in names}, force=force)
    except SuspectClips as suspect:
        labels, findings = {checked_name(name): label for label, name in names.items()}, []
        for finding in suspect.findings:
            label = labels[str(finding.speaker)]
            findings.append(replace(finding, clip=label))
        raise SuspectClips(findings) from None


def enrolled_labels(speakers: Mapping[str, SpeakerSegments], solos: Solos) -> dict[str, str]:
    """For labels of this run, the label that the same person had in the result that was seen."""
    labels = {}
    for seen, solo in solos.items():
        shared = {}
        for label, pieces in speakers.items():
            seconds = pieces.heard.weights[pieces.own & pieces.within(solo).own].sum()
            alone = [piece.alone for piece in pieces.heard.pieces]
            if seconds > _SAME_SPEAKER * pieces.heard.weights[pieces.own & alone].sum():
                shared[label] = seconds
        if shared:
            labels[max(shared, key=shared.__getitem__)] = seen
    return labels


def name_speakers(
    model: LoadedModel,
    gallery: Gallery,
    speakers: Mapping[str, SpeakerSegments],
    threshold: float | None,
    known: Mapping[str, str],
) -> dict[str, str]:
    """Names by label, one to one and the surest first, beginning with those that are `known`.

    A centroid would score higher than the threshold expects, so each speaker is judged by an
    excerpt, like any other clip.
    """
    names, matches = dict(known), []
    can_decide = threshold is not None or model.calibration is not None
    if can_decide and gallery.speakers():
        others = {label: pieces for label, pieces in speakers.items() if label not in known}
        matches = _matches(model, gallery, others, threshold, top=len(speakers))
    for _, label, name in sorted(matches, reverse=True):
        if label not in names and name not in names.values():
            names[label] = name
    # Somebody may be enrolled as "speaker2".
    return {label: f"{label} (unknown)" for label in speakers if label in names.values()} | names


def _matches(
    model: LoadedModel,
    gallery: Gallery,
    speakers: Mapping[str, SpeakerSegments],
    threshold: float | None,
    top: int,
) -> list[tuple[float, str, str]]:
    """(strength, label, name) for each accepted pair of a speaker and an enrolled person."""
    voiceprints, matches = _voiceprints(model, gallery, speakers), []
    for label in speakers:
        if label not in voiceprints:
            log.info("%s says too little to be named.", label)
            continue
        found = gallery.identify(voiceprints[label], top=top, threshold=threshold)
        if found.reason:
            log.info("%s stays anonymous. %s", label, found.reason)
        for name, verdict in found.candidates.items():
            if verdict.accepted:
                matches.append((verdict.strength, label, name))
    return matches


def _voiceprints(
    model: LoadedModel, gallery: Gallery, speakers: Mapping[str, SpeakerSegments]
) -> dict[str, Voiceprint]:
    """Of those who say enough, made as the gallery's own were."""
    voiceprints = {}
    for label, excerpt in _excerpts(speakers).items():
        with suppress(UserError):
            voiceprints[label] = gallery.voiceprint(excerpt, RATE)
    return voiceprints


def _excerpts(speakers: Mapping[str, SpeakerSegments]) -> dict[str, NDArray[np.float32]]:
    """Each speaker's most typical pieces. They are read in order, since some files cannot seek."""
    chosen = []
    for label, (track, heard, own) in speakers.items():
        if not len(rows := np.flatnonzero(own)):
            continue
        unit, weights = unit_length(heard.vectors[rows]), heard.weights[rows]
        rows = rows[np.argsort(-(unit @ (weights @ unit)) * weights**0.25)]
        before = np.cumsum([0, *(len(heard.pieces[row].frames) for row in rows[:-1])])
        chosen += [
            (heard.pieces[row].frames, label, track) for row in rows[before < _EXCERPT_FRAMES]
        ]
    parts: dict[str, list[NDArray[np.float32]]] = {}
    for frames, label, track in sorted(chosen, key=lambda piece: piece[0][0]):
        parts.setdefault(label, []).append(samples_of(track, frames))
    return {label: np.concatenate(samples) for label, samples in parts.items()}

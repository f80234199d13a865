"""The result of a diarization: turns, and a transcript with speakers."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Turn(NamedTuple):
    """A stretch of one speaker's speech. `start` and `end` are seconds into the recording."""

    start: float
    end: float
    speaker: str


class Cue(NamedTuple):
    """A word or a line of a transcript. `speaker` is None if the recording has no turns."""

    start: float
    end: float
    text: str
    speaker: str | None = None
    words: tuple["Cue", ...] = ()


@dataclass(frozen=True, eq=False)
class Diarization:
    """Who spoke when in one recording.

    Attributes:
        recording: The name of its file, without the extension.
        seconds: The length of the recording.
        turns: They are in order of their starts. The turns of two speakers may overlap.
        exclusive_turns: The same turns with one speaker at a time, which suits subtitles.
        centroids: Each speaker's mean raw embedding `[size]`, in order of first speaking. Speakers
            are "speaker1" and so on, unless a gallery has named them.
        detects_overlap: False if the segmentation model was not used.
        transcript: The transcript that was given, with its lines cut wherever the speaker changes.
        source: A hash of the recording, by which a result that is given as `seen` is checked.
    """

    recording: str
    seconds: float
    turns: list[Turn]
    exclusive_turns: list[Turn]
    centroids: dict[str, NDArray[np.float32]]
    detects_overlap: bool
    transcript: list[Cue] = field(default_factory=list)
    source: str = ""

    @property
    def speakers(self) -> list[str]:
        return list(self.centroids)

    @property
    def talking_seconds(self) -> dict[str, float]:
        totals = dict.fromkeys(self.centroids, 0.0)
        for start, end, speaker in self.turns:
            totals[speaker] += end - start
        return totals

    def renamed(self, names: Mapping[str, str]) -> "Diarization":
        def turns(old: list[Turn]) -> list[Turn]:
            return [Turn(start, end, names.get(speaker, speaker)) for start, end, speaker in old]

        return replace(
            self,
            turns=turns(self.turns),
            exclusive_turns=turns(self.exclusive_turns),
            centroids={names.get(old, old): vector for old, vector in self.centroids.items()},
        )

    def summary(self) -> dict[str, Any]:
        """The result as JSON data. The centroids are left out, since they are personal data."""
        talking = self.talking_seconds
        return {
            "recording": self.recording,
            "source": self.source,
            "seconds": self.seconds,
            "detects_overlap": self.detects_overlap,
            "speakers": {name: {"seconds": round(talking[name], 3)} for name in talking},
            "turns": [turn._asdict() for turn in self.turns],
            "exclusive_turns": [turn._asdict() for turn in self.exclusive_turns],
        } | ({"transcript": list(map(_plain, self.transcript))} if self.transcript else {})


def _plain(cue: Cue) -> dict[str, Any]:
    fields = {key: value for key, value in cue._asdict().items() if key != "words"}
    return fields | ({"words": list(map(_plain, cue.words))} if cue.words else {})

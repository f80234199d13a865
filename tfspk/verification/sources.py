"""Where an enrolled clip came from, and how it is found again for another model."""

import hashlib
import math
import os
from collections import Counter
from dataclasses import replace
from functools import lru_cache, partial
from itertools import compress
from pathlib import Path

from tfspk.audio.waveform import Waveform, clip_id_of, split_clip_id
from tfspk.base.errors import UserError
from tfspk.embedding.embedder import Embedder
from tfspk.verification.gallery_file import ClipSource, GalleryFile, ListedClip


class ClipLost(UserError):
    """An enrolled clip cannot be embedded again."""

    code = "clip_not_found"


def source_of(name: str, clip: Waveform) -> ClipSource:
    location = clip_id_of(clip.origin)
    return ClipSource(name) if location is None else ClipSource(name, location, _digest(location))


class ClipFinder:
    """Finds a gallery's clips again: where they were, or under `root` or two likely folders.

    A file with other content does not count, since a name such as recording.wav is used again and
    again, for one person after another.
    """

    def __init__(self, gallery: GalleryFile, root: Path | None) -> None:
        self.clips = [(name, clip) for name in gallery.speakers() for clip in gallery.clips(name)]
        self._folders = [folder for folder in (root, Path(), gallery.path.parent) if folder]
        self._vad = bool(gallery.vad())
        owned = {(name, clip.source) for name, clip in self.clips}
        self._speakers_of_source = Counter(source for _, source in owned)

    def open(self, clip: ListedClip, embedder: Embedder, channel: int | str | None) -> Waveform:
        if not clip.source and clip.location is None:
            raise ClipLost("It was enrolled from samples, or from a diarized recording.")
        places = [folder / clip.source for folder in self._folders]
        if clip.location is not None:
            # Each tail of the old path is tried under each folder. It keeps any '@part#channel'.
            parts = Path(clip.location).parts
            tails = [Path(*parts[first:]) for first in range(1, len(parts))]
            places = [Path(clip.location), *(x / tail for x in self._folders for tail in tails)]
        files = [split_clip_id(str(place))[0] for place in places]
        existing = list(compress(map(str, places), map(os.path.isfile, files)))
        if not existing:
            raise ClipLost("Its file cannot be found.", "Give its folder as `root`.")
        for place in existing:
            if (
                clip.digest == _digest(place)
                if clip.digest
                else self._seems_same(clip, place, embedder)
            ):
                return embedder.open(place, channel=channel)
        raise ClipLost("Its file has changed since it was enrolled.", code="clip_changed")

    def _seems_same(self, clip: ListedClip, place: str, embedder: Embedder) -> bool:
        """Without a checksum, the file must have been only one person's, and have its length."""
        embedder = replace(embedder, chunking=replace(embedder.chunking, vad=self._vad))
        seconds = embedder.seconds_of(embedder.trimmed(embedder.open(place)))
        is_as_long = math.isclose(seconds, clip.seconds, rel_tol=0.02, abs_tol=0.05)
        return is_as_long and self._speakers_of_source[clip.source] == 1


def _digest(clip_id: str) -> str:
    path = Path(split_clip_id(clip_id)[0])
    status = path.stat()
    return _digest_of_file(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(maxsize=1024)
def _digest_of_file(path: Path, *version: int) -> str:
    """It is cached, since many clips may be parts of one long recording."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for block in iter(partial(file.read, 2**20), b""):
            digest.update(block)
    return digest.hexdigest()

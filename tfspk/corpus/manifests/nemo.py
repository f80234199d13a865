"""NeMo's manifests: JSON lines with audio_filepath, label, offset and duration."""

from pathlib import Path

from tfspk.corpus.clips import Clip, clip_id, index_clips
from tfspk.corpus.locations import path_resolver
from tfspk.corpus.manifests.json_lines import read_entries
from tfspk.corpus.options import Options
from tfspk.corpus.table import Corpus

_SPEAKER_KEYS = ("speaker", "speaker_id", "label")
# NeMo's label for an utterance whose speaker is not known.
_NO_SPEAKER = "infer"


def read_nemo(path: Path, options: Options) -> Corpus:
    return index_clips(str(path), parse_nemo(path), options)


def parse_nemo(path: Path) -> list[Clip]:
    entries = list(read_entries(path))
    files = [entry.name("audio_filepath") for entry in entries]
    resolve = path_resolver(path, files)
    # NeMo gives whole files an offset of 0, and those keep their path as their id.
    cut = {file for file, entry in zip(files, entries, strict=True) if entry.seconds("offset")}
    clips = []
    for file, entry in zip(files, entries, strict=True):
        # As in NeMo, a duration of 0 stands for the rest of the file.
        start, duration = entry.seconds("offset") or 0.0, entry.seconds("duration")
        end = start + duration if duration else None
        speaker = next(filter(None, map(entry.optional_name, _SPEAKER_KEYS)), None)
        clips.append(
            Clip(
                id=clip_id(file, start, end) if file in cut else file,
                location=resolve(file),
                speaker=None if speaker == _NO_SPEAKER else speaker,
                session=entry.optional_name("session") or entry.optional_name("session_id"),
                start=start,
                end=end,
                listed_at=entry.place,
            )
        )
    return clips

"""C2AE's TFRecord files: one for each machine, with a flattened mel spectrogram for each clip."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfspk.audio.recording import Origin
from tfspk.audio.waveform import Features
from tfspk.base.errors import UnusableAudio, UserError, counted, some_of
from tfspk.corpus import tfrecord
from tfspk.corpus.assemble import FunctionReader, assemble
from tfspk.corpus.originals.dcase_machines import machine_label
from tfspk.corpus.rejects import Rejected, malformed, report, require_finite
from tfspk.corpus.table import Corpus, ReadOptions
from tfspk.corpus.tfrecord import FEATURES, Malformed

log = logging.getLogger(__name__)

_FILE_NAME = re.compile(r"Machine_?(\d{1,9})_(\d{1,9})\.tfrecords?", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True, slots=True)
class _Spectrogram:
    """One clip. `floats` is the byte range of its `[mels, frames]` values, inside `record`."""

    id: str
    label: str
    path: str
    record: range
    floats: range


def is_c2ae(path: Path) -> bool:
    return any(_FILE_NAME.fullmatch(file.name) for file in _record_files(path))


def read_c2ae(path: Path, options: ReadOptions) -> Corpus:
    """A folder of such files, or one of them. Ids read 'Machine00_911.tfrecord#00007'."""
    mels, files = options.default_width, _record_files(path)
    if mels < 1:
        raise UserError(f"Cannot read {path} as {mels} mel bands.", "Choose 1 or more.", path=path)
    if strays := [file.name for file in files if not _FILE_NAME.fullmatch(file.name)]:
        cause = f"{path} holds TFRecord files that name no machine: {some_of(strays)}."
        remedy = "Rename each to Machine<id>_<count>.tfrecord, or move it away."
        raise malformed(path, cause, remedy)
    clips, rejects = [], []
    for file in files:
        try:
            clips += list(_index_file(file))
        except UnusableAudio as error:
            rejects.append(Rejected.of(error, file.name))
    report(str(path), rejects, options.on_reject)
    for clip in clips:
        if len(clip.floats) % (4 * mels):
            raise malformed(
                path,
                f"{clip.id} in {path} has {len(clip.floats) / 4:,.10g} float32 values, which do "
                f"not divide into {mels} mel bands.",
                "Set frontend.n_mels ('mels' in C2AE's parameter file) to the number that they "
                "were made with.",
            )

    def read(item: int, start: int, count: int) -> NDArray[np.float32]:
        clip = clips[item]
        # Any run of frames is spread over the whole clip, so one read of it all is the quickest.
        with tfrecord.opened(clip.path) as file:
            raw = tfrecord.read_verified(file, clip.record, clip.floats)
        frames = np.frombuffer(raw, "<f4").reshape(mels, -1).T[start : start + count]
        return require_finite(np.array(frames, np.float32, order="C"), clip.id)

    reader = FunctionReader(read, lambda item: Origin(clips[item].path, None))
    ids, labels = [clip.id for clip in clips], [clip.label for clip in clips]
    lengths = np.array([len(clip.floats) // (4 * mels) for clip in clips], np.int64)
    return assemble(str(path), Features(mels), reader, ids, lengths, labels)


def _record_files(path: Path) -> list[Path]:
    files = path.glob("[!.]*") if path.is_dir() else [path]
    return sorted(file for file in files if file.suffix.lower() in (".tfrecord", ".tfrecords"))


def _index_file(path: Path) -> Iterator[_Spectrogram]:
    [(machine, claimed)] = _FILE_NAME.findall(path.name)
    location, ranks, count = str(path.absolute()), set(), 0
    with tfrecord.opened(location) as file:
        for record in tfrecord.records(file):
            data, label = tfrecord.features_by_key(file, record, FEATURES, ("data", "label"))
            # The label is the id's rank in one folder, so the name is what identifies a machine.
            rank = tfrecord.packed_values(file, label, tfrecord.INT64_LIST, "label")
            ranks.add(tfrecord.read_bytes(file, rank))
            if len(ranks) > 1:
                raise Malformed(f"its 'label' changes at clip {count}, but a file is one machine's")
            floats = tfrecord.packed_values(file, data, tfrecord.BYTES_LIST, "data")
            name = f"{path.name}#{count:05d}"
            yield _Spectrogram(name, machine_label(machine), location, record, floats)
            count += 1
    if count != int(claimed):
        clips = counted(count, "clip")
        log.warning("%s holds %s, though its name says %d.", path, clips, int(claimed))

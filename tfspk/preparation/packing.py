"""Fills the output folder with TFRecord shards or Kaldi directories.

Everything is built in a work folder inside it. While that exists, readers refuse the output folder.
"""

import json
import logging
import math
import re
import shutil
import wave
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfspk.audio.waveform import Audio
from tfspk.base import files
from tfspk.base.errors import UserError, some_of
from tfspk.base.terminal import ProgressBar
from tfspk.corpus.kaldi.writing import write_entries, write_table
from tfspk.corpus.prepared import FORMAT_VERSION, PCM_SCALE, UNFINISHED, write_index
from tfspk.corpus.table import Corpus
from tfspk.preparation.staging import PARTS, SHARD_BYTES, Staged

log = logging.getLogger(__name__)

INPUTS = "tfspk-inputs.json"
_NOT_IN_A_KEY = re.compile(r"[\s\x00-\x1f\x7f]")


def require_free(path: Path) -> None:
    """Refuses a folder with anything in it, unless `tfspk-prepare` made it."""
    if not path.exists():
        return
    if not path.is_dir():
        raise UserError(f"{path} is a file.", "Give `out` a new folder to write.", path=path)
    if (path / UNFINISHED).is_dir() or (path / INPUTS).is_file():
        return
    # Hidden files from a file manager, and a fresh volume's lost+found, do not count.
    names = {entry.name for entry in path.iterdir() if not entry.name.startswith(".")}
    if found := sorted(names - {"lost+found"}):
        cause = f"{path} holds {some_of(found)}, and tfspk-prepare did not make it."
        remedy = "`out` names the folder to write: give a new or empty one."
        raise UserError(cause, remedy, path=path, code="would_overwrite")


class Destination:
    """The output folder. `parts` is deleted at the end, and `result` is moved into `path`."""

    def __init__(self, path: Path) -> None:
        require_free(path)
        self.path = path
        self._work = path / UNFINISHED
        self.parts, self.result = path / PARTS, self._work / "result"

    def begin(self, inputs: Mapping[str, Any]) -> bool:
        """Sets up, keeping earlier work on the same inputs. Returns False if all is done."""
        inputs = json.loads(json.dumps(inputs))
        if (self.path / INPUTS).is_file():
            earlier = files.read_versioned(self.path / INPUTS, FORMAT_VERSION)
            self._move_into_place()
            if changed := [key for key in inputs if inputs[key] != earlier.get(key)]:
                what = f"other {' and '.join(changed)} (see {self.path / INPUTS})"
                cause = f"{self.path} was already prepared, with {what}."
                remedy = "Give a new folder, or delete this one first."
                raise UserError(cause, remedy, path=self.path, code="would_overwrite")
            return False

        files.make_private_folder(self._work)
        record = self.parts / INPUTS
        if not record.is_file() or files.read_versioned(record, FORMAT_VERSION) != inputs:
            if record.is_file():
                log.info("The inputs have changed since %s was begun: starting over.", self.path)
                record.unlink()
            for folder in (self.parts, self.result):
                if folder.exists():
                    shutil.rmtree(folder)
            files.write_versioned(record, FORMAT_VERSION, inputs)
        self.result.mkdir(exist_ok=True)
        return True

    def finish(self) -> None:
        files.make_private(self.result)
        # This rename commits the result; if the rest is cut short, `begin` completes it.
        (self.parts / INPUTS).rename(self.path / INPUTS)
        self._move_into_place()

    def _move_into_place(self) -> None:
        entries = sorted(self.result.glob("[!.]*"))
        if taken := [entry.name for entry in entries if (self.path / entry.name).exists()]:
            what = f"holds {some_of(taken)}, which tfspk-prepare did not make and would replace"
            remedy = "Move that away, and run the command again to finish."
            raise UserError(f"{self.path} {what}.", remedy, path=self.path, code="would_overwrite")
        for entry in entries:
            entry.rename(self.path / entry.name)
        if self._work.exists():
            shutil.rmtree(self._work)


def write_shards(folder: Path, staged: Staged, sides: dict[str, Corpus]) -> None:
    """Writes the shards, and an index for each of `sides` in the sub-folder of its name.

    Shards that an earlier call wrote are kept. Each part is deleted once it has been copied, so
    the corpus is never on the disk twice.
    """
    records = staged.records
    sizes = records["end"] - records["start"]
    plan: dict[Path, NDArray[np.int64]] = {}
    if valid := sides.get("valid"):  # First, because it draws on every part.
        count = min(math.ceil(sizes[valid.items].sum() / SHARD_BYTES), len(valid))
        plan |= _named(folder / "valid", np.array_split(np.sort(valid.items), count))
    items = np.sort(sides["train"].items)
    by_part = np.split(items, np.flatnonzero(np.diff(records["shard"][items])) + 1)
    used_up = _named(folder / "train", by_part)
    plan |= used_up

    shard_of, offsets = np.zeros((2, len(records)), dtype=np.int64)
    with ProgressBar("Packing", len(plan)) as bar:
        for number, (shard, items) in enumerate(plan.items()):
            if not shard.exists():
                _copy_records(staged, items, shard)
            if shard in used_up:
                staged.parts[records["shard"][items[0]]].unlink(missing_ok=True)
            shard_of[items] = number
            ends = np.cumsum(sizes[items])
            offsets[items] = ends - (records["end"][items] - records["offset"][items])
            bar.update(number + 1)

    for name, side in sides.items():
        write_index(folder / name, side, list(plan), shard_of[side.items], offsets[side.items])


def _named(folder: Path, groups: list[NDArray[np.int64]]) -> dict[Path, NDArray[np.int64]]:
    return {
        folder / f"{number:05d}-of-{len(groups):05d}.tfrecord": items
        for number, items in enumerate(groups)
    }


def _copy_records(staged: Staged, items: NDArray[np.int64], shard: Path) -> None:
    # Not beside the shard: what a killed run leaves there would end up in the finished folder.
    scratch = staged.parts[0].with_name("shard.partial")
    with scratch.open("wb") as copy:
        for number, start, end in staged.records[["shard", "start", "end"]][items].tolist():
            path = staged.parts[number]
            with path.open("rb", buffering=0) as part:
                part.seek(start)
                record = part.read(end - start)
            if copy.write(record) < end - start:
                remedy = "Delete its folder and run the command again."
                raise UserError(f"{path} is truncated.", remedy, path=path, code="damaged_file")
    shard.parent.mkdir(parents=True, exist_ok=True)
    scratch.rename(shard)


def kaldi_keys(corpus: Corpus) -> dict[str, str]:
    """Each id's key: the id itself, unless Kaldi would refuse it.

    A key is one word, and sorting the keys must also sort their speakers.
    """
    words = _as_words(corpus.ids.tolist(), corpus.name)
    speakers = np.array(_as_words(corpus.label_names, corpus.name), dtype=object)[corpus.labels]
    keys = words
    for separator in "-!":  # The custom is '-', but '!' sorts before all that a name can hold.
        by_key = [speaker for _, speaker in sorted(zip(keys, speakers, strict=True))]
        if len(set(keys)) == len(keys) and all(a <= b for a, b in pairwise(by_key)):
            break
        keys = [speaker + separator + word for speaker, word in zip(speakers, words, strict=True)]
    return dict(zip(corpus.ids, keys, strict=True))


def write_kaldi(
    destination: Destination, staged: Staged, sides: dict[str, Corpus], keys: dict[str, str]
) -> None:
    """Writes the data once, and tables for each of `sides` in the sub-folder of its name.

    The tables give absolute paths in the final folder, since Kaldi resolves no others reliably.
    """
    corpus, folder, locations = staged.corpus, destination.result, {}
    part_of = staged.records["shard"][corpus.items]
    with ProgressBar("Packing", len(staged.parts)) as bar:
        for number, part in enumerate(staged.parts):
            listing = part.with_suffix(".scp")
            if not listing.exists():  # It is written last, so unfinished data is written again.
                rows = np.flatnonzero(part_of == number)
                written = _write_data(corpus.select(rows), folder, f"data/{number:05d}", keys)
                write_table(listing, written.items())
            part.unlink(missing_ok=True)
            for line in listing.read_text(encoding="utf-8").splitlines():
                key, location = line.split(" ")
                locations[key] = f"{destination.path.resolve() / location}"
            bar.update(number + 1)
    for name, side in sides.items():
        _write_tables(folder / name, side, keys, locations)

    if renamed := [(keys[name], name) for name in corpus.ids if keys[name] != name]:
        write_table(folder / "utt2original", renamed)
        example = f"'{renamed[0][1]}' to '{renamed[0][0]}'"
        message = "%d ids were changed to suit Kaldi, such as %s; utt2original lists them."
        log.warning(message, len(renamed), example)


def _as_words(names: Sequence[str], source: str) -> list[str]:
    name_of: dict[str, str] = {}
    for name in names:
        word = _NOT_IN_A_KEY.sub("_", name)
        if name_of.setdefault(word, name) != name:
            clash = f"{source} has both '{name_of[word]}' and '{name}'."
            cause = f"{clash} Kaldi allows no white space, so both would become '{word}'."
            raise UserError(cause, 'Rename one, or use `format="tfrecord"`.', path=source)
    return list(name_of)


def _write_data(corpus: Corpus, folder: Path, stem: str, keys: dict[str, str]) -> dict[str, str]:
    """Writes WAV files under `stem`, or one archive. Returns each key's place within `folder`."""
    entries = ((keys[name], corpus.read(row)) for row, name in enumerate(corpus.ids))
    if not isinstance(corpus.content, Audio):
        ark = folder / f"{stem}.ark"
        ark.parent.mkdir(exist_ok=True)
        with ark.open("wb") as archive:
            offsets = write_entries(archive, str(ark), entries)
        return {key: f"{stem}.ark:{offset}" for key, offset in offsets.items()}
    (folder / stem).mkdir(parents=True, exist_ok=True)
    paths = {}
    for row, (key, samples) in enumerate(entries):
        paths[key], pcm = f"{stem}/{row:05d}.wav", (samples * PCM_SCALE).astype(np.int16)
        with wave.open(str(folder / paths[key]), "wb") as file:
            file.setparams((1, pcm.itemsize, corpus.content.sample_rate, len(pcm), "NONE", ""))
            file.writeframes(pcm.tobytes())
    return paths


def _write_tables(
    folder: Path, corpus: Corpus, keys: dict[str, str], locations: dict[str, str]
) -> None:
    def table(name: str, values: Iterable[object]) -> None:
        write_table(folder / name, zip(utterances, values, strict=True))

    utterances = np.array([keys[name] for name in corpus.ids], dtype=object)
    speakers = _as_words(corpus.label_names, corpus.name)
    table("utt2spk", (speakers[label] for label in corpus.labels))
    spoken = (" ".join(sorted(utterances[rows])) for rows in corpus.rows_by_label())
    write_table(folder / "spk2utt", zip(speakers, spoken, strict=True))
    write_table(folder / "spklist", ((name, label) for label, name in enumerate(speakers)))
    if isinstance(corpus.content, Audio):
        table("wav.scp", map(locations.get, utterances))
        table("utt2dur", corpus.lengths / corpus.content.sample_rate)
    else:
        table("feats.scp", map(locations.get, utterances))
        table("utt2num_frames", corpus.lengths)

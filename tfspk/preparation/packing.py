"""The output folder: whose it is, and filling it with TFRecord shards or Kaldi directories.

Everything is built in a work folder inside it. While that folder exists, readers refuse the whole.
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
from tfspk.base.errors import UserError, some_of
from tfspk.base.files import make_private, make_private_folder, read_versioned, write_versioned
from tfspk.base.terminal import ProgressBar
from tfspk.corpus.kaldi.writing import write_ark, write_table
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
        raise UserError(f"{path} is a file. Give `out` a new folder to write.")
    if (path / UNFINISHED).is_dir() or (path / INPUTS).is_file():
        return
    # A file manager's or a fresh volume's own entries do not make a folder someone's.
    names = {entry.name for entry in path.iterdir() if not entry.name.startswith(".")}
    if found := sorted(names - {"lost+found"}):
        raise UserError(
            f"{path} holds {some_of(found)}, and tfspk-prepare did not make it. "
            "`out` names the folder to write: give a new or empty one."
        )


class Destination:
    """`parts` holds what is thrown away at the end, and `result` what is then moved to `path`."""

    def __init__(self, path: Path) -> None:
        require_free(path)
        self.path = path
        self._work = path / UNFINISHED
        self.parts, self.result = path / PARTS, self._work / "result"

    def begin(self, inputs: Mapping[str, Any]) -> bool:
        """Gets ready to work, keeping earlier work on the same inputs. False if none is left."""
        inputs = json.loads(json.dumps(inputs))
        if (self.path / INPUTS).is_file():
            earlier = read_versioned(self.path / INPUTS, FORMAT_VERSION)
            self._move_into_place()
            if changed := [key for key in inputs if inputs[key] != earlier.get(key)]:
                raise UserError(
                    f"{self.path} was already prepared, with other {' and '.join(changed)} (see "
                    f"{self.path / INPUTS}). Give a new folder, or delete this one first."
                )
            return False

        make_private_folder(self._work)
        record = self.parts / INPUTS
        if not record.is_file() or read_versioned(record, FORMAT_VERSION) != inputs:
            if record.is_file():
                log.info("The inputs have changed since %s was begun: starting over.", self.path)
                record.unlink()
            for folder in (self.parts, self.result):
                if folder.exists():
                    shutil.rmtree(folder)
            write_versioned(record, FORMAT_VERSION, inputs)
        self.result.mkdir(exist_ok=True)
        return True

    def finish(self) -> None:
        make_private(self.result)
        # This rename commits the result; if the rest is cut short, `begin` completes it.
        (self.parts / INPUTS).rename(self.path / INPUTS)
        self._move_into_place()

    def _move_into_place(self) -> None:
        entries = sorted(self.result.glob("[!.]*"))
        if taken := [entry.name for entry in entries if (self.path / entry.name).exists()]:
            raise UserError(
                f"{self.path} holds {some_of(taken)}, which tfspk-prepare did not make and would "
                "replace. Move that away, and run the command again to finish."
            )
        for entry in entries:
            entry.rename(self.path / entry.name)
        if self._work.exists():
            shutil.rmtree(self._work)


def write_shards(folder: Path, staged: Staged, train: Corpus, valid: Corpus | None) -> None:
    """Makes `folder` open as the whole corpus, and its `train` and `valid` as the two sides.

    Shards that an earlier call wrote are kept. Each part is deleted once it has been copied, so
    the corpus is never on the disk twice.
    """
    records = staged.records
    sizes = records["end"] - records["start"]
    plan: dict[Path, NDArray[np.int64]] = {}
    if valid is not None:  # First, because it draws on every part.
        count = min(math.ceil(sizes[valid.items].sum() / SHARD_BYTES), len(valid))
        plan |= _named(folder / "valid", np.array_split(np.sort(valid.items), count))
    items = np.sort(train.items)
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

    for name, side in (("", staged.corpus), ("train", train), ("valid", valid)):
        if side is not None:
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
            with staged.parts[number].open("rb", buffering=0) as part:
                part.seek(start)
                if copy.write(part.read(end - start)) < end - start:
                    raise UserError(
                        f"{part.name} is truncated. Delete its folder and run the command again."
                    )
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
    folder: Path,
    final_folder: Path,
    staged: Staged,
    sides: dict[str, Corpus],
    keys: dict[str, str],
) -> None:
    """Writes the data once, and tables for each of `sides` in the sub-folder of its name.

    The tables give absolute paths under `final_folder`, since Kaldi resolves no others reliably.
    """
    corpus, locations = staged.corpus, {}
    part_of = staged.records["shard"][corpus.items]
    with ProgressBar("Packing", len(staged.parts)) as bar:
        for number, part in enumerate(staged.parts):
            listing = part.with_suffix(".scp")
            if not listing.exists():
                rows = np.flatnonzero(part_of == number)
                write = _write_wavs if isinstance(corpus.content, Audio) else _write_features
                write(corpus.select(rows), folder, Path("data", f"{number:05d}"), listing, keys)
            part.unlink(missing_ok=True)
            for line in listing.read_text(encoding="utf-8").splitlines():
                key, location = line.split(" ")
                locations[key] = f"{final_folder.resolve() / location}"
            bar.update(number + 1)
    for name, side in sides.items():
        _write_tables(folder / name, side, keys, locations)

    if renamed := [(keys[name], name) for name in corpus.ids if keys[name] != name]:
        write_table(folder / "utt2original", renamed)
        log.warning(
            "%d ids were changed to suit Kaldi, such as '%s' to '%s'; utt2original lists them.",
            *(len(renamed), renamed[0][1], renamed[0][0]),
        )


def _as_words(names: Sequence[str], source: str) -> list[str]:
    name_of: dict[str, str] = {}
    for name in names:
        word = _NOT_IN_A_KEY.sub("_", name)
        if name_of.setdefault(word, name) != name:
            raise UserError(
                f"{source} has both '{name_of[word]}' and '{name}'. Kaldi allows no white space, "
                f"so both would become '{word}'. Rename one, or use `format=\"tfrecord\"`."
            )
    return list(name_of)


def _write_wavs(
    corpus: Corpus, folder: Path, stem: Path, listing: Path, keys: dict[str, str]
) -> None:
    assert isinstance(corpus.content, Audio)
    (folder / stem).mkdir(parents=True, exist_ok=True)
    paths = [stem / f"{row:05d}.wav" for row in range(len(corpus))]
    for row, path in enumerate(paths):
        pcm = (corpus.read(row) * PCM_SCALE).astype(np.int16)
        with wave.open(str(folder / path), "wb") as file:
            file.setparams((1, pcm.itemsize, corpus.content.sample_rate, len(pcm), "NONE", ""))
            file.writeframes(pcm.tobytes())
    write_table(listing, zip(map(keys.get, corpus.ids), paths, strict=True))


def _write_features(
    corpus: Corpus, folder: Path, stem: Path, listing: Path, keys: dict[str, str]
) -> None:
    ark = stem.with_suffix(".ark")
    # Written among the parts, so that a killed run leaves nothing half done in the result.
    scratch, scratch_listing = listing.with_name("ark.partial"), listing.with_name("scp.partial")
    entries = ((keys[name], corpus.read(row)) for row, name in enumerate(corpus.ids))
    write_ark(scratch, scratch_listing, entries, listed_as=ark)
    (folder / ark).parent.mkdir(exist_ok=True)
    scratch.replace(folder / ark)
    scratch_listing.replace(listing)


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

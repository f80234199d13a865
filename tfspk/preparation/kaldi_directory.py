"""Turning the staged parts into Kaldi data directories."""

import logging
import re
import wave
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from tfspk.base.errors import UserError
from tfspk.base.terminal import ProgressBar
from tfspk.corpus.kaldi.writing import write_ark, write_table
from tfspk.corpus.prepared import PCM_SCALE
from tfspk.corpus.table import Audio, Corpus
from tfspk.preparation.staging import Staged

log = logging.getLogger(__name__)

_NOT_IN_A_KEY = re.compile(r"[\s\x00-\x1f\x7f]")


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
                f"so both would become '{word}'. Rename one, or leave out --format kaldi."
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

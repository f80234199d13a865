"""Checks a corpus, holds out speakers for validation, and packs it for training.

  tfspk-prepare speech/ prepared/                         16-bit audio in TFRecords
  tfspk-prepare speech/ prepared/ --features              the front end's output instead
  tfspk-prepare a/ b.csv kaldi/ --format kaldi            several sources, as a Kaldi directory
  tfspk-prepare --download mini-librispeech downloads/    fetch a public corpus from OpenSLR

If it is stopped, the same command carries on.
"""

import logging
import os
import shlex
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from tfspk.base.errors import UserError
from tfspk.base.files import replacing
from tfspk.base.remote import destination_url, list_files
from tfspk.cli.command import add_allow_commands_flag, add_mixing_flags, add_set_flag, command
from tfspk.framework import start_tensorflow
from tfspk.preparation.catalogue import DOWNLOADS, OPENSLR

if TYPE_CHECKING:
    from tfspk.corpus import Corpus, Rejected

log = logging.getLogger(__name__)


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "data",
        nargs="*",
        metavar="DATA",
        help="a folder of audio, a Kaldi directory, a manifest or a prepared folder; may repeat",
    )
    parser.add_argument("out", metavar="OUT", help="the folder to write: a new or an empty one")
    parser.add_argument(
        "--format", choices=["tfrecord", "kaldi"], default="tfrecord", help="(default: tfrecord)"
    )
    stored = parser.add_mutually_exclusive_group()
    stored.add_argument(
        "--features", action="store_true", help="store the front end's output instead of audio"
    )
    stored.add_argument(
        "--audio",
        action="store_true",
        help="store audio even from a Kaldi directory that also has features",
    )
    parser.add_argument(
        "--params",
        default="xvector",
        metavar="FILE|NAME",
        help="the recipe whose front end sets the sample rate and the features "
        "(default: xvector, with 16 kHz and 80 fbank bins)",
    )
    add_set_flag(parser)
    parser.add_argument(
        "--valid-speakers",
        type=_whole_number_from(0),
        metavar="N",
        help="speakers to hold out (default: 5%% of those with several clips, from 4 to 40)",
    )
    parser.add_argument(
        "--seed",
        type=_whole_number_from(0),
        default=0,
        metavar="N",
        help="for the split, the trials and the order in the shards (default: 0)",
    )
    parser.add_argument(
        "--max-rejected",
        type=_share,
        default=0.05,
        metavar="SHARE",
        help="fail if more than this share of the utterances is unusable (default: 0.05)",
    )
    parser.add_argument(
        "--jobs", type=_whole_number_from(1), metavar="N", help="threads (default: one a core)"
    )
    add_mixing_flags(parser)
    add_allow_commands_flag(parser)
    parser.add_argument(
        "--download", choices=list(DOWNLOADS), help="fetch this corpus into OUT; takes no DATA"
    )
    parser.add_argument(
        "--mirror", default=OPENSLR, metavar="URL", help=f"to download from (default: {OPENSLR})"
    )


def run(flags: Namespace) -> None:
    out = Path(flags.out).expanduser()
    if flags.download and flags.data:
        raise UserError(
            f"--download takes one folder, and found {len(flags.data) + 1}. "
            "Download first, then prepare the result with a second command."
        )
    url = destination_url(flags.out)
    if url and (flags.download or flags.format == "kaldi"):
        raise UserError(f"Only TFRecords can be read from {url}. Give a local folder.")
    if flags.download:
        _download(flags.download, out, flags.mirror)
    elif flags.data:
        _prepare_and_suggest(flags, out, url)
    else:
        raise UserError(
            f"Found only '{flags.out}'. Give the data and then the folder to write: "
            "tfspk-prepare DATA OUT"
        )


def _download(name: str, out: Path, mirror: str) -> None:
    from tfspk.preparation.download import download

    download(DOWNLOADS[name], out, mirror)
    print(f"{name} is in {out}. To use it, add to tfspk-train:\n  {DOWNLOADS[name].flags(out)}")


def _prepare_and_suggest(flags: Namespace, out: Path, url: str | None) -> None:
    from tfspk.preparation.prepare import TRIALS

    if url and list_files(url):
        raise UserError(f"{url} is not empty. Give a new place, or delete what is there first.")
    with replacing(out) if url else nullcontext(out) as folder:
        _prepare(flags, folder)
        is_split = (folder / TRIALS).exists()
    place = url or str(out)
    train = ["tfspk-train", "--params", flags.params]
    train += [word for change in flags.overrides for word in ("--set", change)]
    if is_split:
        train += ["--data", f"{place}/train", "--valid", f"{place}/valid"]
        train += ["--trials", f"{place}/{TRIALS}"]
    else:
        train += ["--data", place]
    print(f"{place} is ready. Next:\n  {shlex.join(train)}")


def _prepare(flags: Namespace, out: Path) -> None:
    from tfspk.config import load_params
    from tfspk.corpus import Features
    from tfspk.preparation.destination import require_free
    from tfspk.preparation.prepare import Settings, prepare

    frontend = load_params(flags.params, flags.overrides).frontend
    require_free(out)
    if flags.format == "kaldi" and not flags.features:
        _refuse_inside_audio_folder(out, flags.data)
    corpus, rejected = _open(flags, frontend.sample_rate)
    extractor = None
    if isinstance(corpus.content, Features):
        if flags.audio:
            raise UserError(f"{corpus.name} holds features and no audio. Leave out --audio.")
        log.info("%s holds features, which are packed as they are.", corpus.name)
    elif flags.features:
        start_tensorflow()
        from tfspk.tasks.features import frontend_extractor

        extractor = frontend_extractor(frontend)
    settings = Settings(
        format=flags.format,
        extractor=extractor,
        valid_speakers=flags.valid_speakers,
        seed=flags.seed,
        max_rejected=flags.max_rejected,
        jobs=flags.jobs or _cores(),
    )
    print(prepare(corpus, out, settings, rejected))


def _open(flags: Namespace, sample_rate: int) -> "tuple[Corpus, list[Rejected]]":
    from tfspk.corpus import open_corpus
    from tfspk.preparation.report import first_rejected

    rejected: list[Rejected] = []
    try:
        corpus = open_corpus(
            flags.data,
            sample_rate=sample_rate,
            weights=flags.weights,
            same_names=flags.same_names,
            allow_commands=flags.allow_commands,
            on_reject=rejected.append,
            prefer="audio" if flags.audio or flags.features else "features",
        )
        corpus.require_speakers(2)
    except UserError as error:
        if not rejected:
            raise
        # They are the likely cause, and no table of them gets written.
        lines = [f"{error} These were rejected:", *first_rejected(rejected)]
        raise UserError("\n".join(lines)) from error
    return corpus, rejected


def _refuse_inside_audio_folder(out: Path, sources: list[str]) -> None:
    from tfspk.corpus.kaldi.directory import is_kaldi

    for source in (Path(name).expanduser() for name in sources):
        if out.resolve().is_relative_to(source.resolve()) and not is_kaldi(source):
            raise UserError(
                f"{out} is inside {source}, where its WAV files would be taken for another "
                "speaker's. Choose a folder outside it."
            )


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _whole_number_from(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if int(text) < least:
            raise ArgumentTypeError(f"found {text}; give {least} or more")
        return int(text)

    return whole_number


def _share(text: str) -> float:
    try:
        if 0 <= float(text) <= 1:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"found {text}; give a share from 0 to 1, such as 0.1 for 10%")


main = command("prepare", __doc__, add_flags, run)

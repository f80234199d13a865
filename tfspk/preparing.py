"""`tfspk.prepare`: opens the data, picks the front end, and has the folder written."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from tfspk.audio.waveform import Features
from tfspk.base.errors import UserError, did_you_mean
from tfspk.base.files import check_writable, replacing
from tfspk.base.remote import destination_url, list_files
from tfspk.base.system import usable_cores
from tfspk.base.terminal import show_logs
from tfspk.config.frontends import Frontend
from tfspk.config.loading import Overrides, ParamsSource, load_params
from tfspk.corpus import Corpus, Rejected, open_corpus
from tfspk.corpus.kaldi.directory import is_kaldi
from tfspk.framework import start_tensorflow
from tfspk.preparation.packing import require_free
from tfspk.preparation.prepare import TRIALS, PrepareOptions, prepare_corpus
from tfspk.preparation.report import first_rejected
from tfspk.preparation.staging import Extractor

log = logging.getLogger(__name__)

_Path = str | PathLike[str]
_FORMATS = ("tfrecord", "kaldi")


@dataclass(frozen=True)
class Prepared:
    """A prepared folder. Places are text, since they may be URLs.

    Attributes:
        path: Opens as the whole corpus.
        train, valid, trials: For `tfspk.train`. With no trials, `train` is `path` and the others
            are None.
        utterances, rejected: How many were kept, and left out. rejected.csv lists the latter.
        report: The text of report.txt.
    """

    path: str
    train: str
    valid: str | None
    trials: str | None
    utterances: int
    rejected: int
    report: str


def prepare(
    data: _Path | Sequence[_Path] | Corpus,
    out: _Path,
    *,
    params: ParamsSource = "xvector",
    overrides: Overrides = (),
    format: Literal["tfrecord", "kaldi"] = "tfrecord",
    features: bool = False,
    audio: bool = False,
    valid_speakers: int | None = None,
    seed: int = 0,
    max_rejected: float = 0.05,
    jobs: int | None = None,
    weights: Sequence[float] | None = None,
    same_names: Literal["merge", "separate"] | None = None,
    allow_commands: bool = False,
) -> Prepared:
    """Checks a corpus, holds out speakers and packs it. If stopped, the same call carries on.

    Args:
        data: One source or several, as for `open_corpus`, or a corpus that is already open.
        out: A new or empty folder, or a URL in an object store.
        params, overrides: The recipe whose front end sets the sample rate and the features.
        features: Store the front end's output instead of audio. Only this needs TensorFlow.
        audio: Store audio even from a Kaldi directory that also has features.
        valid_speakers: How many to hold out. None takes 5%, from 4 to 40.
        seed: For the split, the trials and the order in the shards.
        max_rejected: The share of the utterances that may be unusable.
        jobs: Threads that decode; by default, one a core. The result does not depend on it.
    """
    show_logs()
    if format not in _FORMATS:
        raise UserError(f"`format` cannot be '{format}'. {did_you_mean(format, _FORMATS)}")
    if features and audio:
        raise UserError("`features` and `audio` exclude each other. Choose one.")
    if not 0 <= max_rejected <= 1:
        raise UserError(f"`max_rejected` is {max_rejected}. Give a share, such as 0.1 for 10%.")
    for name, number, least in (("jobs", jobs, 1), ("seed", seed, 0)):
        if number is not None and number < least:
            raise UserError(f"`{name}` is {number}. Give {least} or more.")
    frontend = load_params(params, overrides).frontend
    url, path = destination_url(out), Path(out).expanduser()
    _require_usable(url, path, format)

    rejected: list[Rejected] = []
    if not isinstance(data, Corpus):
        sources = [data] if isinstance(data, str | PathLike) else list(data)
        if format == "kaldi" and not features:
            _refuse_inside_audio_folder(path, sources)
        data = _open(
            sources,
            rejected,
            sample_rate=frontend.sample_rate,
            weights=weights,
            same_names=same_names,
            allow_commands=allow_commands,
            prefer="audio" if audio or features else "features",
        )
    extractor = None
    if isinstance(data.content, Features):
        if audio:
            raise UserError(f"{data.name} holds features and no audio. Leave out `audio`.")
        log.info("%s holds features, which are packed as they are.", data.name)
    elif features:
        if data.content.sample_rate != frontend.sample_rate:
            raise UserError(f"Open {data.name} at the front end's {frontend.sample_rate} Hz.")
        extractor = _extractor(frontend)

    layout = PrepareOptions(
        format, extractor, valid_speakers, seed, max_rejected, jobs or usable_cores()
    )
    with replacing(path) if url else nullcontext(path) as folder:
        kept, report = prepare_corpus(data, folder, layout, rejected)
        is_split = (folder / TRIALS).exists()
    place, lost = url or str(path), len(data) + len(rejected) - kept
    if not is_split:
        return Prepared(place, place, None, None, kept, lost, report)
    train, valid, trials = (f"{place}/{name}" for name in ("train", "valid", TRIALS))
    return Prepared(place, train, valid, trials, kept, lost, report)


def _require_usable(url: str | None, path: Path, form: str) -> None:
    if url is None:
        require_free(path)
        check_writable(path)
    elif form == "kaldi":
        raise UserError(f"Only TFRecords can be read from {url}. Give a local folder.")
    elif list_files(url):
        raise UserError(f"{url} is not empty. Give a new place, or delete what is there first.")


def _refuse_inside_audio_folder(out: Path, sources: Sequence[_Path]) -> None:
    for source in (Path(name).expanduser() for name in sources):
        if out.resolve().is_relative_to(source.resolve()) and not is_kaldi(source):
            raise UserError(
                f"{out} is inside {source}, where its WAV files would be taken for another "
                "speaker's. Choose a folder outside it."
            )


def _open(sources: Sequence[Any], rejected: list[Rejected], **options: Any) -> Corpus:
    try:
        corpus = open_corpus(sources, on_reject=rejected.append, **options)
        corpus.require_speakers(2)
    except UserError as error:
        if not rejected:
            raise
        # They are the likely cause, and no table of them gets written.
        lines = [f"{error} These were rejected:", *first_rejected(rejected)]
        raise UserError("\n".join(lines)) from error
    return corpus


def _extractor(frontend: Frontend) -> Extractor:
    start_tensorflow()
    from tfspk.tasks.features import frontend_extractor

    return frontend_extractor(frontend)

"""Opens a corpus, or a caller's clips, the way that a model needs them."""

import logging
from collections.abc import Sequence
from dataclasses import fields
from os import PathLike, fspath
from pathlib import Path
from typing import Any, cast

from tfspk.artifacts.card import Card
from tfspk.base.errors import some_of
from tfspk.config import Params
from tfspk.corpus import Corpus, Rejected, open_corpus
from tfspk.corpus.kaldi.specifiers import Specifier, table_named_by
from tfspk.corpus.table import Options
from tfspk.embedding.clips import Clip, Pairs, gather, gather_pairs, is_pairs, refuse

log = logging.getLogger(__name__)

Data = str | PathLike[str] | Corpus | Pairs


def open_for(
    params: Params,
    data: Data | Sequence[str | Path] | Specifier,
    clip_rate: int | None = None,
    feature_width: int | None = None,
    **options: Any,
) -> Corpus:
    """`open_corpus` at the front end's rate, with the channels that the recipe keeps.

    Args:
        clip_rate: In Hz, of the arrays among (clip, speaker) pairs, if not the front end's.
        feature_width: Those arrays are features this wide.
    """
    if isinstance(data, Corpus):
        return data
    options = {
        "sample_rate": params.frontend.sample_rate,
        "flat_width": params.frontend.width,
        "channels": 1 if params.features.channels == "mono" else None,
    } | options
    if is_pairs(data):
        known = {each.name: options[each.name] for each in fields(Options) if each.name in options}
        return gather_pairs(cast(Pairs, data), Options(**known), clip_rate, feature_width)
    paths: Any = fspath(data) if isinstance(data, PathLike) else data
    return open_corpus(paths, **options)


def open_clips(
    clips: Sequence[Clip], sample_rate: int | None, card: Card, max_seconds: float | None = None
) -> Corpus:
    """Every clip is needed, so a bad one is an error. The `items` are their places in `clips`."""
    width = card.inputs.feature_width
    if width is not None:  # A path is then a file of features. Otherwise it is audio by any name.
        clips = [open_inputs(x, card) if isinstance(x, str | PathLike) else x for x in clips]
    options = Options(
        card.sample_rate, on_reject=refuse, channels=card.inputs.channels, max_seconds=max_seconds
    )
    corpus = gather(clips, options, sample_rate, feature_width=width)
    card.require_fit(corpus)
    return corpus


def open_inputs(
    data: Data, card: Card, allow_commands: bool = False, clip_rate: int | None = None
) -> Corpus:
    """Any corpus, a Kaldi table, or (clip, speaker) pairs. Speakers are optional.

    Files that cannot be used are left out, and counted by reason.
    """
    rejects: list[Rejected] = []
    takes_audio = card.inputs.feature_width is None
    table = table_named_by(data) if isinstance(data, str | Path) else None
    try:
        return open_for(
            card.params,
            table or data,
            clip_rate,
            card.inputs.feature_width,
            channels=card.inputs.channels,
            allow_commands=allow_commands,
            on_reject=rejects.append,
            need_speakers=False,
            prefer="audio" if takes_audio else "features",
        )
    finally:
        for reason in dict.fromkeys(reject.reason for reject in rejects):
            alike = [each for each in rejects if each.reason == reason]
            names = some_of([f"{each.id} ({each.detail})" for each in alike])
            log.warning("Skipped %d as %s: %s.", len(alike), reason, names)

"""Opens a corpus the way that a trained model needs it. No TensorFlow."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfspk.artifacts.card import Card
from tfspk.base.errors import some_of
from tfspk.config import Params
from tfspk.corpus import Corpus, Rejected, open_corpus
from tfspk.corpus.kaldi.specifiers import Specifier, table_named_by

log = logging.getLogger(__name__)


def open_for(
    params: Params, sources: str | Path | Sequence[str | Path] | Specifier, **options: Any
) -> Corpus:
    """`open_corpus` at the front end's rate, with the channels that the recipe keeps."""
    defaults: dict[str, Any] = {"channels": 1 if params.features.channels == "mono" else None}
    return open_corpus(
        sources,
        sample_rate=params.frontend.sample_rate,
        flat_width=params.frontend.width,
        **defaults | options,
    )


def open_inputs(source: str | Path, card: Card, allow_commands: bool = False) -> Corpus:
    """Any corpus, or a Kaldi table. Speakers are optional.

    Files that cannot be used are left out, and counted by reason.
    """
    rejects: list[Rejected] = []
    takes_audio = card.inputs.feature_width is None
    try:
        return open_for(
            card.params,
            table_named_by(source) or source,
            channels=card.inputs.channels,
            allow_commands=allow_commands,
            on_reject=rejects.append,
            need_speakers=False,
            prefer="audio" if takes_audio else "features",
        )
    finally:
        for reason in dict.fromkeys(reject.reason for reject in rejects):
            names = [reject.id for reject in rejects if reject.reason == reason]
            log.warning("Skipped %d as %s: %s.", len(names), reason, some_of(names))

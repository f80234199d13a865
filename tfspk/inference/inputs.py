"""Opens a corpus the way that a trained model needs it. No TensorFlow."""

import logging
from pathlib import Path

from tfspk.base.errors import some_of
from tfspk.corpus import Corpus, Rejected
from tfspk.experiment.card import Card
from tfspk.tasks.examples import open_for

log = logging.getLogger(__name__)


def open_inputs(source: str | Path, card: Card, allow_commands: bool = False) -> Corpus:
    """Speakers are optional. Files that cannot be used are left out, and counted by reason."""
    rejects: list[Rejected] = []
    try:
        corpus = open_for(
            card.params,
            source,
            channels=card.inputs.channels,
            allow_commands=allow_commands,
            on_reject=rejects.append,
            need_speakers=False,
            prefer="audio" if card.inputs.feature_width is None else "features",
        )
    finally:
        for reason in dict.fromkeys(reject.reason for reject in rejects):
            names = [reject.id for reject in rejects if reject.reason == reason]
            log.warning("Skipped %d as %s: %s.", len(names), reason, some_of(names))
    return corpus

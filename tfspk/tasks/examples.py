"""Opens data as a task needs it, and turns it into that task's examples. No TensorFlow."""

import logging

import numpy as np

from tfspk.base.errors import UserError
from tfspk.config import Params, tasks
from tfspk.corpus import Audio, Corpus, is_anomalous
from tfspk.preparation.pairs import pair_up

log = logging.getLogger(__name__)


def channels_of(corpus: Corpus) -> int:
    content = corpus.content
    return content.channels if isinstance(content, Audio) else content.signals


def fit_to_learn_from(corpus: Corpus, params: Params) -> Corpus:
    """Leaves out what must not be trained or validated on."""
    if corpus.tags is not None and not isinstance(params.task, tasks.Tag):
        raise UserError(
            f"{corpus.name} has several labels a clip. Use a recipe with task.type tag."
        )
    if not isinstance(params.task, tasks.Anomaly):
        return corpus
    normal = ~np.fromiter(map(is_anomalous, corpus.ids), bool, len(corpus))
    if not normal.any():
        raise UserError(f"{corpus.name} holds only anomalies, and training needs normal clips.")
    if not normal.all():
        log.info("Left out the %d clips of %s named as anomalies.", (~normal).sum(), corpus.name)
    return corpus.select(normal)


def as_examples(corpus: Corpus, params: Params, seed: int = 0) -> Corpus:
    """A tagger learns from pairs of an ordinary corpus's clips; other tasks from the clips."""
    if isinstance(params.task, tasks.Tag) and corpus.tags is None:
        return pair_up(corpus, params.task.pairs_per_clip * len(corpus), seed)
    return corpus

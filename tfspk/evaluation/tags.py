"""Mean average precision and top-2 accuracy of a tagger."""

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import average_precision_score

from tfspk.corpus import Corpus
from tfspk.evaluation.result import Measured, require_known_labels
from tfspk.preparation.pairs import pair_up
from tfspk.runtime.embedder import Embedder

# Not the recipe's count, so that all models are measured on the same pairs of a corpus.
_PAIRS_PER_CLIP = 4


def measure_tags(embedder: Embedder, corpus: Corpus) -> Measured:
    """An ordinary corpus is first made into pairs of speakers."""
    card = embedder.card
    require_known_labels(corpus, card)
    if corpus.tags is None:
        corpus = pair_up(corpus, _PAIRS_PER_CLIP * len(corpus))
    rows, outputs = embedder.run(corpus)
    probabilities, truth = outputs["probabilities"], card.targets_of(corpus)[rows] > 0
    summary = tag_figures(probabilities, truth) | {"clips": len(rows)}
    text = (
        f"{len(rows):,} clips, {len(card.labels):,} labels\n"
        f"  Mean average precision  {summary['mean_average_precision']:.3f}\n"
        f"  Top-2 accuracy          {summary['accuracy']:.2%} (both right), "
        f"{summary['top2_recall']:.2%} (of true labels)"
    )
    names = np.array(card.labels, object)
    table = [["clip", "labels", "first", "second", "first_probability", "second_probability"]]
    for clip, own, scores in zip(corpus.ids[rows], truth, probabilities, strict=True):
        best = np.argsort(-scores)[:2]
        table.append([clip, " + ".join(names[own]), *names[best], *scores[best].tolist()])
    return Measured(summary, text, table)


def tag_figures(probabilities: NDArray, truth: NDArray[np.bool_]) -> dict[str, float]:
    """Both are `[clips, labels]`. `accuracy` counts the clips whose top 2 miss no true label.

    A clip with more than two labels can only be asked for two of them.
    """
    found = np.take_along_axis(truth, np.argsort(-probabilities, axis=1)[:, :2], axis=1).sum(axis=1)
    present = truth.any(axis=0)
    precision = average_precision_score(truth[:, present], probabilities[:, present])
    return {
        "accuracy": float(np.mean(found == np.minimum(truth.sum(axis=1), 2))),
        "top2_recall": float(found.sum() / truth.sum()),
        "mean_average_precision": float(precision),
    }

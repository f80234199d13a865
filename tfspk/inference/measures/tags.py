"""Mean average precision and top-2 accuracy of a tagger."""

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import average_precision_score

from tfspk.corpus import Corpus
from tfspk.inference.extraction import Extractor
from tfspk.inference.measures.result import Measured, require_known_labels
from tfspk.tasks.examples import as_examples


def measure_tags(extractor: Extractor, corpus: Corpus) -> Measured:
    """An ordinary corpus is first made into pairs of speakers."""
    card = extractor.card
    require_known_labels(corpus, card)
    corpus = as_examples(corpus, card.params)
    rows, outputs = extractor.run(corpus)
    probabilities = outputs["probabilities"]
    summary = tag_figures(probabilities, card.targets_of(corpus)[rows] > 0) | {"clips": len(rows)}
    text = (
        f"{len(rows):,} clips, {len(card.labels):,} labels\n"
        f"  Mean average precision  {summary['mean_average_precision']:.3f}\n"
        f"  Top-2 accuracy          {summary['accuracy']:.2%} (both right), "
        f"{summary['top2_recall']:.2%} (of true labels)"
    )
    names, top = np.array(card.labels, object), np.argsort(-probabilities, axis=1)[:, :2]
    table = [[clip, *names[best]] for clip, best in zip(corpus.ids[rows], top, strict=True)]
    return Measured(summary, text, [["clip", "first", "second"], *table])


def tag_figures(probabilities: NDArray, truth: NDArray[np.bool_]) -> dict[str, float]:
    """Both are `[clips, labels]`. `accuracy` counts the clips whose top 2 hold all their labels."""
    found = np.take_along_axis(truth, np.argsort(-probabilities, axis=1)[:, :2], axis=1).sum(axis=1)
    present = truth.any(axis=0)
    precision = average_precision_score(truth[:, present], probabilities[:, present])
    return {
        "accuracy": float(np.mean(found == np.minimum(truth.sum(axis=1), 2))),
        "top2_recall": float(found.sum() / truth.sum()),
        "mean_average_precision": float(precision),
    }

"""A t-SNE picture of embeddings. No TensorFlow."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from numpy.typing import NDArray
from sklearn.manifold import TSNE

from tfspk.analysis.pictures import literal, save
from tfspk.base.errors import UserError
from tfspk.corpus import Corpus

_MOST_POINTS = 3000
_MOST_COLOURS = 20


def groups_of(corpus: Corpus, metadata: Mapping[str, str] | None) -> NDArray[np.object_]:
    """Each utterance's value in `metadata`, by its id or its speaker; without any, its speaker."""
    speakers = np.array(corpus.label_names, object)[corpus.labels]
    if metadata is None:
        return speakers
    pairs = zip(corpus.ids, speakers, strict=True)
    values = [metadata.get(clip) or metadata.get(speaker) or "" for clip, speaker in pairs]
    if not any(values):
        raise UserError(
            f"The first column of --metadata names no clip or speaker of {corpus.name}. "
            f"They look like '{corpus.ids[0]}' and '{speakers[0]}'."
        )
    return np.array(values, object)


def draw_tsne(embeddings: NDArray, groups: NDArray[np.object_], title: str, path: Path) -> Figure:
    """The commonest groups get a colour each, and the rest are grey."""
    if len(embeddings) < 4:
        raise UserError(f"A t-SNE picture needs 4 or more clips, and there are {len(embeddings)}.")
    rows = np.sort(np.random.default_rng(0).permutation(len(embeddings))[:_MOST_POINTS])
    perplexity = min(30, (len(rows) - 1) / 3)
    tsne = TSNE(perplexity=perplexity, metric="cosine", random_state=0)
    (x, y), groups = tsne.fit_transform(embeddings[rows]).T, groups[rows]
    named = sorted(name for name, _ in Counter(filter(None, groups)).most_common(_MOST_COLOURS))
    figure = Figure(figsize=(9, 7), layout="constrained")
    axes = figure.add_subplot(xticks=[], yticks=[])
    if (rest := ~np.isin(groups, named)).any():
        axes.scatter(x[rest], y[rest], s=10, color="lightgray", label="other")
    colours = colormaps["tab10" if len(named) <= 10 else "tab20"]
    for number, name in enumerate(named):
        own = groups == name
        axes.scatter(x[own], y[own], s=16, color=colours(number), label=literal(name))
    figure.legend(loc="outside right upper", title=literal(title))
    save(figure, path)
    return figure

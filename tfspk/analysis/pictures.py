"""Pictures: the curves of runs, and a map of embeddings."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.base.files import refuse_existing, replacing
from tfspk.base.remote import url_of
from tfspk.corpus import Corpus
from tfspk.training.run_folder import RunFolder, open_run

_TITLES = {
    "train_loss": "Training loss",
    "valid_loss": "Validation loss (no margin)",
    "valid_accuracy": "Validation accuracy",
    "valid_eer": "Validation EER",
    "learning_rate": "Learning rate",
    "segments_per_second": "Segments per second",
}
_CURVES, _SOFTWARE = "curves.png", "tfspk-plot"
_MOST_POINTS = 3000
_MOST_COLOURS = 20


@dataclass(frozen=True)
class Curves:
    """Matplotlib's figure, and where it was saved."""

    figure: Figure
    location: str


def plot(
    runs: str | PathLike[str] | Sequence[str | PathLike[str]],
    output: str | PathLike[str] | None = None,
    *,
    overwrite: bool = False,
) -> Curves:
    """Draws the loss, accuracy, EER, rate and speed of runs by epoch, as `tfspk-plot` does.

    Args:
        output: A picture's file. By default it is curves.png in the first run.
        overwrite: Whether to replace a curves.png that this function did not draw.
    """
    names = [fspath(run) for run in ([runs] if isinstance(runs, str | PathLike) else runs)]
    if not names:
        raise UserError("`runs` is empty.", "Name a run to plot.", code="invalid_argument")
    folders = [open_run(name) for name in names]
    path = Path(output or Path(names[0]) / _CURVES)
    if not output and not _is_own_picture(folders[0].path / _CURVES):
        refuse_existing([path], overwrite)
    metadata = {"Software": _SOFTWARE} if path.suffix.lower() == ".png" else None
    figure = _draw_curves(folders)
    save(figure, path, metadata)
    return Curves(figure, url_of(path) or str(path))


def _is_own_picture(picture: Path) -> bool:
    """Whether `plot` drew this file, going by the metadata at the start of a PNG."""
    if not picture.is_file():
        return False
    with picture.open("rb") as file:
        return f"Software\0{_SOFTWARE}".encode() in file.read(256)


def _draw_curves(runs: Sequence[RunFolder]) -> Figure:
    """One panel for each quantity that any run recorded. A cross marks a rejected epoch."""
    histories = {run.location: _history(run) for run in runs}
    epochs = [line for history in histories.values() for line in history]
    shown = [key for key in _TITLES if any(line.get(key) is not None for line in epochs)]
    rows = math.ceil(len(shown) / 3)
    figure = Figure(figsize=(12, 3.4 * rows), layout="constrained")
    for number, key in enumerate(shown, start=1):
        axes = figure.add_subplot(rows, 3, number, title=_TITLES[key], xlabel="epoch")
        for name, history in histories.items():
            known = [line for line in history if line.get(key) is not None]
            axes.plot(*_points(known, key), ".-", label=_escaped(name))
            axes.plot(*_points([line for line in known if not line["accepted"]], key), "kx")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
        if key == "learning_rate":
            axes.set_yscale("log")
        elif key in ("valid_accuracy", "valid_eer"):
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    if not all(line["accepted"] for line in epochs):
        figure.axes[0].plot([], [], "kx", label="rejected")
    figure.axes[0].legend()
    return figure


def _history(run: RunFolder) -> list[dict]:
    run.require_existing()
    if not (history := run.read_history()):
        cause = f"{run.location} has not finished an epoch yet, so there is nothing to plot."
        raise UserError(cause, path=run.location, code="not_enough_data")
    return history


def _points(lines: list[dict], key: str) -> tuple[list[int], list[float]]:
    return [line["epoch"] for line in lines], [line[key] for line in lines]


def groups_of(corpus: Corpus, metadata: Mapping[str, str] | None) -> NDArray[np.object_]:
    """Each utterance's value in `metadata` by id or by speaker. By default, its speaker."""
    speakers = np.array(corpus.label_names, object)[corpus.labels]
    if metadata is None:
        return speakers
    pairs = zip(corpus.ids, speakers, strict=True)
    values = [metadata.get(clip) or metadata.get(speaker) or "" for clip, speaker in pairs]
    if not any(values):
        raise UserError(
            f"The first column of `metadata` names no clip or speaker of {corpus.name}.",
            f"They look like '{corpus.ids[0]}' and '{speakers[0]}'.",
            path=corpus.name,
        )
    return np.array(values, object)


def draw_tsne(embeddings: NDArray, groups: NDArray[np.object_], title: str, path: Path) -> None:
    """Draws a t-SNE map. The commonest groups get a colour each, and the rest are grey."""
    from sklearn.manifold import TSNE  # It takes a second, and nothing else needs it.

    if len(embeddings) < 4:
        cause = f"A t-SNE picture needs 4 or more clips, and there are {len(embeddings)}."
        raise UserError(cause, code="not_enough_data")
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
        axes.scatter(x[own], y[own], s=16, color=colours(number), label=_escaped(name))
    figure.legend(loc="outside right upper", title=_escaped(title))
    save(figure, path)


def check_picture_path(path: Path) -> None:
    if path.suffix.lower().lstrip(".") not in FigureCanvasBase.get_supported_filetypes():
        cause, remedy = f"{path} names no picture format.", "End it in .png, .svg or .pdf."
        raise UserError(cause, remedy, path=path, code="invalid_argument")


def save(figure: Figure, path: Path, metadata: dict[str, str] | None = None) -> None:
    check_picture_path(path)
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=120, metadata=metadata)


def _escaped(name: str) -> str:
    """Matplotlib would read text between dollar signs as a formula, and hide a leading `_`."""
    return (" " if name.startswith("_") else "") + name.replace("$", r"\$")

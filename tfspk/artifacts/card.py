"""The model card: the description of a model that a run and each of its exports carry."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfspk.artifacts.fingerprint import SECTIONS, completed, digest_of, fingerprint_of
from tfspk.base.errors import UserError
from tfspk.base.files import read_versioned, write_text, write_versioned
from tfspk.base.text import read_text
from tfspk.config import Params, params_from_dict, to_dict
from tfspk.config.inputs import Inputs
from tfspk.config.params import FORMAT_VERSION, PARTS
from tfspk.config.registry import record_of, stand_in, with_its_class

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tfspk.corpus import Corpus

PARAMS, LABELS, INPUT = "params.json", "labels.txt", "input.json"
WEIGHTS_DIGEST = "weights.sha256"
PROVENANCE, PLUGINS = "provenance.json", "plugins.json"


@dataclass(frozen=True)
class Provenance:
    """The source and licence of the published weights that a model started from."""

    source: str
    licence: str
    credit: str = ""
    revision: str = ""  # The commit or tag that was fetched, where that is known.


@dataclass(frozen=True)
class Card:
    """All that describes a model except its weights."""

    params: Params
    labels: tuple[str, ...]  # The training speakers, classes or ids, in the order of their numbers.
    inputs: Inputs = field(default_factory=Inputs)
    # The weights' SHA-256. A run has many checkpoints, so its card has none before `with_weights`.
    weights_digest: str | None = None
    provenance: Provenance | None = None

    def with_weights(self, weights: Mapping[str, NDArray]) -> Card:
        """The card of one checkpoint, which has a fingerprint."""
        return replace(self, weights_digest=digest_of(weights))

    @property
    def fingerprint(self) -> str:
        """Equal for a checkpoint and its exports, and different for other weights or nodes."""
        if self.weights_digest is None:
            cause = "This model does not say which weights it has."
            raise UserError(cause, "Export it again.", code="damaged_file")
        return fingerprint_of(self.params, self.weights_digest)

    @property
    def classes(self) -> int:
        return len(self.labels) * self.params.classes_per_label

    @property
    def sample_rate(self) -> int:
        return self.params.frontend.sample_rate

    def targets_of(self, corpus: Corpus) -> NDArray:
        """Each row's label as this model numbers them, since a corpus has a numbering of its own.

        Returns int32 `[rows]`, with -1 for an unknown label, or multi-hot `[rows, labels]`.
        """
        import numpy as np  # Imported late: a parameter error must not wait for it.

        number_of = {name: number for number, name in enumerate(self.labels)}
        numbers = np.array([number_of.get(name, -1) for name in corpus.label_names], np.int32)
        if corpus.tags is None:
            return numbers[corpus.labels]
        tags = np.zeros((len(corpus), len(self.labels)), np.float32)
        tags[:, numbers[numbers >= 0]] = corpus.tags[:, numbers >= 0]
        return tags

    def require_fit(self, corpus: Corpus) -> None:
        """Refuses data that this model would misread."""
        found, wanted = inputs_of(corpus), self.inputs.describe()
        wrong_data = partial(UserError, path=corpus.name, code="wrong_model")
        frontend = getattr(corpus.content, "frontend", None)
        if self.inputs.feature_width is not None:
            width = getattr(corpus.content, "width", None)
            if width != self.inputs.feature_width:
                held = "audio" if width is None else f"features {width} wide"
                cause = f"{corpus.name} holds {held}, but the model was trained on stored {wanted}."
                raise wrong_data(cause, "Give it features made the same way.")
        elif found.feature_width or not self._has_frontend(frontend):
            raise wrong_data(
                f"{corpus.name} holds features, and not ones known to come from this model's "
                "front end.",
                "Give it the audio, or features that were prepared with the model's parameters.",
            )
        elif found != self.inputs:
            cause = f"{corpus.name} holds {found.describe()}, but the model takes {wanted}."
            raise wrong_data(cause)

    def _has_frontend(self, recorded: Mapping[str, Any] | None) -> bool:
        """Whether the front end recorded with features is the model's. None stands for audio."""
        return recorded is None or completed("frontend", recorded) == to_dict(self.params.frontend)

    def write(self, folder: Path) -> None:
        if self.weights_digest is not None:
            write_text(folder / WEIGHTS_DIGEST, f"{self.weights_digest}\n")
        if self.provenance is not None:
            write_versioned(folder / PROVENANCE, FORMAT_VERSION, asdict(self.provenance))
        parts = {name: getattr(self.params, name) for name in PARTS}
        if records := {name: record_of(part) for name, part in parts.items() if part.plugin}:
            write_versioned(folder / PLUGINS, FORMAT_VERSION, records)
        write_text(folder / LABELS, "".join(f"{label}\n" for label in self.labels))
        write_versioned(folder / INPUT, FORMAT_VERSION, asdict(self.inputs))
        write_versioned(folder / PARAMS, FORMAT_VERSION, to_dict(self.params))

    @classmethod
    def read(cls, folder: Path) -> Card:
        """An export's card can be read without its plug-ins, but a run's card needs them."""
        digest, origin = folder / WEIGHTS_DIGEST, folder / PROVENANCE
        labels = read_text(folder / LABELS)  # An imported model has none.
        return cls(
            _read_params(folder, needs_plugins=not digest.exists()),
            tuple(labels.removesuffix("\n").split("\n")) if labels else (),
            Inputs(**read_versioned(folder / INPUT, FORMAT_VERSION)),
            read_text(digest).strip() if digest.exists() else None,
            Provenance(**read_versioned(origin, FORMAT_VERSION)) if origin.exists() else None,
        )


def _read_params(folder: Path, needs_plugins: bool) -> Params:
    """A plug-in's settings stay as they were stored, so no version of it changes a fingerprint."""
    stored = read_versioned(folder / PARAMS, FORMAT_VERSION)
    stored.setdefault("edition", 1)
    plugins = folder / PLUGINS
    records = read_versioned(plugins, FORMAT_VERSION) if plugins.exists() else {}
    for name in SECTIONS:
        if name not in records and isinstance(stored.get(name), dict):
            stored[name] = completed(name, stored[name])
    try:
        stored |= {name: stand_in(PARTS[name], stored[name], records[name]) for name in records}
        params = params_from_dict(stored, str(folder / PARAMS))
    except (KeyError, TypeError) as error:
        cause, remedy = f"{plugins} is damaged.", "Restore it from a copy."
        raise UserError(cause, remedy, path=plugins, code="damaged_file") from error
    if needs_plugins:
        for name in records:
            with_its_class(stored[name], owner=str(folder))
    return params


def inputs_of(corpus: Corpus) -> Inputs:
    """What a model trained on this corpus takes. Features with a known front end mean audio."""
    from tfspk.audio.waveform import Audio  # Imported late, so that reading a card needs no NumPy.

    content = corpus.content
    if isinstance(content, Audio):
        return Inputs(channels=content.channels)
    return Inputs(content.width if content.frontend is None else None, content.signals)

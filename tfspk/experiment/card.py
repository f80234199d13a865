"""The description of a model that a run and each of its exports carry. No TensorFlow."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tfspk.base.errors import UserError
from tfspk.base.files import read_versioned, write_text, write_versioned
from tfspk.base.text import read_text
from tfspk.config import Params, params_from_dict, to_dict
from tfspk.config.params import FORMAT_VERSION

if TYPE_CHECKING:
    from tfspk.corpus import Corpus

PARAMS, LABELS, INPUT = "params.json", "labels.txt", "input.json"


@dataclass(frozen=True)
class Card:
    """Attributes:
    params: The resolved parameters.
    labels: The training speakers, in the order of their classes.
    feature_width: Set for a model trained on features of unknown origin, which therefore takes
        features. None for one that takes waveforms.
    """

    params: Params
    labels: tuple[str, ...]
    feature_width: int | None = None

    @property
    def classes(self) -> int:
        """Each speed of each speaker is a class of its own."""
        return len(self.labels) * len(self.params.augment.speeds)

    @property
    def sample_rate(self) -> int:
        return self.params.frontend.sample_rate

    def classes_of(self, corpus: Corpus) -> list[int]:
        """Each row's class, or -1 where its speaker is not one of the model's."""
        number_of = {name: number for number, name in enumerate(self.labels)}
        numbers = [number_of.get(name, -1) for name in corpus.label_names]
        return [numbers[label] for label in corpus.labels]

    def require_fit(self, corpus: Corpus) -> None:
        """Refuses data that this model would misread."""
        from tfspk.corpus import Audio  # Imported late, so that reading a card needs no NumPy.

        content = corpus.content
        if self.feature_width is not None:
            if isinstance(content, Audio) or content.width != self.feature_width:
                held = "audio" if isinstance(content, Audio) else f"features {content.width} wide"
                raise UserError(
                    f"{corpus.name} holds {held}, but the model was trained on stored features "
                    f"{self.feature_width} wide. Give it features made the same way."
                )
        elif not isinstance(content, Audio) and content.frontend != to_dict(self.params.frontend):
            raise UserError(
                f"{corpus.name} holds features, and not ones known to come from this model's "
                "front end. Give it the audio, or features from tfspk-prepare --features with "
                "the model's parameters."
            )

    def write(self, folder: Path) -> None:
        write_text(folder / LABELS, "".join(f"{label}\n" for label in self.labels))
        write_versioned(folder / INPUT, FORMAT_VERSION, {"feature_width": self.feature_width})
        write_versioned(folder / PARAMS, FORMAT_VERSION, to_dict(self.params))

    @classmethod
    def read(cls, folder: Path) -> Card:
        stored = read_versioned(folder / PARAMS, FORMAT_VERSION)
        return cls(
            params_from_dict(stored, str(folder / PARAMS)),
            tuple(read_text(folder / LABELS).removesuffix("\n").split("\n")),
            read_versioned(folder / INPUT, FORMAT_VERSION).get("feature_width"),
        )

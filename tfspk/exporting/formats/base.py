"""What the formats share."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from tfspk.artifacts.card import Card
from tfspk.artifacts.model_files import pack
from tfspk.base.errors import UserError
from tfspk.base.terminal import quiet
from tfspk.runtime.batching import Outputs

log = logging.getLogger(__name__)


class ExportedNetwork:
    """An export, loaded in its own runtime. It is a `Network`."""

    # Whether `unpadded` takes more than one clip at a time.
    takes_batches = True

    def __init__(self, path: Path, card: Card) -> None:
        self.path, self.card = path, card

    def unpadded(self, inputs: NDArray[np.float32], **extra: NDArray) -> Outputs:
        """The outputs for clips of one length."""
        raise NotImplementedError

    def __call__(
        self, inputs: NDArray[np.float32], lengths: NDArray[np.int32], **extra: NDArray
    ) -> Outputs:
        """Clip by clip, for the formats that take no lengths."""
        found = [
            self.unpadded(
                inputs[row : row + 1, :length],
                **{name: values[row : row + 1] for name, values in extra.items()},
            )
            for row, length in enumerate(lengths)
        ]
        return {name: np.concatenate([each[name] for each in found]) for name in found[0]}

    def input_name(self, inputs: NDArray[np.float32]) -> str:
        return "waveform" if self.card.inputs.is_waveform(inputs.shape) else "features"

    def require_input(self, name: str, offered: list[str]) -> None:
        if name not in offered:
            raise UserError(
                f"{self.path} takes waveforms only, and the data holds features. Give it the "
                "audio, or use the run or a SavedModel export."
            )

    @contextmanager
    def loading(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The runtimes' errors have no narrower base in common.
            raise UserError(
                f"The export {self.path} is damaged ({cause_of(error)}). Export it again."
            ) from error


@contextmanager
def converting(format_name: str) -> Iterator[None]:
    """Keeps a converter quiet, and words its failure as a refusal."""
    log.info("Converting to %s. A large network can take a few minutes.", format_name)
    try:
        with quiet():
            yield
    except (UserError, OSError):
        raise
    except Exception as error:
        raise UserError(
            f"This model does not convert to {format_name} ({cause_of(error)}). "
            "--format savedmodel takes every model, and --verbose shows the converter's report."
        ) from error


def write_with_card(path: Path, model: bytes, card: Card) -> None:
    path.write_bytes(model)
    with TemporaryDirectory() as folder:
        card.write(Path(folder))
        pack(Path(folder), path)


def cause_of(error: BaseException) -> str:
    """One line, without the source location that TFLite's converter puts first."""
    line = (str(error).strip() or type(error).__name__).splitlines()[0]
    return line.rpartition(" error: ")[2][:200].rstrip(".")

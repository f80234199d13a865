"""Who speaks in each stretch of ten seconds, before anyone is known across the recording."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.embedding.runtimes import cause_of, onnx_session

log = logging.getLogger(__name__)

# pyannote's segmentation-3.0 (Plaquet and Bredin, 2023; MIT), which needs no account in this form.
HUB_ID, HUB_FILE = "onnx-community/pyannote-segmentation-3.0", "onnx/model.onnx"
REVISION = "733a93b6473d019a773298e08cefa686894b1854"

RATE, HOP = 16_000, 270  # The network's, in Hz and samples.
FRAME = HOP / RATE  # Seconds. All of diarization counts in these frames.
SCENE_FRAMES = 589
_MARGIN = 361  # A frame looks this many samples beyond either of its ends.
# Which of a scene's three voices each of the network's classes stands for.
_CLASSES = np.array(
    [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 1], [0, 1, 1]], np.float32
)

Segmentation = str | PathLike[str] | Literal[False] | None


@dataclass(frozen=True, eq=False)
class Window:
    """A stretch from frame `start`. Its voices' numbers mean nothing in another scene.

    Attributes:
        voices: `[frames, voices]`, the probability that each is speaking.
        crowd: `[frames, 2]`, the probability that at least one speaks, and that two do.
        core: The frames of the recording that no other scene sees better.
    """

    start: int
    voices: NDArray[np.float32]
    crowd: NDArray[np.float32]
    core: range

    @classmethod
    def of_speech(cls, start: int, speaking: NDArray[np.bool_], core: range) -> Window:
        """All that speech detection can tell: one voice, which may be several people in turn."""
        crowd = np.column_stack([speaking, np.zeros(len(speaking))]).astype(np.float32)
        return cls(start, crowd[:, :1], crowd, core)

    @property
    def frames(self) -> slice:
        return slice(self.start, self.start + len(self.voices))


class Segmenter:
    def __init__(self, path: Path) -> None:
        content = path.read_bytes()
        try:
            self._session = onnx_session(content)
            self._input = self._session.get_inputs()[0].name
            if (shape := self._classes(np.zeros((1, 100 * HOP), np.float32)).shape) != (1, 100, 7):
                raise ValueError(f"it gives the shape {shape}")
        except Exception as error:  # The runtime's errors have no narrower base in common.
            raise UserError(
                f"{path} is not the segmentation model ({cause_of(error)}). Give {HUB_FILE} "
                f"from https://huggingface.co/{HUB_ID}."
            ) from error

    def scenes(self, samples: NDArray, plans: list[tuple[int, range]]) -> Iterator[Window]:
        """`samples` are at `RATE`, and run from the first plan's start to the last one's end."""
        frames = min(SCENE_FRAMES, len(samples) // HOP)
        batch = np.stack([samples[(x - plans[0][0]) * HOP :][: frames * HOP] for x, _ in plans])
        for (start, core), classes in zip(plans, self._classes(batch), strict=True):
            crowd = np.column_stack([classes[:, 1:].sum(axis=1), classes[:, 4:].sum(axis=1)])
            yield Window(start, classes @ _CLASSES, crowd, core)

    def _classes(self, batch: NDArray[np.float32]) -> NDArray[np.float32]:
        padded = np.pad(batch, ((0, 0), (_MARGIN, _MARGIN)), "reflect")[:, np.newaxis]
        return np.exp(self._session.run(None, {self._input: padded})[0])


def open_segmenter(source: Segmentation) -> Segmenter | None:
    """From a file or its folder, or by default from the hub. None, said aloud, if there is none."""
    if source is False:
        log.info("With no segmentation model, overlapping speech is not detected.")
        return None
    if source is not None:
        if not (path := Path(source).expanduser()).exists():
            raise UserError(f"There is no file {path}. Give `segmentation` the model's ONNX file.")
        inside = [each for each in (path / HUB_FILE, path / "model.onnx") if each.is_file()]
        return Segmenter(inside[0] if inside else path)
    try:
        return _published()
    except Exception as error:  # The client's errors change with the HTTP library that it uses.
        log.warning(
            "Cannot fetch the segmentation model (%s), so turns come from speech detection alone "
            "and overlap is not detected. Download %s from https://huggingface.co/%s, and give "
            "that file as `segmentation`.",
            *(cause_of(error)[:80], HUB_FILE, HUB_ID),
        )
        return None


@cache
def _published() -> Segmenter:
    """Once the model is cached, no request is made."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    path = try_to_load_from_cache(HUB_ID, HUB_FILE, revision=REVISION)
    if not isinstance(path, str):
        log.info(
            "Downloading the segmentation model (6 MB, once) from https://huggingface.co/%s. "
            "With `segmentation=False`, nothing is downloaded.",
            HUB_ID,
        )
        path = hf_hub_download(HUB_ID, HUB_FILE, revision=REVISION, token=False)
    return Segmenter(Path(path))


def plan_scenes(frames: int) -> list[tuple[int, range]]:
    """Each scene's first frame and its core. Scenes overlap by about half."""
    spare = max(0, frames - SCENE_FRAMES)
    starts = np.linspace(0, spare, 1 + -(-spare // (SCENE_FRAMES // 2))).round().astype(int)
    edges = [0, *((starts[:-1] + starts[1:] + SCENE_FRAMES) // 2).tolist(), frames]
    return [(int(start), range(*edges[n : n + 2])) for n, start in enumerate(starts)]

"""Section `encoder`: the networks from features to frame-level vectors."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from tfspk.config.schema import BelowOne, Count, Part, require

Activation = Literal["relu", "prelu", "leaky_relu"]


class EncoderOptions(Part):
    @property
    def min_frames(self) -> int:
        """The shortest input that gives one frame of output."""
        return 1

    @property
    def taps(self) -> tuple[str, ...]:
        """Names of the inner layers, frame for frame with the output, that a pooling may read."""
        return ()


@dataclass(frozen=True)
class Lstm(EncoderOptions):
    type: ClassVar[str] = "lstm"
    units: Count = 128
    layers: Count = 2
    bidirectional: bool = False
    dropout: BelowOne = 0.2


@dataclass(frozen=True)
class Tdnn(EncoderOptions):
    """Unpadded convolutions, one for each of `kernels`. The defaults are Kaldi's x-vector."""

    type: ClassVar[str] = "tdnn"
    channels: Count = 512
    output_channels: Count = 1500
    kernels: tuple[Count, ...] = (5, 3, 3, 1, 1)
    dilations: tuple[Count, ...] = (1, 2, 3, 1, 1)
    activation: Activation = "relu"
    norm_first: bool = False
    affine_norm: bool = False

    def __post_init__(self) -> None:
        require(
            self.kernels and len(self.kernels) == len(self.dilations),
            "dilations",
            f"has {len(self.dilations)} values and encoder.kernels has {len(self.kernels)}, "
            "but each layer needs one of each.",
        )

    @property
    def _frames_lost(self) -> list[int]:
        return [(size - 1) * gap for size, gap in zip(self.kernels, self.dilations, strict=True)]

    @property
    def min_frames(self) -> int:
        return 1 + sum(self._frames_lost)

    @property
    def taps(self) -> tuple[str, ...]:
        lost = self._frames_lost
        aligned = [number for number in range(1, len(lost) + 1) if not any(lost[number:])]
        return tuple(f"layer{n}{stage}" for n in aligned for stage in ("", "_bn", "_relu"))


Encoder = Lstm | Tdnn

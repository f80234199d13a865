"""Section `encoder`: the networks from features to frame-level vectors."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.config.registry import PartOptions
from tfspk.config.schema import BelowOne, Count, Few, FewOrNone, Whole, require

Activation = Literal["relu", "prelu", "leaky_relu"]


@dataclass(frozen=True)
class EncoderOptions(PartOptions, section="encoder"):
    """From features to one vector a frame."""

    facts = ("recurrent", "min_frames", "taps")
    # Whether it runs frame by frame over a whole utterance.
    recurrent: ClassVar[bool] = False
    # Whether its embeddings are of voices even where its task has a fixed set of classes.
    is_for_voices: ClassVar[bool] = False

    @property
    def min_frames(self) -> int:
        """The shortest input that gives one frame of output."""
        return 1

    @property
    def taps(self) -> tuple[str, ...]:
        """Names of the inner layers, frame for frame with the output, that a pooling may read."""
        return ()

    def choose_views(self, views: int) -> tuple[int, NDArray[np.int32]]:
        """How many segments to cut from a clip, and `[views, segments]`: which each view reads."""
        raise UserError(
            f"`views` chooses among the segments of encoder.type senot, and this is {self.type}.",
            "Drop `views`.",
        )


@dataclass(frozen=True)
class Lstm(EncoderOptions, type="lstm"):
    """spknet's network: a dense layer with tanh, then LSTM layers."""

    recurrent: ClassVar[bool] = True
    units: Count = 128
    layers: Few = 2
    bidirectional: bool = False
    peepholes: bool = False  # The gates see the cell. It rules out cuDNN.
    projection: bool = True  # Whether there is that dense layer.
    dropout: BelowOne = 0.2


@dataclass(frozen=True)
class Dvector(EncoderOptions, type="dvector"):
    """Resemblyzer's LSTM, over each `window` frames, taken every `hop` (Wan et al., 2018)."""

    units: Count = 256
    layers: Few = 3
    output_channels: Count = 256
    window: Count = 160
    hop: Count = 77


@dataclass(frozen=True)
class Tdnn(EncoderOptions, type="tdnn"):
    """Unpadded convolutions. The defaults are Kaldi's x-vector (Snyder et al., 2018)."""

    channels: Count = 512  # Of every layer but the last.
    output_channels: Count = 1500
    kernels: tuple[Count, ...] = (5, 3, 3, 1, 1)
    dilations: tuple[Count, ...] = (1, 2, 3, 1, 1)
    activation: Activation = "relu"
    norm_first: bool = False
    affine_norm: bool = False

    def __post_init__(self) -> None:
        _require_aligned(self, "layer", "kernels", "dilations")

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
        return _layer_taps(aligned)


@dataclass(frozen=True)
class Tdnnf(EncoderOptions, type="tdnnf"):
    """A convolution, then a factored layer for each of `kernels` (Povey et al., 2018)."""

    input_channels: Count = 512
    channels: Count = 1024
    bottleneck: Count = 256
    output_channels: Count = 2048
    kernels: tuple[Count, ...] = (2, 1, 2, 1, 2, 2, 2, 1)
    dilations: tuple[Count, ...] = (2, 1, 3, 1, 3, 3, 3, 1)
    # Pairs of layers: the first's bottleneck joins the second's input.
    skips: tuple[tuple[Count, Count], ...] = ((3, 5), (2, 7), (4, 7), (4, 9), (6, 9), (8, 9))
    activation: Activation = "relu"
    constrain_every: Whole = 4  # Steps between Kaldi's semi-orthogonal updates; 0 is never.

    def __post_init__(self) -> None:
        _require_aligned(self, "layer", "kernels", "dilations")
        last = len(self.kernels) + 1
        for source, target in self.skips:
            require(
                2 <= source < target <= last,
                "skips",
                f"holds [{source}, {target}], but a skip leads from a factored layer to a later "
                f"one, and those are layers 2 to {last}.",
            )

    @property
    def taps(self) -> tuple[str, ...]:
        return _layer_taps(range(1, len(self.kernels) + 3))


@dataclass(frozen=True)
class Ecapa(EncoderOptions, type="ecapa"):
    """One block for each of `dilations`, as in WeSpeaker's c512 (Desplanques et al., 2020)."""

    channels: Count = 512
    output_channels: Count = 1536
    dilations: tuple[Count, ...] = (2, 3, 4)
    groups: Few = 8  # Res2Net's scale.
    squeeze_channels: Count = 128
    reflect_padding: bool = False  # As in SpeechBrain.
    output_norm: bool = False  # Likewise.

    def __post_init__(self) -> None:
        _require_aligned(self, "block", "dilations")
        require(self.groups > 1, "groups", "is 1, but must be 2 or more.")
        _require_multiple(self, "channels", "groups")


@dataclass(frozen=True)
class Restdnn(EncoderOptions, type="restdnn"):
    """Like `ecapa`, but a block is one convolution, which a CPU runs much faster."""

    channels: Count = 128
    output_channels: Count = 384
    dilations: tuple[Count, ...] = (2, 3)
    squeeze_channels: Count = 32

    def __post_init__(self) -> None:
        _require_aligned(self, "block", "dilations")


@dataclass(frozen=True)
class Resnet(EncoderOptions, type="resnet"):
    """One stage for each of `blocks`, twice as wide as the last. The defaults are ResNet34."""

    channels: Count = 32
    blocks: tuple[Few, ...] = (3, 4, 6, 3)
    time_stride: bool = True  # Stages halve time as well as frequency.
    max_pool: bool = False  # After the first convolution.
    project_first: bool = False  # The first shortcut has a convolution too.
    dense: tuple[Count, ...] = ()  # Widths of layers on each flattened frame.
    activation: Activation = "relu"

    def __post_init__(self) -> None:
        _require_aligned(self, "stage", "blocks")


@dataclass(frozen=True)
class Campplus(EncoderOptions, type="campplus"):
    """One densely connected block for each of `layers` (Wang et al., 2023)."""

    head_channels: Count = 32
    channels: Count = 128
    growth: Count = 32  # Channels that a layer adds.
    layers: tuple[Few, ...] = (12, 24, 16)
    dilations: tuple[Count, ...] = (1, 2, 2)
    segment_frames: Count = 100  # Of the gate's context, after halving.

    def __post_init__(self) -> None:
        _require_aligned(self, "block", "layers", "dilations")


@dataclass(frozen=True)
class Redimnet(EncoderOptions, type="redimnet"):
    """One stage for each of `strides`. The defaults are B2 (Yakovlev et al., 2024)."""

    channels: Count = 16
    block: Literal["convnext", "resnet"] = "convnext"
    group_size: Count = 4
    strides: tuple[Count, ...] = (1, 2, 1, 2, 1, 2)
    blocks: tuple[Few, ...] = (2, 2, 3, 4, 4, 4)
    # How many times wider a stage's 2-D blocks are.
    expansions: tuple[Count, ...] = (1, 1, 1, 1, 1, 1)
    # How many times narrower its part over time is.
    reductions: tuple[Count, ...] = (12, 12, 12, 8, 8, 4)
    time_kernels: tuple[Count, ...] = (7, 19, 31, 59)
    heads: Count = 4

    def __post_init__(self) -> None:
        _require_aligned(self, "stage", "strides", "blocks", "expansions", "reductions")
        _require_multiple(self, "channels", "group_size")


@dataclass(frozen=True)
class C2ae(EncoderOptions, type="c2ae"):
    """Dense blocks over each `window` frames, taken every `hop`. The last width is the code's."""

    window: Count = 10
    hop: Count = 1
    widths: tuple[Count, ...] = (128, 64, 32, 16)

    def __post_init__(self) -> None:
        _require_aligned(self, "block", "widths")

    @property
    def min_frames(self) -> int:
        return self.window


@dataclass(frozen=True)
class Cbhg(EncoderOptions, type="cbhg"):
    """voice-vector's bank of convolutions, highway layers and TensorFlow 1's GRU."""

    is_for_voices: ClassVar[bool] = True
    recurrent: ClassVar[bool] = True
    units: Count = 128
    banks: Few = 8  # One convolution of each width up to this.
    highways: FewOrNone = 2
    norm: Literal["instance", "layer", "batch", "none"] = "instance"


@dataclass(frozen=True)
class Senot(EncoderOptions, type="senot"):
    """A ResNet shared by `segments` evenly spread pieces of the input, as in SeNoT-Net."""

    segments: Few = 8
    segment_frames: Count = 80
    channels: Count = 64
    blocks: tuple[Few, ...] = (2, 2, 2, 2)
    stem_stride: Count = 1
    pre_activation: bool = False  # The original's preact18.
    # In each block of the second and third groups.
    neighbour_module: Literal["none", "senot", "atresn"] = "senot"
    neighbours: Count = 4  # Points of other segments that a point is paired with.

    def __post_init__(self) -> None:
        _require_aligned(self, "group", "blocks")
        if self.neighbour_module == "none":
            return
        remedy = "Change it, or set encoder.neighbour_module to none."
        require(
            self.segments > 1, "segments", f"is 1, but neighbours lie in other segments. {remedy}"
        )
        require(
            len(self.blocks) > 1,
            "blocks",
            f"has one group, but the neighbour modules start in the second. {remedy}",
        )

    @property
    def min_frames(self) -> int:
        return self.segment_frames

    def choose_views(self, views: int) -> tuple[int, NDArray[np.int32]]:
        if views not in (1, 2, 5, 10):
            raise UserError(f"`views` is {views}.", "Give 1, 2, 5 or 10.")
        count, first = self.segments, np.arange(self.segments, dtype=np.int32)
        forward = [first]
        if views >= 5:
            even, odd, last, middle = 2 * first, 2 * first + 1, first + count, first + count // 2
            count, forward = 2 * count, [even, odd, first, last, middle]
        return count, np.stack([*forward, *(view[::-1] for view in forward)])[:views]


def _require_aligned(options: EncoderOptions, unit: str, first: str, *others: str) -> None:
    """These keys hold lists with one value for each `unit` of the network."""
    count = len(getattr(options, first))
    require(count, first, f"is empty, but the network needs a {unit}.")
    for key in others:
        found = len(getattr(options, key))
        require(
            found == count,
            key,
            f"has {found} values and encoder.{first} has {count}, "
            f"but each {unit} needs one of each.",
        )


def _require_multiple(options: EncoderOptions, key: str, divisor_key: str) -> None:
    value, divisor = getattr(options, key), getattr(options, divisor_key)
    require(
        value % divisor == 0,
        key,
        f"is {value}, which is not a multiple of encoder.{divisor_key} ({divisor}).",
    )


def _layer_taps(numbers: Iterable[int]) -> tuple[str, ...]:
    return tuple(f"layer{n}{stage}" for n in numbers for stage in ("", "_bn", "_relu"))

"""Sections `pooling` and `embedding`: from many frames to one vector."""

from dataclasses import dataclass
from typing import Literal

from tfspk.base.errors import did_you_mean
from tfspk.config.encoders import Activation
from tfspk.config.registry import PartOptions
from tfspk.config.schema import (
    BelowOne,
    Count,
    NonNegative,
    Positive,
    Whole,
    require,
)

LastActivation = Literal["linear", "relu", "bn_relu", "tanh"]

VARIANCE_FLOOR = 1e-7  # Keeps the root's gradient finite on constant frames.


@dataclass(frozen=True)
class PoolingOptions(PartOptions, section="pooling"):
    """From many frames to one vector."""

    facts = ("taps",)

    @property
    def taps(self) -> dict[str, str]:
        """The encoder's inner layers that this pooling reads, by the key that names each."""
        return {}


@dataclass(frozen=True)
class Mean(PoolingOptions, type="mean"):
    """The mean of the frames."""


@dataclass(frozen=True)
class LastFrame(PoolingOptions, type="last"):
    """The last frame."""


@dataclass(frozen=True)
class Statistics(PoolingOptions, type="statistics"):
    """The mean and the standard deviation."""

    unbiased: bool = False  # As in WeSpeaker.


@dataclass(frozen=True)
class Attentive(PoolingOptions, type="attentive"):
    """ECAPA-TDNN's statistics, with a weight for each frame and channel."""

    bottleneck: Count = 128
    global_context: bool = True  # The weights also see the clip's mean and deviation.
    hidden_norm: bool = False  # As in SpeechBrain.
    unbiased_context: bool = False
    variance_floor: Positive = VARIANCE_FLOOR


@dataclass(frozen=True)
class KeysAndValues(PoolingOptions):
    """Keys and values come from an inner layer, such as layer4_relu, or else the output."""

    key_input: str | None = None
    key_layers: tuple[Count, ...] = ()  # Widths of dense layers.
    value_input: str | None = None
    value_layers: tuple[Count, ...] = ()

    @property
    def taps(self) -> dict[str, str]:
        inputs = {"key_input": self.key_input, "value_input": self.value_input}
        return {key: tap for key, tap in inputs.items() if tap is not None}


@dataclass(frozen=True)
class SelfAttention(KeysAndValues, type="self_attention"):
    """Each head's weighted mean and deviation, by a learned query."""

    key_layers: tuple[Count, ...] = (128,)
    key_activation: LastActivation = "tanh"  # After the last dense layer.
    value_activation: LastActivation = "linear"
    heads: Count = 1
    split_keys: bool = False  # Give each head its own slice.
    split_values: bool = True
    scale_scores: bool = True  # Divide by the root of the query's width.
    output_activation: bool = False  # Batch normalisation and ReLU.
    penalty: NonNegative = 0.0  # Weight of the loss term that keeps heads apart.

    def __post_init__(self) -> None:
        for key, split in [("key_layers", self.split_keys), ("value_layers", self.split_values)]:
            for width in getattr(self, key)[-1:]:
                require(
                    not split or width % self.heads == 0,
                    "heads",
                    f"is {self.heads}, which does not divide the last of pooling.{key} ({width}).",
                )


@dataclass(frozen=True)
class GhostVlad(KeysAndValues, type="ghost_vlad"):
    """The summed residual to each centre. What the ghosts take is dropped."""

    centers: Count = 8
    ghosts: Whole = 2
    final_norm: bool = True  # Scale the result to length 1.


@dataclass(frozen=True)
class Embedding:
    """Dense layers after the pooling."""

    size: Count | None = 128  # Of the last. Null means none.
    # Widths of those before it, each with activation and normalisation.
    hidden: tuple[Count, ...] = ()
    bias: bool = True
    input_norm: bool = False  # Batch normalisation of the pooled vector.
    output_norm: bool = False
    output_activation: bool = False
    activation: Activation = "relu"
    norm_first: bool = False  # Normalise before the activation.
    affine_norm: bool = True  # Normalisation learns a scale and an offset.
    dropout: BelowOne = 0.0  # Of the pooled vector.
    length: Positive | None = None  # Scale the output to this length.
    node: str = "output"  # Where the embedding is taken, such as pooling, dense1 or dense1_bn.

    def __post_init__(self) -> None:
        require(
            self.size or not (self.hidden or self.output_norm or self.output_activation),
            "size",
            "is null, which means no dense layers, so hidden must be empty and output_norm and "
            "output_activation false.",
        )
        require(
            self.node in self.nodes,
            "node",
            f"is '{self.node}', which this network lacks. {did_you_mean(self.node, self.nodes)}",
        )

    @property
    def nodes(self) -> tuple[str, ...]:
        """Every place that an embedding can be taken from. The objective reads `output`."""
        names = ["pooling"] + ["pooling_bn"] * self.input_norm
        last = len(self.hidden) + 1 if self.size else 0
        for number in range(1, last + 1):
            stages = ["_relu"] * (number < last or self.output_activation)
            stages += ["_bn"] * (number < last or self.output_norm)
            stages = ["", *(reversed(stages) if self.norm_first else stages)]
            names += [f"dense{number}{stage}" for stage in stages]
        return (*names, "output")

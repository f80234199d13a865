"""Section `pooling`: from many frames to one vector."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from tfspk.config.schema import Count, NonNegative, Part, Positive, Whole, require

LastActivation = Literal["linear", "relu", "bn_relu", "tanh"]

VARIANCE_FLOOR = 1e-7  # Keeps the root's gradient finite on constant frames.


class PoolingOptions(Part):
    @property
    def taps(self) -> dict[str, str]:
        """The encoder's inner layers that this pooling reads, by the key that names each."""
        return {}


@dataclass(frozen=True)
class Mean(PoolingOptions):
    type: ClassVar[str] = "mean"


@dataclass(frozen=True)
class LastFrame(PoolingOptions):
    type: ClassVar[str] = "last"


@dataclass(frozen=True)
class Statistics(PoolingOptions):
    type: ClassVar[str] = "statistics"
    unbiased: bool = False


@dataclass(frozen=True)
class Attentive(PoolingOptions):
    type: ClassVar[str] = "attentive"
    bottleneck: Count = 128
    global_context: bool = True
    hidden_norm: bool = False
    variance_floor: Positive = VARIANCE_FLOOR


@dataclass(frozen=True)
class KeysAndValues(PoolingOptions):
    """Keys and values each come from a tap (null: the encoder's output) through dense layers."""

    key_input: str | None = None
    key_layers: tuple[Count, ...] = ()
    value_input: str | None = None
    value_layers: tuple[Count, ...] = ()

    @property
    def taps(self) -> dict[str, str]:
        inputs = {"key_input": self.key_input, "value_input": self.value_input}
        return {key: tap for key, tap in inputs.items() if tap is not None}


@dataclass(frozen=True)
class SelfAttention(KeysAndValues):
    type: ClassVar[str] = "self_attention"
    key_layers: tuple[Count, ...] = (128,)
    key_activation: LastActivation = "tanh"
    value_activation: LastActivation = "linear"
    heads: Count = 1
    split_keys: bool = False
    split_values: bool = True
    scale_scores: bool = True
    output_activation: bool = False
    penalty: NonNegative = 0.0

    def __post_init__(self) -> None:
        for key, split in [("key_layers", self.split_keys), ("value_layers", self.split_values)]:
            for width in getattr(self, key)[-1:]:
                require(
                    not split or width % self.heads == 0,
                    "heads",
                    f"is {self.heads}, which does not divide the last of pooling.{key} ({width}).",
                )


@dataclass(frozen=True)
class GhostVlad(KeysAndValues):
    type: ClassVar[str] = "ghost_vlad"
    centers: Count = 8
    ghosts: Whole = 2
    final_norm: bool = True


Pooling = Mean | LastFrame | Statistics | Attentive | SelfAttention | GhostVlad

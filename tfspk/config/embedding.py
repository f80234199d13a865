"""Section `embedding`: the dense layers after pooling, and which of their nodes is exported."""

from dataclasses import dataclass

from tfspk.base.errors import did_you_mean
from tfspk.config.encoders import Activation
from tfspk.config.schema import BelowOne, Count, Positive, require


@dataclass(frozen=True)
class Embedding:
    size: Count | None = 128
    hidden: tuple[Count, ...] = ()
    bias: bool = True
    input_norm: bool = False
    output_norm: bool = False
    output_activation: bool = False
    activation: Activation = "relu"
    norm_first: bool = False
    affine_norm: bool = True
    dropout: BelowOne = 0.0
    length: Positive | None = None
    node: str = "output"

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

"""Sections `optimizer`, `train` and `init`."""

from dataclasses import dataclass
from typing import Literal

from tfspk.config.schema import BelowOne, Count, Factor, NonNegative, Positive, require


@dataclass(frozen=True)
class Optimizer:
    type: Literal["adam", "adamw", "muon", "sgd"] = "adam"
    learning_rate: Positive = 1e-3
    momentum: BelowOne = 0.9
    nesterov: bool = False
    weight_decay: NonNegative = 0.0
    objective_weight_decay: NonNegative | None = None
    clip_norm: Positive | None = None

    def __post_init__(self) -> None:
        require(
            not self.nesterov or (self.type == "sgd" and self.momentum > 0),
            "nesterov",
            "is true, which needs optimizer.type sgd with a momentum above 0. Set it to false.",
        )
        require(
            self.objective_weight_decay is None or not self.decoupled_decay,
            "objective_weight_decay",
            f"does not work with {self.type}, which has one decay for all weights.",
        )

    @property
    def decoupled_decay(self) -> bool:
        """Whether weights shrink in the update, rather than through a term of the loss."""
        return self.type in ("adamw", "muon")


@dataclass(frozen=True)
class MomentumRise:
    """Normalisation momentum starts at `start`; its gap to 1 then shrinks by `factor` in steps."""

    start: BelowOne = 0.5
    factor: Factor = 0.5
    every_epochs: Count = 40


@dataclass(frozen=True)
class Train:
    batch_size: Count = 32
    accumulate: Count = 1
    max_epochs: Count = 50
    steps_per_epoch: Count | None = None
    max_minutes: Positive | None = None
    select_by: Literal["valid_loss", "valid_eer", "valid_accuracy", "last"] = "valid_loss"
    keep_checkpoints: Count = 3
    checkpoint_steps: Count | None = None
    checkpoint_minutes: Positive | None = 10.0
    summary_steps: Count = 10
    norm_momentum: BelowOne = 0.9
    norm_momentum_rise: MomentumRise | None = None
    synchronize_norm: bool = False
    precision: Literal["float32", "bfloat16", "float16"] = "float32"
    xla: bool | None = None

    def __post_init__(self) -> None:
        require(
            self.batch_size % self.accumulate == 0,
            "accumulate",
            f"is {self.accumulate}, which does not divide train.batch_size ({self.batch_size}).",
        )


@dataclass(frozen=True)
class Init:
    """How `--init-from` starts a run. Patterns are parts of weights' names, with * for anything."""

    same_network: bool = False
    keep_step: bool = False
    keep_statistics: bool = False
    skip: tuple[str, ...] = ()
    freeze: tuple[str, ...] = ()

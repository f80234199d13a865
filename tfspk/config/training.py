"""Sections `optimizer`, `train` and `init`."""

from dataclasses import dataclass
from typing import Literal

from tfspk.config.schema import BelowOne, Count, Factor, NonNegative, Positive, require


@dataclass(frozen=True)
class Optimizer:
    """Muon orthogonalises each kernel's momentum and takes AdamW's rates. Other weights follow
    AdamW.
    """

    type: Literal["adam", "adamw", "muon", "sgd"] = "adam"
    learning_rate: Positive = 1e-3  # The peak. It is not scaled by the batch size.
    momentum: BelowOne = 0.9  # Or Adam's beta 1.
    nesterov: bool = False
    # s in s/2 sum(w^2); decoupled for adamw and muon. Kernels only.
    weight_decay: NonNegative = 0.0
    objective_weight_decay: NonNegative | None = None  # Another s for the objective's weights.
    clip_norm: Positive | None = None  # Of the whole gradient, after the all-reduce.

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
    batch_size: Count = 32  # Segments a step, over all replicas.
    accumulate: Count = 1  # Work through a batch in this many parts, to save memory.
    max_epochs: Count = 50  # Raise it to continue a finished run.
    steps_per_epoch: Count | None = None  # Null is one crop for each clip.
    max_minutes: Positive | None = None  # Wall time, validation included, over all resumes.
    # With max_minutes, epochs grow until validation takes at most this share of the time.
    validation_share: Factor | None = None
    # What picks the best checkpoint. auto is the EER where there is one, and else the loss.
    select_by: Literal["valid_loss", "valid_eer", "valid_accuracy", "last", "auto"] = "valid_loss"
    keep_checkpoints: Count = 3  # Besides the best and the last accepted.
    checkpoint_steps: Count | None = None  # Also save within an epoch.
    checkpoint_minutes: Positive | None = 10.0
    summary_steps: Count = 10  # Steps between points in TensorBoard.
    norm_momentum: BelowOne = 0.9  # The share of the stored statistics that a step keeps.
    norm_momentum_rise: MomentumRise | None = None
    synchronize_norm: bool = False  # Take batch statistics over all replicas.
    precision: Literal["float32", "bfloat16", "float16"] = "float32"  # Of the encoder's arithmetic.
    xla: bool | None = None  # Null compiles on a CPU, for the encoders that gain by it.

    def __post_init__(self) -> None:
        require(
            self.batch_size % self.accumulate == 0,
            "accumulate",
            f"is {self.accumulate}, which does not divide train.batch_size ({self.batch_size}).",
        )


@dataclass(frozen=True)
class Init:
    """How --init-from starts a run. Patterns are parts of weights' names, with * for anything."""

    same_network: bool = False  # Take the network's sections from the model.
    keep_step: bool = False  # Count on from the run's last epoch.
    keep_statistics: bool = False  # Normalisation uses and keeps its stored statistics.
    class_means: bool = False  # New class vectors start as their speakers' mean embeddings.
    skip: tuple[str, ...] = ()  # Patterns of the weights that start afresh.
    freeze: tuple[str, ...] = ()  # Patterns of those that do not change.

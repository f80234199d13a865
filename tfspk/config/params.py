"""All sections together, and the rules that span several of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfspk.base.errors import UserError, did_you_mean
from tfspk.config import encoders, frontends, objectives, poolings, schedules, tasks
from tfspk.config.data import Augment, Data, Valid
from tfspk.config.registry import PartOptions
from tfspk.config.schema import Count, ParamError, Positive, Whole, parse, require
from tfspk.config.training import Init, Optimizer, Train

FORMAT_VERSION = 1
EDITION = 2
# The sections that decide which weights a model has, and what they mean.
NETWORK = ("frontend", "features", "encoder", "pooling", "embedding", "low_rank")
# The sections that a plug-in can add a type to.
PARTS: dict[str, type[PartOptions]] = {
    "encoder": encoders.EncoderOptions,
    "pooling": poolings.PoolingOptions,
    "objective": objectives.ObjectiveOptions,
}


@dataclass(frozen=True)
class Params:
    """A recipe with every default filled in."""

    description: str = ""  # Text for the reader.
    # Of tfspk's recipes and its choice of held-out speakers. A run keeps the one it began with.
    edition: Count = EDITION
    seed: Whole = 0  # Decides the starting weights, batches, augmentation, dither and dropout.
    task: tasks.TaskOptions = field(default_factory=tasks.Speaker)
    data: Data = field(default_factory=Data)
    augment: Augment = field(default_factory=Augment)
    frontend: frontends.Frontend = field(default_factory=frontends.Fbank)
    features: frontends.FeatureSteps = field(default_factory=frontends.FeatureSteps)
    encoder: encoders.EncoderOptions = field(default_factory=encoders.Lstm)
    pooling: poolings.PoolingOptions = field(default_factory=poolings.Mean)
    embedding: poolings.Embedding = field(default_factory=poolings.Embedding)
    # Factors a dense or 1-D convolution layer, as in {encoder/layer2/conv: 64}. A rank below 1 is
    # the share of the singular values' sum to keep, and needs --init-from.
    low_rank: Mapping[str, Positive] = field(default_factory=dict)
    objective: objectives.ObjectiveOptions = field(default_factory=objectives.Softmax)
    optimizer: Optimizer = field(default_factory=Optimizer)
    schedule: schedules.ScheduleOptions = field(default_factory=schedules.AcceptReject)
    valid: Valid = field(default_factory=Valid)
    train: Train = field(default_factory=Train)
    init: Init = field(default_factory=Init)

    def __post_init__(self) -> None:
        self._check_batches()
        self._check_network()
        self._check_features()
        self._check_task()
        require(
            self.schedule.min_learning_rate <= self.optimizer.learning_rate,
            "schedule.min_learning_rate",
            f"is {self.schedule.min_learning_rate:g}, above optimizer.learning_rate "
            f"({self.optimizer.learning_rate:g}). Lower it too.",
        )

    @property
    def classes_per_label(self) -> int:
        """A speaker at another speed is another speaker; a dog at another speed is still a dog."""
        return len(self.augment.speeds) if self.task.open_set else 1

    def _check_task(self) -> None:
        task, chosen = self.task, self.objective.type
        owners = {each.objective: each.type for each in task.variants.values() if each.objective}
        fits = chosen == task.objective if task.objective else chosen not in owners
        remedy = f"Use {task.objective}." if task.objective else f"Use task {owners.get(chosen)}."
        require(
            fits, "objective.type", f"is {chosen}, which task.type {task.type} cannot use. {remedy}"
        )
        require(
            task.open_set or not self.objective.compares_segments,
            "objective.type",
            f"is {chosen}, but task.type {task.type} needs a score for each class. Use softmax.",
        )
        if isinstance(task, tasks.Tag) and task.per_frame:
            require(
                self.pooling.type == "mean" and self.embedding.nodes == ("pooling", "output"),
                "task.per_frame",
                "scores the encoder's frames, so it needs pooling.type mean, embedding.size null "
                "and no embedding.input_norm.",
            )
        if isinstance(task, tasks.Distill):
            require(not self.augment.mixup_alpha, "augment.mixup_alpha", "must be 0 to distill.")
        if isinstance(task, tasks.Anomaly):
            require(self.encoder.type == "c2ae", "encoder.type", "must be c2ae for task anomaly.")
        require(
            task.open_set or len(self.features.ensemble) == 1,
            "features.ensemble",
            f'names several networks, which task.type {task.type} cannot use. Set it to ["plain"].',
        )
        require(
            not self.augment.reversed_labels or isinstance(task, tasks.Classify),
            "augment.reversed_labels",
            "needs task.type classify.",
        )

    def _check_batches(self) -> None:
        batch, group = self.train.batch_size, self.data.segments_per_speaker
        require(
            batch % group == 0,
            "train.batch_size",
            f"is {batch}, which is not a multiple of data.segments_per_speaker ({group}).",
        )
        if not self.objective.compares_segments:
            return
        why = f"objective.type {self.objective.type} compares the segments of a batch"
        least = self.objective.min_segments_per_speaker
        require(
            least <= group < batch,
            "data.segments_per_speaker",
            f"is {group}, but {why}, so it needs {least} or more segments of 2 or more speakers.",
        )
        require(self.train.accumulate == 1, "train.accumulate", f"must be 1: {why}.")
        require(not self.augment.mixup_alpha, "augment.mixup_alpha", f"must be 0: {why}.")

    def _check_network(self) -> None:
        needed = self.encoder.min_frames
        for key, frames in [
            ("data.min_frames", self.data.min_frames),
            ("valid.max_frames", self.valid.max_frames),
        ]:
            require(frames >= needed, key, f"is {frames}, but this encoder needs {needed}.")
        for key, tap in self.pooling.taps.items():
            taps = self.encoder.taps
            advice = did_you_mean(tap, taps) if taps else "Set it to null for the output."
            require(tap in taps, f"pooling.{key}", f"is '{tap}', not in this encoder. {advice}")
        for layer, rank in self.low_rank.items():
            require(
                rank < 1 or rank == int(rank),
                f"low_rank.{layer}",
                f"is {rank}, but must be a whole rank, or a share below 1 of the singular values.",
            )

    def _check_features(self) -> None:
        require(
            not self.augment.equalizer_db or self.frontend.is_log_power,
            "augment.equalizer_db",
            "adds to log energies, so it needs frontend.type fbank with use_log_fbank, use_power "
            "and no use_energy. Set it to 0.",
        )
        energy = self.features.vad and self.features.vad.energy
        require(
            energy != "sum" or getattr(self.frontend, "scale", None) == "linear",
            "features.vad.energy",
            "is sum, which needs frontend.type mel or spectrum with frontend.scale linear.",
        )
        require(
            energy != "first" or getattr(self.frontend, "use_energy", False),
            "features.vad",
            "reads the log energy in the first feature. "
            "Use frontend.type mfcc, or fbank with frontend.use_energy true.",
        )


ParamsSource = str | Path | Mapping[str, Any] | Params | None


def params_from_dict(content: Mapping[str, Any], where: str) -> Params:
    try:
        return parse(Params, content)
    except ParamError as error:
        raise UserError(f"{where}: {error}") from None

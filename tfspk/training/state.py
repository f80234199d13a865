"""Everything besides tensors that a resumed run needs. It is stored in each checkpoint."""

from dataclasses import asdict, dataclass, field
from typing import Any

from tfspk.training.schedule import ScheduleState

Figures = dict[str, float | None]

_FIRST_LOSS_SCALE = 2.0**15
_STEPS_BEFORE_DOUBLING = 2000


@dataclass
class EpochTotals:
    """Sums over the steps of the epoch in progress."""

    steps: int = 0
    skipped: int = 0
    loss: float = 0.0
    seconds: float = 0.0
    learning_rate: float = 0.0


@dataclass
class LossScale:
    """float16's loss multiplier: halved on overflow, doubled after a stretch without one."""

    value: float = _FIRST_LOSS_SCALE
    good_steps: int = 0

    def record(self, finite: bool) -> None:
        self.good_steps = (self.good_steps + 1) % _STEPS_BEFORE_DOUBLING if finite else 0
        if not finite:
            self.value = max(1.0, self.value / 2)
        elif self.good_steps == 0:
            self.value *= 2


@dataclass
class TrainerState:
    """Attributes:
    step: Batches consumed, which a rollback never rewinds.
    seconds: Wall time since the first step, over all resumes.
    yardstick: Names the validation data, on which `best_*` and the schedule's
        lowest loss depend.
    baseline: The validation figures before any training.
    history: The lines of history.jsonl.
    """

    step: int = 0
    seconds: float = 0.0
    validation_seconds: float = 0.0
    skipped_in_a_row: int = 0
    epoch: EpochTotals = field(default_factory=EpochTotals)
    schedule: ScheduleState = field(default_factory=ScheduleState)
    loss_scale: LossScale = field(default_factory=LossScale)
    yardstick: str = ""
    best_step: int = 0
    best_figures: Figures = field(default_factory=dict)
    accepted_step: int = 0
    baseline: Figures = field(default_factory=dict)
    history: list[dict[str, Any]] = field(default_factory=list)

    @property
    def epochs(self) -> int:
        return len(self.history)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "TrainerState":
        parts = {"epoch": EpochTotals, "schedule": ScheduleState, "loss_scale": LossScale}
        return cls(**content | {name: kind(**content[name]) for name, kind in parts.items()})

"""Sections `data`, `augment` and `valid`: what the batches hold."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from tfspk.config.schema import (
    Bounds,
    Count,
    Few,
    FewOrNone,
    NonNegative,
    Share,
    Whole,
    require,
    require_range,
)

Speed = Annotated[float, Bounds("from 0.5 to 2", 0.5, 2)]

_CHANCE_WITH_A_FOLDER = 0.3
_MOST_CROP_LENGTHS = 10_000


@dataclass(frozen=True)
class Data:
    min_frames: Count = 200
    max_frames: Count = 200
    crop_lengths: Count = 3
    whole_utterances: bool = False
    short_utterances: Literal["repeat", "pad"] = "repeat"
    sampling: Literal["speakers", "utterances", "duration"] = "utterances"
    segments_per_speaker: Count = 1
    stream: bool = False
    shuffle_buffer: Count = 2048
    cache_megabytes: Whole = 0

    def __post_init__(self) -> None:
        require(
            self.min_frames <= self.max_frames,
            "min_frames",
            f"is {self.min_frames}, above data.max_frames ({self.max_frames}). Change one.",
        )
        require(
            self._lengths <= _MOST_CROP_LENGTHS,
            "crop_lengths",
            f"is {self.crop_lengths}, but must be at most {_MOST_CROP_LENGTHS}. A few are enough.",
        )

    @property
    def frame_counts(self) -> tuple[int, ...]:
        """The few lengths that a batch can have, evenly spread and ending at `max_frames`."""
        gap = (self.max_frames - self.min_frames) / max(1, self._lengths - 1)
        return tuple(sorted({round(self.max_frames - i * gap) for i in range(self._lengths)}))

    @property
    def _lengths(self) -> int:
        return min(self.crop_lengths, self.max_frames - self.min_frames + 1)

    @property
    def padded(self) -> bool:
        return self.whole_utterances or self.short_utterances == "pad"


@dataclass(frozen=True)
class Augment:
    speeds: tuple[Speed, ...] = (1.0,)
    noise: str | None = None
    noise_probability: Share | None = None
    noise_snr: tuple[float, float] = (0.0, 15.0)
    music: str | None = None
    music_probability: Share | None = None
    music_snr: tuple[float, float] = (5.0, 15.0)
    babble: str | None = None
    babble_probability: Share | None = None
    babble_snr: tuple[float, float] = (13.0, 20.0)
    babble_voices: tuple[Few, Few] = (3, 7)
    rooms: str | None = None
    rooms_probability: Share | None = None
    gain_db: tuple[float, float] = (0.0, 0.0)
    telephone_probability: Share = 0.0
    equalizer_db: NonNegative = 0.0
    time_masks: FewOrNone = 0
    time_mask_frames: Count = 10
    frequency_masks: FewOrNone = 0
    frequency_mask_bins: Count = 8
    mixup_alpha: NonNegative = 0.0
    swap_channels_probability: Share = 0.0
    reversed_labels: tuple[tuple[Whole, Whole], ...] = ()

    def __post_init__(self) -> None:
        require_range(self, "noise_snr", "music_snr", "babble_snr", "babble_voices", "gain_db")
        require(
            1.0 in self.speeds and len(set(self.speeds)) == len(self.speeds),
            "speeds",
            f"is {list(self.speeds)}, but must hold 1.0, and no speed twice.",
        )
        require(
            all(abs(speed - round(speed, 2)) < 1e-9 for speed in self.speeds),
            "speeds",
            f"is {list(self.speeds)}, but speeds have at most two decimals.",
        )
        total = sum(self.chance(kind) for kind in ("noise", "music", "babble"))
        require(
            total <= 1 + 1e-9,
            "noise_probability",
            f"with music_probability and babble_probability adds up to {total:g}. "
            "A segment gets at most one of the three, so the sum must be 1 or less.",
        )

    def chance(self, kind: str) -> float:
        """How often a segment gets `kind`: noise, music, babble or rooms."""
        stated: float | None = getattr(self, f"{kind}_probability")
        if stated is not None:
            return stated
        return _CHANCE_WITH_A_FOLDER if getattr(self, kind) else 0.0

    @property
    def class_speeds(self) -> tuple[float, ...]:
        """The speeds in the order of their blocks of classes: the true speakers come first."""
        return (1.0, *sorted(set(self.speeds) - {1.0}))

    def without_waveform_changes(self) -> "Augment":
        chances = ("noise", "music", "babble", "rooms", "telephone")
        never: dict[str, Any] = {f"{kind}_probability": 0.0 for kind in chances}
        return replace(self, speeds=(1.0,), gain_db=(0.0, 0.0), equalizer_db=0.0, **never)

    @property
    def changes_waveforms(self) -> bool:
        chances = [self.chance(kind) for kind in ("noise", "music", "babble", "rooms")]
        return any([*chances, *self.gain_db, self.telephone_probability, len(self.speeds) > 1])


@dataclass(frozen=True)
class Valid:
    speakers: Whole | None = None
    clips: Whole | None = None
    seed: Whole = 0
    max_frames: Count = 1000
    max_batches: Count | None = None
    batches: Literal["sequential", "end2end"] = "sequential"
    speakers_per_batch: Annotated[int, Bounds("2 or more", 2)] = 32
    segments_per_speaker: Annotated[int, Bounds("2 or more", 2)] = 4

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
    """Crops and sampling. Lengths are in frames, commonly 100 a second."""

    min_frames: Count = 200  # The shortest crop. A batch's crops have one length.
    max_frames: Count = 200  # The longest.
    crop_lengths: Count = 3  # How many lengths there are. XLA compiles once for each.
    whole_utterances: bool = False  # Train on whole clips, padded.
    # What fills a clip shorter than the crop.
    short_utterances: Literal["repeat", "pad"] = "repeat"
    sampling: Literal["speakers", "utterances", "duration"] = "utterances"  # What is drawn evenly.
    segments_per_speaker: Count = 1  # Above 1, speakers are drawn first, then their clips.
    stream: bool = False  # Read a prepared folder shard by shard.
    shuffle_buffer: Count = 2048  # Segments that a stream shuffles among.
    cache_megabytes: Whole = 0  # Decoded data to keep in memory. An hour of audio takes 115.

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
    """Changes to training segments, in this order: speed, room, one added sound, telephone, gain,
    channel swap, reversal, mixup, equaliser, masks. The first five and the equaliser need mono
    audio. A probability that is null is 0.3 with a folder and 0 without. One without a folder uses
    generated sounds, and for babble the other training speakers. Ranges are in dB.
    """

    speeds: tuple[Speed, ...] = (1.0,)  # Each makes a new speaker. Other tasks keep the label.
    noise: str | None = None  # A folder of audio.
    noise_probability: Share | None = None
    noise_snr: tuple[float, float] = (0.0, 15.0)
    music: str | None = None  # Likewise.
    music_probability: Share | None = None
    music_snr: tuple[float, float] = (5.0, 15.0)
    babble: str | None = None  # Likewise.
    babble_probability: Share | None = None
    babble_snr: tuple[float, float] = (13.0, 20.0)
    babble_voices: tuple[Few, Few] = (3, 7)  # The fewest and most clips summed.
    rooms: str | None = None  # A folder of impulse responses, of which 1.5 s are used.
    rooms_probability: Share | None = None
    gain_db: tuple[float, float] = (0.0, 0.0)
    telephone_probability: Share = 0.0  # Filters to 300-3400 Hz.
    equalizer_db: NonNegative = 0.0  # Deviation of a smooth random response. Use normalize level.
    time_masks: FewOrNone = 0  # SpecAugment's.
    time_mask_frames: Count = 10  # The widest.
    frequency_masks: FewOrNone = 0
    frequency_mask_bins: Count = 8
    mixup_alpha: NonNegative = 0.0  # Above 0, blends segments and labels by Beta(alpha, alpha).
    swap_channels_probability: Share = 0.0
    # Pairs of class numbers that playing backwards exchanges.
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
    """Without --valid, speakers are held out for the EER, and clips of the others for the loss."""

    speakers: Whole | None = None  # Null is 5% of those with several clips, from 4 to 40.
    clips: Whole | None = None  # Null is 5%, up to 1,000.
    seed: Whole = 0  # Decides what is held out.
    max_frames: Count = 1000  # A longer clip is cut around its middle.
    max_batches: Count | None = None  # Use at most this many batches of clips.
    # With end2end, the loss is GE2E on the clips of the EER.
    batches: Literal["sequential", "end2end"] = "sequential"
    speakers_per_batch: Annotated[int, Bounds("2 or more", 2)] = 32  # Of a GE2E batch.
    segments_per_speaker: Annotated[int, Bounds("2 or more", 2)] = 4

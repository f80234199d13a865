"""Sections `frontend` (waveform to frames) and `features` (what is then done to the frames)."""

from dataclasses import dataclass
from typing import Annotated, Literal

from tfspk.config.schema import Bounds, Count, NonNegative, Positive, Share, Variant, Whole, require

SampleRate = Annotated[int, Bounds("from 1000 to 384000 Hz", 1000, 384_000)]
Level = Annotated[float, Bounds("from -100 to 0 dB", -100, 0)]


@dataclass(frozen=True)
class Frontend(Variant, section="frontend"):
    """Cuts a waveform into frames of `frame_samples`, one every `hop_samples`."""

    sample_rate: SampleRate = 16000  # Audio is resampled to it.

    @property
    def frame_samples(self) -> int:
        raise NotImplementedError

    @property
    def hop_samples(self) -> int:
        raise NotImplementedError

    @property
    def edge_samples(self) -> int:
        """How many samples the two ends of a waveform are extended by, together."""
        raise NotImplementedError

    @property
    def lead_samples(self) -> int:
        """How many of those lie before its start."""
        return self.edge_samples // 2

    @property
    def width(self) -> int:
        """How many values a frame has."""
        raise NotImplementedError

    @property
    def is_log_power(self) -> bool:
        """Whether every feature is the natural logarithm of the power in a band."""
        return False

    def frames_in(self, samples: int) -> int:
        return max(0, (samples + self.edge_samples - self.frame_samples) // self.hop_samples + 1)

    def samples_for(self, frames: int) -> int:
        """The shortest waveform that gives this many frames."""
        return max(1, (frames - 1) * self.hop_samples + self.frame_samples - self.edge_samples)


@dataclass(frozen=True)
class KaldiOptions(Frontend):
    """Kaldi's options under Kaldi's names. Lengths are in milliseconds, frequencies in Hz."""

    frame_length: Positive = 25.0
    frame_shift: Positive = 10.0
    window_type: Literal["povey", "hamming", "hanning", "blackman", "sine", "rectangular"] = "povey"
    preemphasis_coefficient: Share = 0.97
    remove_dc_offset: bool = True
    round_to_power_of_two: bool = True
    snip_edges: bool = True
    dither: NonNegative = 0.0  # In 16-bit steps, and in training only.
    num_mel_bins: Count = 80
    low_freq: NonNegative = 20.0
    high_freq: float = 0.0  # 0 or less counts down from half the sample rate.
    use_energy: bool = False
    raw_energy: bool = True
    energy_floor: NonNegative = 0.0
    # What a sample of 1.0 is multiplied by.
    sample_scale: Annotated[float, Bounds("from 0.001 to 1000000", 1e-3, 1e6)] = 32768.0

    def __post_init__(self) -> None:
        require(self.frame_samples > 1, "frame_length", f"is {self.frame_length} ms: too short.")
        require(
            1 <= self.hop_samples <= self.frame_samples,
            "frame_shift",
            f"is {self.frame_shift} ms, but must be from one sample to frame_length.",
        )
        require(
            self.low_freq < self.top_freq <= self.sample_rate / 2,
            "high_freq",
            f"is {self.high_freq:g}, but the band must start at low_freq ({self.low_freq:g}) "
            f"and end by half the sample rate ({self.sample_rate / 2:g}).",
        )
        require(
            self.num_mel_bins <= self.fft_size // 2,
            "num_mel_bins",
            f"is {self.num_mel_bins}, but a frame has only {self.fft_size // 2} frequencies.",
        )

    @property
    def frame_samples(self) -> int:
        return int(self.sample_rate * self.frame_length / 1000)

    @property
    def hop_samples(self) -> int:
        return int(self.sample_rate * self.frame_shift / 1000)

    @property
    def edge_samples(self) -> int:
        if self.snip_edges:
            return 0
        return self.frame_samples - self.hop_samples + self.hop_samples // 2

    @property
    def lead_samples(self) -> int:
        return 0 if self.snip_edges else self.frame_samples // 2 - self.hop_samples // 2

    @property
    def fft_size(self) -> int:
        rounded = 1 << (self.frame_samples - 1).bit_length()
        return rounded if self.round_to_power_of_two else self.frame_samples

    @property
    def top_freq(self) -> float:
        return self.high_freq if self.high_freq > 0 else self.sample_rate / 2 + self.high_freq


@dataclass(frozen=True)
class Fbank(KaldiOptions, type="fbank"):
    """Kaldi's compute-fbank-feats."""

    use_log_fbank: bool = True
    use_power: bool = True

    @property
    def width(self) -> int:
        return self.num_mel_bins + self.use_energy

    @property
    def is_log_power(self) -> bool:
        return self.use_log_fbank and self.use_power and not self.use_energy


@dataclass(frozen=True)
class Mfcc(KaldiOptions, type="mfcc"):
    """Kaldi's compute-mfcc-feats."""

    num_mel_bins: Count = 23
    use_energy: bool = True
    num_ceps: Count = 13
    cepstral_lifter: NonNegative = 22.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.num_ceps <= self.num_mel_bins,
            "num_ceps",
            f"is {self.num_ceps}, but cannot exceed num_mel_bins ({self.num_mel_bins}).",
        )

    @property
    def width(self) -> int:
        return self.num_ceps


@dataclass(frozen=True)
class Spectrum(Frontend, type="spectrum"):
    """A short-time spectrum with librosa's conventions and names. Lengths are in samples."""

    n_fft: Annotated[int, Bounds("2 or more", 2)] = 512
    win_length: Count | None = None
    hop_length: Count = 160
    window: Literal["hann", "hamming", "sqrt_hamming"] = "hann"
    center: bool = True
    pad_mode: Literal["reflect", "constant"] = "reflect"
    power: Literal[1, 2] = 1
    scale: Literal["linear", "log", "db"] = "linear"
    log_offset: Positive = 1e-8  # Added before the logarithm.
    top_db: Positive | None = 80.0  # How far under the clip's peak db goes.
    db_range: tuple[float, float] | None = None  # Map this range to 0..1, and clip.
    min_level_db: Level | None = None  # First amplify a quieter waveform to this level.

    def __post_init__(self) -> None:
        require(
            (self.win_length or 0) <= self.n_fft,
            "win_length",
            f"is {self.win_length}, but cannot exceed n_fft ({self.n_fft}).",
        )
        require(
            self.db_range is None or (self.scale == "db" and self.db_range[0] < self.db_range[1]),
            "db_range",
            "needs scale db, and its lower bound first.",
        )

    @property
    def frame_samples(self) -> int:
        return self.n_fft

    @property
    def hop_samples(self) -> int:
        return self.hop_length

    @property
    def edge_samples(self) -> int:
        return self.n_fft // 2 * 2 if self.center else 0

    @property
    def width(self) -> int:
        return self.n_fft // 2 + 1


@dataclass(frozen=True)
class Mel(Spectrum, type="mel"):
    """librosa's melspectrogram."""

    power: Literal[1, 2] = 2
    scale: Literal["linear", "log", "db"] = "db"
    n_mels: Count = 80
    fmin: NonNegative = 0.0
    fmax: Positive | None = None
    htk: bool = False
    area_norm: bool = True  # Slaney's equal areas.
    symmetric_filters: bool = False  # SpeechBrain's filters.

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.fmin < (self.fmax or self.sample_rate / 2) <= self.sample_rate / 2,
            "fmax",
            f"is {self.fmax}, but the band must start at fmin ({self.fmin:g}) "
            f"and end by half the sample rate ({self.sample_rate / 2:g}).",
        )

    @property
    def width(self) -> int:
        return self.n_mels


@dataclass(frozen=True)
class Vad:
    """Drops unvoiced frames, by Kaldi's compute-vad. {} takes its VoxCeleb settings."""

    energy_threshold: float = 5.5
    energy_mean_scale: NonNegative = 0.5
    frames_context: Whole = 2
    proportion_threshold: Share = 0.12
    # The first column, or the log of a linear spectrum's sum.
    energy: Literal["first", "sum"] = "first"


Form = Literal["plain", "centered", "envelope", "low"]


@dataclass(frozen=True)
class FeatureSteps:
    """What is done to the frames, computed or stored."""

    # Averaged; side by side; or also left minus right.
    channels: Literal["mono", "separate", "difference"] = "mono"
    drop_silence: bool = False  # Leave out digital silence. Every speaker recipe does.
    selected_dim: Count | None = None  # Keep this many leading columns.
    # Subtract each column's mean, over the clip or a window; or one mean of all values.
    normalize: Literal["utterance", "sliding", "level", "none"] = "utterance"
    variance: bool = False  # Also divide by the deviation.
    window: Count = 300  # Frames of the sliding mean.
    vad: Vad | None = None
    standardize: bool = False  # By two numbers a signal, measured on the first training batches.
    # One network for each form: as it is; less each bin's mean; 18 cosine coefficients, without the
    # pitch; or the lowest 55% of the bins. Their embeddings are joined. Use normalize level.
    ensemble: tuple[Form, ...] = ("plain",)

    def __post_init__(self) -> None:
        require(self.ensemble, "ensemble", 'is empty. A single network is ["plain"].')
        require(
            self.channels == "mono" or {"envelope", "low"}.isdisjoint(self.ensemble),
            "ensemble",
            "has envelope or low, which read the bins of one signal. "
            "Leave them out, or set features.channels to mono.",
        )
        require(
            not self.variance or self.normalize != "none",
            "variance",
            "is true, but features.normalize is none. Change one.",
        )

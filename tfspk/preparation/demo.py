"""The demo corpus: synthesised voices, each recorded through several channels and noises.

A voice is a glottal source and a vocal tract (the source-filter model). Its clips are random
vowels, so a model has to find what stays the same while the vowel and the session change.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

from tfspk.audio.waveform import Audio
from tfspk.corpus.assemble import assemble
from tfspk.corpus.table import Corpus

# Rounded formants in Hz of /i e a o u/ and a neutral vowel, for a tract 17 cm long.
_VOWELS = np.array(
    [
        [290, 2250, 2950, 3600, 4500],
        [480, 1900, 2550, 3500, 4500],
        [740, 1150, 2450, 3400, 4500],
        [520, 880, 2450, 3400, 4500],
        [320, 850, 2300, 3300, 4500],
        [500, 1450, 2450, 3500, 4500],
    ]
)
_BANDWIDTHS = np.array([70, 90, 130, 180, 240])
_PULSE_POINTS = 512
_FULL_SCALE = 32768


@dataclass(frozen=True)
class _Voice:
    pitch: float  # Hz
    formants: NDArray[np.float64]  # [vowels, formants] in Hz
    pulse: NDArray[np.float64]  # One period of the glottal flow's derivative.
    breathiness: float  # Aspiration noise, relative to the pulse.


@dataclass(frozen=True)
class _Session:
    pitch_factor: float
    channel: tuple[NDArray[np.float64], NDArray[np.float64]]  # A filter's two polynomials.
    noise: NDArray[np.float64]  # Of unit power, and longer than any clip.
    noise_level: float
    peak: float


@dataclass
class _MemoryReader:
    clips: list[NDArray[np.int16]]

    def read(self, item: int, start: int, count: int) -> NDArray[np.float32]:
        return self.clips[item][start : start + count] * np.float32(1 / _FULL_SCALE)


def demo_corpus(
    sample_rate: int = 16000, seed: int = 0, voices: int = 64, sessions: int = 4, clips: int = 3
) -> Corpus:
    """`voices` x `sessions` x `clips` utterances of 2 to 3 s, held in memory."""
    ids, waveforms = [], []
    for voice_number, voice_name in enumerate(_names("voice", voices)):
        random = np.random.default_rng([seed, voice_number])
        voice = _random_voice(random)
        for session_name in _names("session", sessions):
            session = _random_session(random, sample_rate)
            for clip_name in _names("clip", clips):
                speech = _speak(voice, voice.pitch * session.pitch_factor, random, sample_rate)
                waveforms.append(_record(speech, session, random))
                ids.append(f"{voice_name}/{session_name}/{clip_name}")
    lengths = np.array([len(waveform) for waveform in waveforms], np.int64)
    speakers = [name.split("/")[0] for name in ids]
    session_names = [name.split("/")[1] for name in ids]
    content, reader = Audio(sample_rate), _MemoryReader(waveforms)
    return assemble("the demo corpus", content, reader, ids, lengths, speakers, session_names)


def _names(kind: str, count: int) -> list[str]:
    """Numbered names, padded with zeros so that they sort in the order of their numbers."""
    return [f"{kind}{number:0{len(str(count - 1))}d}" for number in range(count)]


def _random_voice(random: np.random.Generator) -> _Voice:
    tract_length = random.uniform(13.0, 19.5)  # cm
    offsets = random.normal(1, 0.04, _VOWELS.shape[1])
    # The flow is t^2 - t^3 while the glottis is open, and nothing while it is closed.
    opening = np.arange(_PULSE_POINTS) / _PULSE_POINTS / random.uniform(0.35, 0.85)
    pulse = np.where(opening < 1, 2 * opening - 3 * opening**2, 0)
    return _Voice(
        pitch=80 * 2 ** random.uniform(0, 2),
        formants=_VOWELS * offsets * 17 / tract_length,
        pulse=pulse / pulse.std(),
        breathiness=10 ** random.uniform(-1.8, -0.6),
    )


def _random_session(random: np.random.Generator, rate: int) -> _Session:
    return _Session(
        pitch_factor=random.normal(1, 0.015),
        channel=(_random_coloration(random, 0.9), _random_coloration(random, 0.9)),
        noise=_unit_power(
            lfilter([1], _random_coloration(random, 0.6), random.uniform(-1, 1, 4 * rate))
        ),
        noise_level=10 ** (-random.uniform(15, 35) / 20),
        peak=random.uniform(0.1, 0.9),
    )


def _random_coloration(random: np.random.Generator, strength: float) -> NDArray[np.float64]:
    """A polynomial with three pairs of roots, none further out than `strength`."""
    return _polynomial(random.uniform(0.3, strength, 3), random.uniform(0, np.pi, 3))


def _polynomial(radii: NDArray[np.float64], angles: NDArray[np.float64]) -> NDArray[np.float64]:
    product = np.ones(1)
    for radius, angle in zip(radii, angles, strict=True):
        product = np.convolve(product, [1, -2 * radius * np.cos(angle), radius**2])
    return product


def _speak(
    voice: _Voice, pitch: float, random: np.random.Generator, rate: int
) -> NDArray[np.float64]:
    """Syllables of one vowel each, with a pitch glide, and pauses between them."""
    speech = np.zeros(round(random.uniform(2, 3) * rate))
    start = 0
    while start + (length := round(random.uniform(0.10, 0.22) * rate)) <= len(speech):
        glide = np.linspace(random.normal(1, 0.025), random.normal(1, 0.025), length)
        periods = np.cumsum(glide * (pitch / rate))
        source = voice.pulse[(periods * _PULSE_POINTS).astype(np.intp) % _PULSE_POINTS]
        source += voice.breathiness * random.uniform(-1, 1, length)

        formants = voice.formants[random.integers(len(_VOWELS))]
        formants = formants * random.normal(1, 0.02, len(formants))
        audible = formants < 0.47 * rate
        tract = _polynomial(
            np.exp(-np.pi * _BANDWIDTHS[audible] / rate), 2 * np.pi * formants[audible] / rate
        )
        rising = np.minimum(np.arange(length) / (0.015 * rate), 1)
        syllable = _unit_power(lfilter([1], tract, source)) * rising * rising[::-1]
        speech[start : start + length] = random.uniform(0.6, 1) * syllable
        start += length + round(random.uniform(0.01, 0.08) * rate)
    return speech


def _record(
    speech: NDArray[np.float64], session: _Session, random: np.random.Generator
) -> NDArray[np.int16]:
    start = random.integers(len(session.noise) - len(speech))
    noise = session.noise_level * session.noise[start : start + len(speech)]
    recorded = lfilter(*session.channel, _unit_power(speech) + noise)
    gain = session.peak * _FULL_SCALE / np.abs(recorded).max()
    return np.rint(recorded * gain).astype(np.int16)


def _unit_power(signal: NDArray[np.float64]) -> NDArray[np.float64]:
    return signal / np.sqrt(np.mean(np.square(signal)))

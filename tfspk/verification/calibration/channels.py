"""Simulated recording channels: what lines, rooms, noise and codecs do to a voice. NumPy alone."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import soundfile
from numpy.typing import NDArray

from tfspk.audio import convert

Samples = NDArray[np.floating]
Effect = Callable[[Samples, int, np.random.Generator], Samples]

_LINE_RATE = 8000


@dataclass(frozen=True)
class Channel:
    """Effects in turn. Each takes mono samples, their rate in Hz, and a source of chance."""

    name: str
    effects: tuple[Effect, ...]

    def __call__(self, samples: Samples, rate: int, random: np.random.Generator) -> Samples:
        for effect in self.effects:
            samples = effect(samples, rate, random)
        return (samples / max(1, np.abs(samples).max())).astype(np.float32)


def band(low: float, high: float, order: int) -> Effect:
    """Butterworth's slopes of 6 dB an octave for each `order`, from `low` and `high` Hz."""

    def gains(hertz: Samples) -> Samples:
        with np.errstate(over="ignore"):
            return (
                (1 + (low / hertz) ** (2 * order)) * (1 + (hertz / high) ** (2 * order))
            ) ** -0.5

    return lambda samples, rate, random: _filtered(samples, rate, gains)


def colour(decibels: float) -> Effect:
    """Another microphone for each clip: a smooth response that strays by about this much."""

    def effect(samples: Samples, rate: int, random: np.random.Generator) -> Samples:
        knots, levels = np.linspace(0, np.sqrt(rate / 2), 8), random.normal(0, decibels, 8)
        return _filtered(samples, rate, lambda at: 10 ** (np.interp(at**0.5, knots, levels) / 20))

    return effect


def noise(snr: float, slope: float) -> Effect:
    """`snr` dB below the clip, with a power that falls as frequency ** -slope: 1 is pink."""

    def effect(samples: Samples, rate: int, random: np.random.Generator) -> Samples:
        white = random.standard_normal(len(samples), np.float32)
        hiss = _filtered(white, rate, lambda hertz: np.maximum(hertz, 20) ** (-slope / 2))
        return samples + hiss * (samples.std() / hiss.std() * 10 ** (-snr / 20))

    return effect


def murmur(snr: float) -> Effect:
    """A crowd `snr` dB below the clip, made of the clip itself: backwards and at other speeds."""

    def effect(samples: Samples, rate: int, random: np.random.Generator) -> Samples:
        steps = np.arange(len(samples))
        places = random.uniform(0, len(steps), (5, 1)) - random.uniform(0.7, 1.4, (5, 1)) * steps
        crowd = np.interp(places % len(steps), steps, samples).sum(axis=0)
        return samples + crowd * (10 ** (-snr / 20) / np.sqrt(len(places)))

    return effect


def room(seconds: float, direct: float) -> Effect:
    """Reverberation that dies by 60 dB in `seconds`, `direct` dB below the direct sound."""

    def effect(samples: Samples, rate: int, random: np.random.Generator) -> Samples:
        times = np.arange(round(seconds * rate)) / rate
        response = random.standard_normal(len(times)) * 10 ** (-3 * times / seconds)
        response *= 10 ** (-direct / 20) / np.linalg.norm(response)
        response[0] = 1
        size = _fast_size(len(samples) + len(response))
        heard = np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(response, size))
        return heard[: len(samples)] / np.linalg.norm(response)

    return effect


def overload(share: float) -> Effect:
    """Clips at this share of the peak."""
    return lambda samples, rate, random: np.clip(
        samples, *np.array([-share, share]) * np.abs(samples).max()
    )


def coarse(bits: int) -> Effect:
    def effect(samples: Samples, rate: int, random: np.random.Generator) -> Samples:
        step = np.abs(samples).max() / 2 ** (bits - 1)
        return np.round(samples / step) * step

    return effect


def same(seed: int, *effects: Effect) -> Effect:
    """One room or microphone for every clip, since it is the sharing that does the harm."""
    return lambda samples, rate, _: Channel("", effects)(samples, rate, np.random.default_rng(seed))


def speed(factor: float) -> Effect:
    """Moves the pitch and the formants too, and so makes a voice that the data lacks."""
    return lambda samples, rate, random: convert(samples, round(rate * factor), rate)


def excerpt(seconds: float) -> Effect:
    def effect(samples: Samples, rate: int, random: np.random.Generator) -> Samples:
        count = round(seconds * rate)
        return samples[random.integers(max(1, len(samples) - count)) :][:count]

    return effect


def pauses(seconds: float) -> Effect:
    """Around the clip. A later effect must fill them, or they are digital silence."""
    return lambda samples, rate, random: np.pad(samples, round(seconds * rate / 2))


def codec(subtype: str, coded_rate: int | None = None, compression: float | None = None) -> Effect:
    """A round trip through one of libsndfile's encodings, at its own rate if it has one."""
    container = {"OPUS": "OGG", "MPEG_LAYER_III": "MP3"}.get(subtype, "WAV")

    def effect(samples: Samples, rate: int, random: np.random.Generator) -> Samples:
        file, inner = io.BytesIO(), coded_rate or rate
        sent = convert(samples, rate, inner)
        sent = sent / max(1, np.abs(sent).max())
        soundfile.write(file, sent, inner, subtype, None, container, compression_level=compression)
        received = soundfile.read(io.BytesIO(file.getvalue()), dtype="float32")[0]
        return convert(received[: len(sent)], inner, rate)

    return effect


def line(subtype: str, reach: int | None = None) -> Effect:
    """8 kHz. A cheap resampler, with a `reach` of so many samples, leaves images above 4 kHz."""

    def effect(samples: Samples, rate: int, random: np.random.Generator) -> Samples:
        received = codec(subtype)(convert(samples, rate, _LINE_RATE), _LINE_RATE, random)
        if reach is None:
            return convert(received, _LINE_RATE, rate)
        taps = np.arange(-2 * reach, 2 * reach + 1) / 2
        spaced = np.column_stack([received, np.zeros_like(received)]).ravel()
        doubled = np.convolve(
            spaced, np.sinc(taps) * np.kaiser(len(taps), random.uniform(4, 7)), "same"
        )
        return convert(doubled, 2 * _LINE_RATE, rate)

    return effect


def _filtered(samples: Samples, rate: int, gains: Callable[[Samples], Samples]) -> Samples:
    size = _fast_size(len(samples) + rate // 20)
    hertz = np.maximum(np.fft.rfftfreq(size, 1 / rate), 1e-3)
    return np.fft.irfft(np.fft.rfft(samples, size) * gains(hertz))[: len(samples)]


def _fast_size(least: int) -> int:
    step = 2 ** max(1, least.bit_length() - 3)
    return -(-least // step) * step


def common_channels() -> Iterator[Channel]:
    """What a calibration's cohort is heard through."""
    pcm = codec("PCM_16")
    gentle, steep = band(300, 3400, 4), band(300, 3400, 12)
    kinds: dict[str, list[tuple[Effect, ...]]] = {
        "another microphone": [(colour(6), pcm), (colour(3), noise(30, 1))],
        "a telephone line": [
            (gentle, line("ULAW")),
            (steep, line("ALAW"), pcm),
            (band(300, 3400, 8), codec("ULAW")),
            (colour(4), gentle, line("GSM610"), pcm),
            (gentle, line("ULAW", 10), pcm),
            (steep, line("ULAW", 12)),
            (gentle, line("ALAW", 2), pcm),
            (line("PCM_16", 10), pcm),
            (line("GSM610", 8), pcm),
            (line("PCM_16"), pcm),
            (band(300, 3400, 6), pcm),
        ],
        "a noisy telephone line": [
            (noise(15, 1), steep, line("ULAW")),
            (noise(5, 0.5), gentle, line("ULAW"), pcm),
            (noise(12, 1), gentle, line("ULAW", 10), pcm),
            (gentle, line("ULAW"), noise(15, 0)),
            (room(0.5, 0), gentle, line("ULAW"), pcm),
        ],
        "noise": [(noise(*each),) for each in ((20, 0), (10, 0), (2, 0), (12, 1), (3, 1), (0, 2))],
        "a crowd": [(murmur(12),), (murmur(4),)],
        "a room": [
            (same(1, colour(3), room(0.25, 0)),),
            (same(2, colour(3), room(0.6, -6)),),
            (same(3, colour(3), room(1.3, -8)),),
            (same(4, colour(3), room(0.6, -3)), noise(12, 1)),
        ],
        "a loudspeaker": [
            (band(400, 6000, 2), same(5, colour(5), overload(0.4), room(0.3, 0))),
            (band(250, 4500, 3), same(6, colour(5), overload(0.6), room(0.15, 3))),
            (band(600, 7000, 2), overload(0.3), same(7, colour(4), room(0.4, -3))),
        ],
        "a codec": [(codec("OPUS", 16000, 0.99),), (codec("MPEG_LAYER_III", 16000, 0.95),)],
        "a narrow band": [
            (band(0, 2000, 8), pcm),
            (band(0, 5500, 16), pcm),
            (band(700, np.inf, 6), pcm),
        ],
        "overload": [(overload(0.25),), (overload(0.06),)],
        "few bits": [(coarse(5),)],
        "another speed": [(speed(each),) for each in (0.8, 0.9, 1.12, 1.25)],
        "long pauses": [(excerpt(2.5), pauses(5), noise(25, 1))],
        "a short clip": [(excerpt(1),), (excerpt(2),), (excerpt(1.5), gentle, line("ULAW"), pcm)],
    }
    for name, variants in kinds.items():
        yield from (Channel(name, effects) for effects in variants)

"""Simulated recording channels: what lines, rooms, noise and codecs do to a voice.

An effect takes mono samples, their rate in Hz and a random generator, and gives new samples.
"""

import io
from collections.abc import Callable, Sequence

import numpy as np
import soundfile
from numpy.typing import NDArray

from tfspk.audio import convert

Samples = NDArray[np.floating]
Effect = Callable[[Samples, int, np.random.Generator], Samples]

_LINE_RATE = 8000


def chain(effects: Sequence[Effect]) -> Effect:
    """The effects in turn. The result is scaled down if it would overload."""

    def effect(samples: Samples, rate: int, random: np.random.Generator) -> Samples:
        for step in effects:
            samples = step(samples, rate, random)
        return (samples / max(1, np.abs(samples).max())).astype(np.float32)

    return effect


def random_channel(random: np.random.Generator) -> Effect:
    """One place of recording: a few kinds of damage, and then perhaps a line or a codec."""

    def between(low: float, high: float) -> float:
        return float(np.exp(random.uniform(np.log(low), np.log(high))))

    def fixed(effect: Effect) -> Effect:
        """One room or microphone for all clips, since it is the sharing that does the harm."""
        seed = random.integers(2**32)
        return lambda samples, rate, _: effect(samples, rate, np.random.default_rng(seed))

    pitch = random.choice([50, 60, between(100, 4000)])
    damage = [  # Each with its probability, in the order in which sound meets them.
        (0.08, speed(between(0.8, 1.3))),
        (0.18, fixed(room(between(0.15, 1.5), random.uniform(-12, 5)))),
        (0.05, echo(between(0.001, 0.05), random.uniform(0.4, 0.9))),
        (0.07, murmur(random.uniform(3, 15))),
        (0.22, noise(random.uniform(2, 25), random.uniform(0, 2))),
        (0.08, tone(pitch, int(random.integers(1, 12 if pitch < 100 else 3)), between(1, 15) - 2)),
        (0.4, fixed(colour(random.uniform(2, 8)))),
        (0.05, notch(between(400, 3000), random.uniform(0.1, 1.2))),
        (0.12, band(between(50, 1000), between(1300, 7500), int(random.integers(2, 10)))),
        (0.08, overload(between(0.04, 0.5))),
        (0.07, modulation(between(3, 200), between(0.4, 5))),
        (0.06, frequency_shift(between(30, 250) * random.choice([-1, 1]))),
        (0.12, noise_suppression(random.uniform(1, 3), random.uniform(10, 35))),
        (0.04, coarse(int(random.integers(4, 7)))),
    ]
    coding = random.choice(["ULAW", "ULAW", "ALAW", "GSM610", "PCM_16"]).item()
    carriers = [
        (0.5, chain([])),
        (0.22, chain([band(300, 3400, int(random.integers(3, 13))), line(coding, random)])),
        (0.13, line(coding, random)),
        (0.1, codec("OPUS", 16000, 1 - between(0.001, 0.06))),
        (0.05, codec("MPEG_LAYER_III", 16000, random.uniform(0.85, 0.99))),
    ]
    carrier = carriers[random.choice(len(carriers), p=[share for share, _ in carriers])][1]
    chosen = [effect for probability, effect in damage if random.random() < probability]
    return chain([*chosen, carrier, chain([]), codec("PCM_16")])


def band(low: float, high: float, order: int) -> Effect:
    """Butterworth's slopes of 6 dB an octave for each `order`, from `low` and `high` Hz."""

    def gains(hertz: Samples) -> Samples:
        with np.errstate(over="ignore"):
            return (
                (1 + (low / hertz) ** (2 * order)) * (1 + (hertz / high) ** (2 * order))
            ) ** -0.5

    return lambda samples, rate, random: _filtered(samples, rate, gains)


def colour(decibels: float) -> Effect:
    """A microphone: a smooth response that strays by about this much."""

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
        wet = np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(response, size))
        return wet[: len(samples)] / np.linalg.norm(response)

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


def tone(hertz: float, harmonics: int, snr: float) -> Effect:
    """A hum or a whistle, `snr` dB below the clip."""

    def effect(samples: Samples, rate: int, random: np.random.Generator) -> Samples:
        phases = 2 * np.pi * (hertz * np.arange(len(samples)) / rate + random.random())
        sound = np.sum([np.sin(n * phases) / n for n in range(1, harmonics + 1)], axis=0)
        return samples + sound * (samples.std() / sound.std() * 10 ** (-snr / 20))

    return effect


def notch(centre: float, octaves: float) -> Effect:
    def gains(hertz: Samples) -> Samples:
        return 1 - 0.995 * np.exp(-((2 * np.log2(hertz / centre) / octaves) ** 4))

    return lambda samples, rate, random: _filtered(samples, rate, gains)


def echo(seconds: float, gain: float) -> Effect:
    return lambda samples, rate, random: samples + gain * np.roll(samples, round(seconds * rate))


def modulation(hertz: float, depth: float) -> Effect:
    """Makes the level swing: slowly as a tremolo, or fast and deeply as a faulty circuit does."""

    def effect(samples: Samples, rate: int, random: np.random.Generator) -> Samples:
        swing = np.sin(2 * np.pi * hertz * np.arange(len(samples)) / rate)
        return samples * (1 + depth * swing) / (1 + depth)

    return effect


def frequency_shift(hertz: float) -> Effect:
    """Moves every frequency by the same amount, as a mistuned radio does."""

    def effect(samples: Samples, rate: int, random: np.random.Generator) -> Samples:
        size = _fast_size(len(samples))
        analytic = 2 * np.fft.ifft(np.fft.rfft(samples, size), size)[: len(samples)]
        return (analytic * np.exp(2j * np.pi * hertz * np.arange(len(samples)) / rate)).real

    return effect


def noise_suppression(strength: float, decibels: float) -> Effect:
    """Subtracts `strength` times each frequency's floor, and lowers nothing by over `decibels`."""

    def effect(samples: Samples, rate: int, random: np.random.Generator) -> Samples:
        hop = rate // 80
        halves = np.pad(samples, (hop, hop + -len(samples) % hop)).reshape(-1, hop)
        window = np.sin(np.pi * (np.arange(2 * hop) + 0.5) / (2 * hop))
        spectra = np.fft.rfft(np.hstack([halves[:-1], halves[1:]]) * window)
        levels = np.abs(spectra) + 1e-9
        gains = 1 - strength * np.percentile(levels, 25, axis=0) / levels
        frames = np.fft.irfft(spectra * np.maximum(gains, 10 ** (-decibels / 20))) * window
        return (frames[1:, :hop] + frames[:-1, hop:]).ravel()[: len(samples)]

    return effect


def speed(factor: float) -> Effect:
    """Moves the pitch and the formants too, and so makes a voice that the data lacks."""
    return lambda samples, rate, random: convert(samples, round(rate * factor), rate)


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


def line(subtype: str, random: np.random.Generator) -> Effect:
    """A telephone line at 8 kHz. Half of them are resampled cheaply, leaving images above 4 kHz."""
    reach, steepness = random.choice([0, 0, 0, 2, 10, 12]), random.uniform(4, 7)

    def effect(samples: Samples, rate: int, random: np.random.Generator) -> Samples:
        received = codec(subtype)(convert(samples, rate, _LINE_RATE), _LINE_RATE, random)
        if not reach:
            return convert(received, _LINE_RATE, rate)
        taps = np.arange(-2 * reach, 2 * reach + 1) / 2
        spaced = np.column_stack([received, np.zeros_like(received)]).ravel()
        doubled = np.convolve(spaced, np.sinc(taps) * np.kaiser(len(taps), steepness), "same")
        return convert(doubled, 2 * _LINE_RATE, rate)

    return effect


def _filtered(samples: Samples, rate: int, gains: Callable[[Samples], Samples]) -> Samples:
    size = _fast_size(len(samples) + rate // 20)
    hertz = np.maximum(np.fft.rfftfreq(size, 1 / rate), 1e-3)
    return np.fft.irfft(np.fft.rfft(samples, size) * gains(hertz))[: len(samples)]


def _fast_size(least: int) -> int:
    step = 2 ** max(1, least.bit_length() - 3)
    return -(-least // step) * step

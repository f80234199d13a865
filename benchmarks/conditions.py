"""Ways in which 16 kHz speech gets recorded or damaged, written apart from the cohort's channels.

The cohort's channels include damage of the kinds in `SIMULATED_IN_THE_COHORT`, though with other
code and other settings. They include nothing of the kinds in `NOT_IN_THE_COHORT`.
"""

import io
from collections.abc import Callable
from functools import cache
from pathlib import Path

import av
import numpy as np
import soundfile
from scipy import signal

from tfspk.audio import read_audio

RATE = 16_000
Condition = Callable[[np.ndarray, np.random.Generator, Path], np.ndarray]


def through(samples: np.ndarray, kind: str, hertz: object, order: int = 6) -> np.ndarray:
    return signal.sosfilt(signal.butter(order, hertz, kind, fs=RATE, output="sos"), samples)


def added(samples: np.ndarray, other: np.ndarray, snr: float) -> np.ndarray:
    other = np.resize(other, len(samples))
    return samples + other * samples.std() / (other.std() + 1e-9) * 10 ** (-snr / 20)


def pink(count: int, random: np.random.Generator) -> np.ndarray:
    spectrum = np.fft.rfft(random.standard_normal(count))
    return np.fft.irfft(spectrum / np.sqrt(np.arange(1, len(spectrum) + 1)), count)


def sine(samples: np.ndarray, hertz: float) -> np.ndarray:
    return np.sin(2 * np.pi * hertz * np.arange(len(samples)) / RATE)


def stored(samples: np.ndarray, rate: int, subtype: str) -> np.ndarray:
    file = io.BytesIO()
    low = np.clip(signal.resample_poly(samples, rate, RATE), -1, 1)
    soundfile.write(file, low, rate, subtype, format="WAV")
    return signal.resample_poly(soundfile.read(io.BytesIO(file.getvalue()))[0], RATE, rate)


def coded(samples: np.ndarray, container: str, codec: str, bits: int) -> np.ndarray:
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        stream = output.add_stream(codec, RATE, layout="mono")
        assert isinstance(stream, av.AudioStream)
        stream.bit_rate = bits
        frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "flt", "mono")
        frame.sample_rate = RATE
        output.mux([*stream.encode(frame), *stream.encode(None)])
    with av.open(io.BytesIO(file.getvalue()), "r") as source:
        resampler = av.AudioResampler("flt", "mono", RATE)
        frames = [each for old in source.decode(audio=0) for each in resampler.resample(old)]
    return np.concatenate([each.to_ndarray()[0] for each in frames])


def telephone(samples: np.ndarray) -> np.ndarray:
    return stored(through(samples, "bandpass", (300, 3400), 4), 8000, "ULAW")


@cache
def recordings(folder: Path) -> list[np.ndarray]:
    return [read_audio(path, RATE) for path in sorted(folder.rglob("*.ogg"))[:40]]


def in_room(samples: np.ndarray, data: Path, name: str) -> np.ndarray:
    response = read_audio(data / "rooms" / f"{name}.flac", RATE)
    wet = signal.fftconvolve(samples, response[np.abs(response).argmax() :])[: len(samples)]
    return wet * samples.std() / wet.std()


def babble(samples: np.ndarray, random: np.random.Generator, data: Path) -> np.ndarray:
    voices = recordings(data / "speech" / "train")
    chosen = [voices[each] for each in random.choice(len(voices), 6)]
    return added(samples, sum(np.resize(x, len(samples)) / x.std() for x in chosen), 5)  # type: ignore[arg-type]


def loudspeaker(samples: np.ndarray, data: Path) -> np.ndarray:
    thin = through(samples, "bandpass", (450, 5000), 2)
    thin += 3 * signal.lfilter(*signal.iirpeak(2500, 4, RATE), thin)
    return in_room(np.tanh(3 * thin / np.abs(thin).max()) / 3, data, "DomesticLivingRoom")


def denoised(samples: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Spectral subtraction, overdone."""
    spectra = signal.stft(added(samples, random.standard_normal(len(samples)), 10), nperseg=512)[2]
    floor = np.percentile(np.abs(spectra), 40, axis=1, keepdims=True)
    return signal.istft(spectra * np.maximum(1 - 2 * floor / (np.abs(spectra) + 1e-9), 0.02))[1]


def lossy_network(samples: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A lost packet of 20 ms is replaced by the one before."""
    packets = samples[: len(samples) // 320 * 320].reshape(-1, 320)
    arrived = np.arange(len(packets)) * (random.random(len(packets)) > 0.3)
    return packets[np.maximum.accumulate(arrived)].ravel()


def shifted(samples: np.ndarray, hertz: float) -> np.ndarray:
    turns = np.exp(2j * np.pi * hertz * np.arange(len(samples)) / RATE)
    return (signal.hilbert(samples) * turns).real


def fluttering(samples: np.ndarray) -> np.ndarray:
    steps = np.arange(len(samples))
    return np.interp(steps + 25 * sine(samples, 7), steps, samples)


def peak(samples: np.ndarray) -> float:
    return float(np.abs(samples).max())


SIMULATED_IN_THE_COHORT: dict[str, Condition] = {
    "telephone": lambda x, random, data: telephone(x),
    "telephone, noise at 10 dB": lambda x, r, data: telephone(added(x, pink(len(x), r), 10)),
    "GSM": lambda x, random, data: stored(x, 8000, "GSM610"),
    "through 8 kHz": lambda x, random, data: stored(x, 8000, "PCM_16"),
    "Opus at 6 kbit/s": lambda x, random, data: coded(x, "ogg", "libopus", 6000),
    "high-pass at 900 Hz": lambda x, random, data: through(x, "highpass", 900),
    "low-pass at 1200 Hz": lambda x, random, data: through(x, "lowpass", 1200),
    "band-stop, 1 to 2 kHz": lambda x, random, data: through(x, "bandstop", (1000, 2000)),
    "pink noise at 5 dB": lambda x, random, data: added(x, pink(len(x), random), 5),
    "rain at 5 dB": lambda x, random, data: added(x, recordings(data / "sounds/train/rain")[0], 5),
    "babble at 5 dB": babble,
    "mains hum at 0 dB": lambda x, r, d: added(x, sum(sine(x, 50 * n) / n for n in range(1, 9)), 0),  # type: ignore[arg-type]
    "whistle at 5 dB": lambda x, random, data: added(x, sine(x, 1700), 5),
    "bedroom": lambda x, random, data: in_room(x, data, "EmptyApartmentBedroom"),
    "tunnel": lambda x, random, data: in_room(x, data, "PurnodesRailroadTunnel"),
    "comb filter": lambda x, random, data: (x + 0.9 * np.roll(x, 56)) / 2,
    "heavy clipping": lambda x, random, data: np.clip(20 * x / peak(x), -1, 1) / 2,
    "4 bits": lambda x, random, data: np.round(8 * x / peak(x)) / 8 * peak(x),
    "tremolo": lambda x, random, data: x * (1 + 0.9 * sine(x, 12)) / 2,
    "a quarter faster": lambda x, random, data: signal.resample_poly(x, 4, 5),
    "loudspeaker": lambda x, random, data: loudspeaker(x, data),
    "band of 600 to 2,500 Hz": lambda x, random, data: through(x, "bandpass", (600, 2500)),
    "noise suppression": lambda x, random, data: denoised(x, random),
    "mistuned radio": lambda x, random, data: shifted(x, 120),
    "ring modulation": lambda x, random, data: x * sine(x, 70),
    "1 s": lambda x, random, data: x[RATE : 2 * RATE],
}
NOT_IN_THE_COHORT: dict[str, Condition] = {
    "AAC at 12 kbit/s": lambda x, random, data: coded(x, "adts", "aac", 12_000),
    "packet loss": lambda x, random, data: lossy_network(x, random),
    "rectification": lambda x, random, data: np.maximum(x, 0) - np.maximum(x, 0).mean(),
    "tape flutter": lambda x, random, data: fluttering(x),
}


def applied(condition: Condition, clip: np.ndarray, seed: int, data: Path) -> np.ndarray:
    """As a 16-bit file would hold it."""
    changed = condition(clip, np.random.default_rng(seed), data)
    return (np.round(changed / max(1, peak(changed)) * 32767) / 32768).astype(np.float32)


def tune(seed: int, seconds: float = 20) -> np.ndarray:
    """Hold music: a random melody, in one of several instruments."""
    random = np.random.default_rng(seed)
    beat, key = random.choice([0.125, 0.2, 0.25, 0.3, 0.4, 0.5]), random.uniform(130, 440)
    times, harmonics = np.arange(round(beat * RATE)) / RATE, range(1, random.integers(2, 10))
    shapes = [np.exp(-4 * times) * np.minimum(1, times / 0.01), np.hanning(len(times)), times >= 0]
    chord, notes = [1, 1.26, 1.5][: random.choice([1, 1, 3])], []
    for step in random.choice([0, 2, 4, 5, 7, 9, 11, 12], round(seconds / beat)):
        phases = 2 * np.pi * key * 2 ** (step / 12) * times
        notes.append(
            shapes[seed % 3] * sum(np.sin(n * c * phases) / n for n in harmonics for c in chord)
        )
    return levelled(np.concatenate(notes))


def levelled(samples: np.ndarray) -> np.ndarray:
    return (0.05 * samples / samples.std()).astype(np.float32)

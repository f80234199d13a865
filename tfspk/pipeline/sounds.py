"""The noise, music, babble and rooms that augmentation draws on: the user's, or generated."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from tfspk.base.errors import UserError
from tfspk.config.data import Augment
from tfspk.corpus import Corpus, open_sounds
from tfspk.pipeline.crops import decoded_once, read_crop

Mono = NDArray[np.float32]
# Takes a generator, the number of samples wanted and the segment's speaker, and gives a waveform.
SoundSource = Callable[[Generator, int, int], Mono]

_MAX_ROOM_SECONDS = 1.5
_CACHE_MEGABYTES = 128
_GENERATED_SOUNDS, _GENERATED_SECONDS = 64, 4
_TRIES = 8


def open_augmentation_sounds(options: Augment, corpus: Corpus, rate: int) -> dict[str, SoundSource]:
    """A source for each kind of sound that has a chance of being used."""
    sources: dict[str, SoundSource] = {}
    for kind in ("noise", "music", "babble", "rooms"):
        if not options.chance(kind):
            continue
        folder = _open_folder(kind, getattr(options, kind), rate)
        if kind == "babble":
            sources[kind] = partial(_babble, folder or corpus, options)
        elif folder is None:
            sources[kind] = _generated(kind, rate)
        elif kind == "rooms":
            sources[kind] = partial(_response, folder, rate)
        else:
            sources[kind] = partial(_recording, folder)
    return sources


def _open_folder(kind: str, name: str | None, rate: int) -> Corpus | None:
    if name is None:
        return None
    try:
        sounds = open_sounds(Path(name).expanduser(), rate)
    except UserError as error:
        raise error.within(f"augment.{kind}") from error
    return decoded_once(sounds, _CACHE_MEGABYTES)


def _recording(sounds: Corpus, random: Generator, samples: int, speaker: int) -> Mono:
    for _ in range(_TRIES):  # Clips are often padded with silence.
        row = int(random.integers(len(sounds)))
        crop = read_crop(sounds, row, random.random(), samples, samples)
        if crop.any():
            break
    return crop


def _response(rooms: Corpus, rate: int, random: Generator, samples: int, speaker: int) -> Mono:
    """A room's impulse response, from 10 ms before its direct sound."""
    row = int(random.integers(len(rooms)))
    response = rooms.read(row)
    if not response.any():
        path = rooms.origin(row).path
        raise UserError(f"augment.rooms: {path} is silent.", "Remove it.", path=path)
    start = max(0, int(np.abs(response).argmax()) - rate // 100)
    return response[start : start + round(_MAX_ROOM_SECONDS * rate)]


def _babble(clips: Corpus, options: Augment, random: Generator, samples: int, speaker: int) -> Mono:
    count = int(random.integers(options.babble_voices[0], options.babble_voices[1] + 1))
    rows = random.integers(len(clips), size=count * _TRIES)
    if options.babble is None:  # It is the training data, where the speaker must not be repeated.
        rows = rows[clips.labels[rows] != speaker]
    babble = np.zeros(samples, np.float32)
    for row in rows[:count]:
        voice = read_crop(clips, row, random.random(), samples, samples)
        babble += voice * np.float32(1 / (np.linalg.norm(voice) + 1e-6))
    return babble


def _generated(kind: str, rate: int) -> SoundSource:
    make = {"noise": _coloured_noise, "music": _chords, "rooms": _simulated_room}[kind]
    made = cache(lambda number: make(np.random.default_rng(number), rate).astype(np.float32))

    def draw(random: Generator, samples: int, speaker: int) -> Mono:
        sound = made(int(random.integers(_GENERATED_SOUNDS)))
        if kind == "rooms":
            return sound
        return np.resize(np.roll(sound, random.integers(len(sound))), samples)

    return draw


def _coloured_noise(random: Generator, rate: int) -> NDArray:
    """Noise of a colour between brown and blue, with a loudness that swells and fades."""
    size = _GENERATED_SECONDS * rate
    frequencies = np.maximum(np.fft.rfftfreq(size, 1 / rate), 100)
    spectrum = np.fft.rfft(random.normal(size=size)) * frequencies ** random.uniform(-1, 0.25)
    swell = np.sin(2 * np.pi * random.integers(1, 16) * np.arange(size) / size)
    return np.fft.irfft(spectrum, size) * (1 + random.random() * swell)


def _chords(random: Generator, rate: int) -> NDArray:
    """Triads of decaying, harmonic notes."""
    beats = int(random.integers(8, 24))
    time = np.arange(_GENERATED_SECONDS * rate // beats) / rate
    harmonics = np.arange(1, 7)
    loudness = np.tile(harmonics ** -random.uniform(0.5, 2), 3)
    chords = []
    for root in random.integers(-20, 8, size=beats):
        semitones = root + np.array([0, random.integers(3, 5), 7])
        partials = np.outer(440 * 2 ** (semitones / 12), harmonics).ravel()
        tones = (loudness * (partials < rate / 2)) @ np.sin(2 * np.pi * np.outer(partials, time))
        chords.append(tones * np.exp(-time * random.uniform(2, 10)))
    return np.concatenate(chords)


def _simulated_room(random: Generator, rate: int) -> NDArray:
    """The direct sound, then a diffuse tail that falls by 60 dB in 0.2 to 0.8 s."""
    decay_seconds = random.uniform(0.2, 0.8)
    time = np.arange(round(decay_seconds * rate)) / rate
    tail = random.normal(size=len(time)) * 10 ** (-3 * time / decay_seconds)
    tail[time < random.uniform(0.002, 0.02)] = 0
    response = tail / np.linalg.norm(tail) * 10 ** (-random.uniform(-3, 12) / 20)
    response[0] = 1
    return response

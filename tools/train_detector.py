"""Trains the speech detector whose weights ship in tfspk/runtime. About ten minutes on one core.

    python tools/train_detector.py DATA

DATA holds speech/train and sounds/train. The shipped weights were trained on LibriSpeech (Panayotov
et al., 2015; CC BY 4.0), speechocean762 (Zhang et al., 2021; CC BY 4.0) and folds 1 to 3 of ESC-10
(Piczak, 2015; CC BY 3.0), with the demo corpus's voices and the music, tones and noises made here.
Frames are labelled by their energy before anything is added to them.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfspk.audio import speech as detector
from tfspk.audio.silence import silent_spans
from tfspk.audio.speech import RATE
from tfspk.corpus import open_corpus
from tfspk.framework import start_tensorflow
from tfspk.preparation.demo import demo_corpus
from tfspk.verification.calibration import channels
from tfspk.verification.calibration.channels import Samples

FRAMES, WIDTH, BATCH_FRAMES = 150, 40, 4800
SAMPLES = round(FRAMES * detector.FRAME_SECONDS * RATE)
TIMES = np.arange(SAMPLES) / RATE
random = np.random.default_rng(0)


def chance(share: float) -> bool:
    return random.random() < share


def between(low: float, high: float) -> float:
    """Uniform on a logarithmic scale."""
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def unit(samples: Samples) -> Samples:
    return samples / (samples.std() + 1e-9)


def excerpt(clips: list[Samples], stretch: float) -> Samples:
    """Of one clip, at another speed, somewhere in `SAMPLES` of silence if it is shorter."""
    clip, step = clips[random.integers(len(clips))], between(1 / stretch, stretch)
    spare = len(clip) - SAMPLES * step
    places = random.uniform(min(0, spare), max(0, spare)) + step * np.arange(SAMPLES)
    return unit(np.interp(places, np.arange(len(clip)), clip, 0, 0))


def timbre() -> Samples:
    """One period of a wave."""
    numbers = np.arange(1, round(between(1, 40)) + 1)
    levels = numbers ** -random.uniform(0.3, 2.5) * np.exp(
        random.normal(0, random.random(), len(numbers))
    )
    levels[1::2] *= random.choice([1, 1, 1, 0.05])
    return np.fft.irfft(np.append(0, levels * np.exp(6.3j * random.random(len(levels)))), 512)


def played(wave: Samples, hertz: Samples) -> Samples:
    return unit(wave)[(np.cumsum(hertz) * len(wave) / RATE).astype(int) % len(wave)]


def music() -> Samples:
    """Up to four instruments, and perhaps drums."""
    mix, beat = np.zeros(SAMPLES), between(0.1, 0.6)
    for _ in range(random.choice([1, 1, 2, 3, 4])):
        wave, key, level = timbre(), between(70, 600), between(0.3, 1)
        attack, decay, legato = between(0.002, 0.1), between(0.08, 5), random.uniform(0.6, 1.4)
        vibrato = between(0.001, 0.03) * chance(0.4) * np.sin(random.uniform(25, 45) * TIMES)
        chord = [0, 4, 7, 12][: random.choice([1, 1, 1, 2, 3, 4])]
        start, lengths = 0, [[1], [1, 1, 2, 4]][chance(0.5)]
        while start < SAMPLES:
            step = round(beat * random.choice(lengths) * RATE)
            times = TIMES[: min(round(step * legato), SAMPLES - start)]
            shape = np.minimum(1, np.minimum(times, times[::-1]) / attack) * np.exp(-times / decay)
            pitch = key * 2 ** (random.integers(13) / 12) * (1 + vibrato[: len(times)])
            notes = sum(played(wave, pitch * 2 ** (each / 12)) for each in chord)
            mix[start : start + len(times)] += level * shape * notes
            start += step
    if chance(0.4):
        hits = np.exp(-(TIMES % (beat * random.integers(1, 3))) / between(0.01, 0.1))
        mix = unit(mix) + between(0.3, 3) * hits * hiss()
    return unit(mix)


def tones() -> Samples:
    """Hum, beeps, dialling, sirens and sweeps."""
    wave = timbre() if chance(0.6) else np.sin(np.arange(512) * np.pi / 256)
    pitch = np.full(SAMPLES, random.choice([50, 60, 100, 120, *np.geomspace(80, 3000, 8)]))
    pitch *= random.uniform(0.8, 1.2) if pitch[0] > 120 else 1
    if chance(0.4):
        pitch *= 2 ** (
            between(0.03, 1.5) * np.sin(between(0.5, 30) * TIMES + 6.3 * random.random())
        )
    elif chance(0.3):
        pitch *= random.uniform(0.7, 1.4, 40)[(TIMES / between(0.1, 0.6)).astype(int)]
    sound = played(wave, pitch) + chance(0.3) * played(wave, pitch * random.uniform(1.05, 2))
    return unit(sound * pulsing())


def hiss() -> Samples:
    white = random.standard_normal(SAMPLES)
    return unit(channels.noise(-60, random.uniform(-1, 2.5))(white, RATE, random))


def pulsing() -> Samples:
    """An envelope: steady, switched, swelling, or as uneven as syllables."""
    cycle = np.sin(2 * np.pi * between(0.5, 9) * TIMES + 6.3 * random.random())
    uneven = np.interp(TIMES, np.linspace(0, 3, 24), random.random(24) ** 3)
    return [np.ones(SAMPLES), 1.0 * (cycle > 0), 1 + random.random() * cycle, uneven][
        random.choice(4, p=[0.4, 0.2, 0.2, 0.2])
    ]


def other_sound(sounds: list[Samples]) -> Samples:
    makers = (lambda: excerpt(sounds, 1.45), music, tones, lambda: unit(hiss() * pulsing()))
    return makers[random.choice(4, p=[0.58, 0.22, 0.1, 0.1])]()


def through_a_channel(samples: Samples) -> Samples:
    effects = [
        (0.25, channels.room(between(0.15, 1.5), random.uniform(-10, 8))),
        (0.6, channels.colour(random.uniform(2, 9))),
        (0.1, channels.overload(between(0.03, 0.5))),
        (0.25, channels.band(300, 3400, int(random.integers(2, 12)))),
        (0.15, channels.band(between(50, 1200), between(1300, 6000), int(random.integers(2, 9)))),
        (0.4, channels.noise(random.uniform(15, 50), random.uniform(0, 2))),
    ]
    chosen = tuple(effect for share, effect in effects if chance(share))
    return channels.chain(chosen)(samples, RATE, random)


def spoken_frames(clean: Samples) -> NDArray[np.bool_]:
    """Loud frames, and the short pauses between them."""
    decibels = 10 * np.log10(clean.reshape(FRAMES, -1).var(axis=1) + 1e-9)
    floor = min(np.percentile(decibels, 5) + 9, decibels.max() - 15)
    near = np.convolve(decibels > max(decibels.max() - 30, floor), np.ones(11), "same") > 0
    return np.convolve(~near, np.ones(7), "same") == 0


def example(
    voices: list[list[Samples]], sounds: list[Samples]
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    if chance(0.5):
        samples, labels = other_sound(sounds), np.zeros(FRAMES, bool)
        if chance(0.25):
            samples = samples + between(0.05, 1) * other_sound(sounds)
    else:
        samples = excerpt(voices[random.choice(3, p=[0.55, 0.25, 0.2])], 1.2)
        if chance(0.15):
            samples = samples + between(0.1, 1) * excerpt(voices[0], 1.2)
        labels = spoken_frames(samples)
        if chance(0.55):
            added = hiss() if chance(0.4) else other_sound(sounds)
            samples = samples + added * 10 ** (-random.uniform(-2, 22) / 20)
    return detector.features_of(through_a_channel(samples)), labels


def read(data: Path, held_out: str) -> tuple[list[list[Samples]], list[Samples]]:
    """Long readings, short ones and synthetic voices; sounds with their silence and without."""
    speech = open_corpus(data / "speech" / "train", sample_rate=RATE)
    is_read = np.char.startswith(speech.ids.astype(str), "ls")
    demo = demo_corpus(RATE, seed=1000, voices=800, sessions=1, clips=1)
    voices = [
        [speech.read(row) for row in np.flatnonzero(is_read).tolist()],
        [speech.read(row) for row in np.flatnonzero(~is_read)[::3].tolist()],
        [demo.read(row) for row in range(len(demo))],
    ]
    corpus, sounds = open_corpus(data / "sounds" / "train", sample_rate=RATE), []
    rows = [row for row, name in enumerate(corpus.ids) if Path(name).name[0] not in held_out]
    for clip in map(corpus.read, rows):
        heard = np.ones(len(clip), bool)
        for start, stop in silent_spans(clip, RATE):
            heard[start:stop] = False
        sounds += [clip, np.resize(clip[heard], len(clip))]
    return voices, sounds


def train(features: NDArray, labels: NDArray, steps: int) -> dict[str, Any]:
    start_tensorflow()
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    values = inputs = keras.Input((None, detector.BANDS))
    layers = {}
    for number, gap in enumerate(detector.DILATIONS):
        layers[str(number)] = keras.layers.Conv1D(WIDTH, 3, padding="same", dilation_rate=gap)
        mixed = keras.ops.relu(layers[str(number)](values))
        values = values + mixed if number else mixed
    layers[""] = keras.layers.Dense(1)
    network = keras.Model(inputs, layers[""](values)[..., 0])
    rate = keras.optimizers.schedules.CosineDecay(0.0, steps, warmup_target=4e-3, warmup_steps=100)
    optimizer = keras.optimizers.AdamW(rate, weight_decay=0.05, global_clipnorm=1.0)

    optimizer.build(network.trainable_weights)

    @tf.function(input_signature=[tf.TensorSpec([None, None, detector.BANDS]), tf.TensorSpec(None)])
    def step(batch: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(targets, network(batch)))
        optimizer.apply(tape.gradient(loss, network.trainable_weights))
        return loss

    losses = []
    for number in range(1, steps + 1):
        length = random.choice([14, 40, 100, FRAMES], p=[0.08, 0.12, 0.4, 0.4])
        rows = random.integers(len(labels), size=BATCH_FRAMES // length)
        part = slice(start := random.integers(FRAMES - length + 1), start + length)
        # A tilt and a level of its own for each clip, so that none is learned by heart.
        low, high = random.normal(0, 0.07, (2, len(rows), 1))
        batch = np.maximum(
            features[rows, part] + np.linspace(low, high, detector.BANDS, axis=-1), -1
        )
        losses.append(step(batch.astype(np.float32), labels[rows, part].astype(np.float32)))
        if number % 500 == 0:
            print(f"Step {number}: loss {np.mean(losses[-500:]):.3f}", flush=True)
    return {
        f"{kind}{name}": getattr(layer, kind).numpy().astype(np.float16)
        for name, layer in layers.items()
        for kind in ("kernel", "bias")
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--examples", type=int, default=30_000)
    parser.add_argument("--steps", type=int, default=11_000)
    parser.add_argument("--hold-out", default="4", metavar="FOLDS", help="of ESC-10, to tune on")
    parser.add_argument("--output", default=Path(detector.__file__).with_name(detector.WEIGHTS))
    flags = parser.parse_args()
    voices, sounds = read(flags.data, flags.hold_out)
    features = np.zeros((flags.examples, FRAMES, detector.BANDS), np.float16)
    labels = np.zeros((flags.examples, FRAMES), bool)
    for row in range(flags.examples):
        features[row], labels[row] = example(voices, sounds)
    np.savez_compressed(flags.output, **train(features, labels, flags.steps))


if __name__ == "__main__":
    main()

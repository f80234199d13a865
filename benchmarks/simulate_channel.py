"""Copy a folder of speech as it would sound over a channel, to adapt a model to.

    simulate_channel.py DATA OUTPUT [--condition 'telephone, noise at 10 dB']

DATA holds speech/train, speech/dev and speech/test. OUTPUT gets all three, and their trials.
"""

import argparse
import zlib
from pathlib import Path

import soundfile
from conditions import RATE, SIMULATED_IN_THE_COHORT, applied

from tfspk.audio import read_audio


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument(
        "--condition", choices=list(SIMULATED_IN_THE_COHORT), default="telephone, noise at 10 dB"
    )
    flags = parser.parse_args()
    speech = flags.data / "speech"
    if not (files := sorted(speech.rglob("*.ogg"))):
        parser.error(f"{speech} holds no speech")
    for file in files:
        name = file.relative_to(speech).with_suffix(".wav")
        seed, target = zlib.crc32(name.as_posix().encode()), flags.output / name
        heard = applied(
            SIMULATED_IN_THE_COHORT[flags.condition], read_audio(file, RATE), seed, flags.data
        )
        target.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(target, heard, RATE)
    for trials in speech.glob("*-trials.txt"):
        (flags.output / trials.name).write_text(trials.read_text().replace(".ogg", ".wav"))


if __name__ == "__main__":
    main()

"""Measure the memory that tfspk-extract needs for one long recording, beyond the loaded model.

The command runs twice, on one second of audio and on the long recording, and the difference of
the two peaks is reported. Flags that this script does not know go to tfspk-extract, such as
`--vad` or `--chunk-size 1000`. Linux only.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import soundfile
from measuring import Ended, run

from tfspk.preparation.demo import demo_corpus

RATE = 16000


def write_recording(path: Path, seconds: float) -> Path:
    """Synthetic speech, written clip by clip: a child's peak memory starts from its parent's."""
    voices, left = demo_corpus(RATE, voices=2), round(seconds * RATE)
    with soundfile.SoundFile(path, "w", RATE, 1) as file:
        while left:
            for row in range(len(voices)):
                file.write(clip := voices.read(row)[:left])
                left -= len(clip)
    return path


def extract(model: str, audio: Path, arguments: list[str]) -> Ended:
    output = ["--output", audio.with_suffix(".npz")]
    return run([sys.executable, "-m", "tfspk", "extract", model, audio, *arguments, *output])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model", metavar="MODEL", help="a run or an export; it need not be trained")
    parser.add_argument("--minutes", type=float, default=60)
    flags, arguments = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        short, long = (
            extract(flags.model, write_recording(Path(folder, name), seconds), arguments)
            for name, seconds in [("short.wav", 1), ("long.wav", 60 * flags.minutes)]
        )
    figures = {
        "minutes": flags.minutes,
        "loaded_megabytes": round(short.megabytes),
        "extra_megabytes": round(long.megabytes - short.megabytes),
        "processor_seconds": round(long.processor_seconds),
    }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()

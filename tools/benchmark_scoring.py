"""Time tfspk-score on generated embeddings, from reading the files to printing the metrics.

The defaults are the size of the largest public trial lists. Flags that this script does not know
go to tfspk-score, such as `--bootstrap 0` or `--report report.html`.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tfspk.evaluation.backends import write_backend
from tfspk.scoring.backend_training import fit_backend
from tfspk.scoring.embeddings import Embeddings, write_embeddings
from tfspk.scoring.ids import id_array
from tfspk.scoring.trials import Trials, write_trials

CLIPS_A_SPEAKER = 120  # About VoxCeleb1's average.
CLIPS_TO_TRAIN_ON = 40_000
SCORE = "import sys; from tfspk.cli.score import main; sys.exit(main())"


def generate(folder: Path, flags: argparse.Namespace) -> None:
    """Writes embeddings with ids as long as VoxCeleb's, and trials that are half targets."""
    random = np.random.default_rng(0)
    speakers = np.arange(flags.embeddings) // CLIPS_A_SPEAKER
    voices = random.standard_normal((speakers[-1] + 1, flags.size), dtype=np.float32)
    noise = random.standard_normal((flags.embeddings, flags.size), dtype=np.float32)
    vectors = voices[speakers] + 1.7 * noise
    ids = id_array(
        f"id{who:05}/{row // 8:011}/{row % 8:05}.wav" for row, who in enumerate(speakers)
    )
    write_embeddings(folder / "embeddings.npz", Embeddings(ids, vectors))

    enrol, anyone = random.integers(flags.embeddings, size=(2, flags.trials), dtype=np.int32)
    step = random.integers(1, CLIPS_A_SPEAKER, size=flags.trials)
    same = speakers[enrol] * CLIPS_A_SPEAKER + (enrol + step) % CLIPS_A_SPEAKER
    test = np.where((random.random(flags.trials) < 0.5) & (same < flags.embeddings), same, anyone)
    write_trials(folder / "trials.txt", Trials(ids, enrol, test, speakers[enrol] == speakers[test]))
    if flags.plda:
        backend = fit_backend(vectors[:CLIPS_TO_TRAIN_ON], speakers[:CLIPS_TO_TRAIN_ON])
        write_backend(folder, backend)


def measure(folder: Path, arguments: list[str]) -> dict[str, object]:
    inputs = [str(folder / "embeddings.npz"), str(folder / "trials.txt")]
    start = time.perf_counter()
    command = [sys.executable, "-c", SCORE, *inputs, "--json", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        printed = process.stdout.read() if process.stdout else b""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("tfspk-score failed.")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {
        "seconds": round(time.perf_counter() - start, 1),
        "processor_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_megabytes": round(peak_bytes / 1e6),
        **json.loads(printed),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--trials", type=int, default=3_500_000)
    parser.add_argument("--embeddings", type=int, default=150_000)
    parser.add_argument("--size", type=int, default=256, help="values in an embedding")
    parser.add_argument("--plda", action="store_true", help="score with LDA and PLDA")
    flags, arguments = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # A child's peak memory starts from its parent's, so the data is made in another process.
        generator = multiprocessing.Process(target=generate, args=(folder, flags))
        generator.start()
        generator.join()
        if generator.exitcode:
            sys.exit("Generating the data failed.")
        if flags.plda:
            for part, file in {
                "mean": "mean.vec",
                "transform": "transform.mat",
                "plda": "plda",
            }.items():
                arguments += [f"--{part}", str(folder / file)]
        print(json.dumps(measure(folder, arguments), indent=2))


if __name__ == "__main__":
    main()

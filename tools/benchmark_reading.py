"""Times reading at the usual size and at ten times that. The cost should grow tenfold, no more.

    python tools/benchmark_reading.py [--minutes 3] [--shards 32]

Audio is read as extraction reads it, in half-overlapping chunks of 20 s, and compared with one
whole read. The remote corpus lies in TensorFlow's store in memory, which counts its requests here.
"""

import argparse
import json
import tempfile
import time
import tracemalloc
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import av
import numpy as np

from tfspk.base import remote
from tfspk.corpus import open_corpus
from tfspk.preparation.demo import demo_corpus
from tfspk.preparing import prepare

RATE = 16000
CODECS = {"webm": "libopus", "aac": "aac"}


def write_audio(path: Path, minutes: int) -> None:
    voice = np.resize(demo_corpus(voices=1, sessions=1, clips=1).read(0), (1, 60 * RATE))
    with av.open(str(path), "w") as container:
        # The encoders' quickest settings: only decoding is timed.
        options = {"compression_level": "0", "aac_coder": "fast"}
        stream = container.add_stream(CODECS[path.suffix[1:]], RATE, options, layout="mono")
        assert isinstance(stream, av.AudioStream)
        for minute in range(minutes):
            frame = av.AudioFrame.from_ndarray(voice, format="fltp", layout="mono")
            frame.sample_rate, frame.pts = RATE, minute * 60 * RATE
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def cpu_seconds(action: Callable[[], object]) -> float:
    start = time.process_time()
    action()
    return round(time.process_time() - start, 2)


def measure_audio(path: Path) -> dict[str, float]:
    corpus = open_corpus(path, need_speakers=False)

    def read_chunks() -> None:
        for start in range(0, int(corpus.lengths[0]) - 10 * RATE, 10 * RATE):
            corpus.read(0, start, 20 * RATE)

    whole, chunks = cpu_seconds(lambda: corpus.read(0)), cpu_seconds(read_chunks)
    corpus = open_corpus(path, need_speakers=False)
    tracemalloc.start()
    read_chunks()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {"whole_seconds": whole, "chunks_seconds": chunks, "chunks_peak_mb": round(peak / 1e6)}


def measure_remote(shards: int) -> dict[str, int]:
    url, requests, connect = f"ram://reading-{shards}", Counter[str](), remote.connect
    corpus = demo_corpus(8000, voices=shards, sessions=1, clips=1)
    with mock.patch("tfspk.preparation.staging.SHARD_BYTES", 1):  # One utterance a shard.
        prepare(corpus, url)

    @contextmanager
    def counting(url: str) -> Iterator[mock.Mock]:
        with connect(url) as store:
            yield (spy := mock.Mock(wraps=store))
            requests.update(name for name, *_ in spy.method_calls)

    with mock.patch.object(remote, "connect", counting):
        open_corpus(url, sample_rate=8000)
    return dict(requests)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=3)
    parser.add_argument("--shards", type=int, default=32)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for suffix in CODECS:
            for minutes in (flags.minutes, 10 * flags.minutes):
                write_audio(path := Path(folder, f"{minutes}.{suffix}"), minutes)
                print(json.dumps({"format": suffix, "minutes": minutes, **measure_audio(path)}))
    for shards in (flags.shards, 10 * flags.shards):
        print(json.dumps({"shards": shards, "requests": measure_remote(shards)}))


if __name__ == "__main__":
    main()

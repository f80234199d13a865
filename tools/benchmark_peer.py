"""SpeechBrain's side of tools/benchmark.py. It runs in SpeechBrain's environment, and prints JSON.

    benchmark_peer.py rate
    benchmark_peer.py train xvector|ecapa|lstm STEPS
    benchmark_peer.py extract FOLDER

Training reads ready-made random features, so it pays for no input pipeline and no front end.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import soundfile
import torch
from speechbrain.lobes.features import Fbank
from speechbrain.lobes.models.ECAPA_TDNN import ECAPA_TDNN
from speechbrain.lobes.models.Xvector import Xvector
from speechbrain.nnet.RNN import LSTM

BATCH, FRAMES, BINS, CLASSES = 32, 200, 80, 1000
WARM_UP = 2


class PooledLstm(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = LSTM(256, input_size=BINS, num_layers=2)
        self.embedding = torch.nn.Linear(256, 192)

    def forward(self, features: Any) -> Any:
        frames, _ = self.layers(features)
        return self.embedding(frames.mean(dim=1, keepdim=True))


NETWORKS: dict[str, Callable[[], Any]] = {
    "xvector": lambda: Xvector(in_channels=BINS),
    "ecapa": lambda: ECAPA_TDNN(BINS, channels=[512, 512, 512, 512, 1536]),
    "lstm": PooledLstm,
}


def typical_seconds(work: Callable[[], Any], times: int) -> float:
    marks = []
    for _ in range(WARM_UP + times):
        work()
        marks.append(time.perf_counter())
    return statistics.median(marks[n] - marks[n - 1] for n in range(WARM_UP, len(marks)))


def rate() -> dict[str, float]:
    size = 2048
    matrix = torch.randn(size, size)
    return {"flops": 2 * size**3 / typical_seconds(lambda: matrix @ matrix, 15)}


def multiply_adds(network: Any) -> int:
    """For one segment: each kernel's size, times the frames that it is applied to."""
    counts = []

    def count(layer: Any, _: Any, outputs: Any) -> None:
        kernels = sum(each.numel() for each in layer.parameters() if each.dim() > 1)
        if isinstance(layer, torch.nn.Conv1d):
            counts.append(kernels * outputs.shape[-1])
        elif isinstance(layer, torch.nn.LSTM | torch.nn.Linear):
            counts.append(kernels * (FRAMES if isinstance(layer, torch.nn.LSTM) else 1))

    hooks = [layer.register_forward_hook(count) for layer in network.modules()]
    network(torch.randn(2, FRAMES, BINS))
    for hook in hooks:
        hook.remove()
    return sum(counts)


def train(name: str, steps: str) -> dict[str, float]:
    network, features = NETWORKS[name](), torch.randn(BATCH, FRAMES, BINS)
    classifier = torch.nn.Linear(network(features[:2]).shape[-1], CLASSES)
    whole, labels = torch.nn.Sequential(network, classifier), torch.randint(CLASSES, [BATCH])
    optimizer = torch.optim.SGD(whole.parameters(), lr=0.01, momentum=0.9)

    def step() -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(whole(features).squeeze(1), labels).backward()
        optimizer.step()

    return {
        "speed": BATCH / typical_seconds(step, int(steps)),
        "multiply_adds": multiply_adds(network),
        "weights": sum(each.numel() for each in network.parameters()),
    }


def extract(folder: str) -> dict[str, float]:
    """File by file: padding a batch changes SpeechBrain's embeddings."""
    files = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    fbank, network = Fbank(n_mels=BINS), NETWORKS["ecapa"]().eval()

    @torch.inference_mode()
    def embed(path: Path) -> float:
        samples, sample_rate = soundfile.read(path, dtype="float32")
        features = fbank(torch.from_numpy(samples).unsqueeze(0))
        network(features - features.mean(dim=1, keepdim=True))
        return len(samples) / sample_rate

    for path in files[:30]:
        embed(path)
    started = time.perf_counter()
    seconds = sum(map(embed, files))
    return {"speed": seconds / (time.perf_counter() - started)}


if __name__ == "__main__":
    jobs: dict[str, Callable[..., Any]] = {"rate": rate, "train": train, "extract": extract}
    print(json.dumps(jobs[sys.argv[1]](*sys.argv[2:])))

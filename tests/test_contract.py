"""What every encoder, pooling and objective must do, each beside the tiny recipe's other parts."""

from typing import get_args

import numpy as np
import pytest
import tensorflow as tf

from tests.models.test_encoders import TINY as ENCODERS
from tests.tiny import TINY
from tfspk.config import frontends, load_params
from tfspk.config.params import PARTS
from tfspk.exporting.export import write_checked
from tfspk.exporting.networks import KerasNetwork
from tfspk.runtime.batching import pad_together
from tfspk.training.data import DataSources, open_data
from tfspk.training.distributed.cluster import Devices
from tfspk.training.distributed.strategy import make_strategy
from tfspk.training.step import StepSettings, assemble

# Parts that work only with certain others.
ANOMALY = {
    "task": {"type": "anomaly"},
    "encoder": {"type": "c2ae", "widths": [8, 4]},
    "pooling": {"type": "mean"},
    "embedding": {"size": None},
    "objective": {"type": "reconstruction", "widths": [8]},
}
PARTNERS = {
    "c2ae": ANOMALY,
    "reconstruction": ANOMALY | {"objective": ANOMALY["objective"] | {"classifier_weight": 1}},
    "sigmoid": {"task": {"type": "tag"}, "features": {"channels": "separate"}},
}
QUICK = ("lstm", "attentive", "aam_softmax")


def every_part():
    for section, base in PARTS.items():
        for name in base.variants:
            sections = {section: ENCODERS.get(name, {"type": name})} | PARTNERS.get(name, {})
            marks = [] if name in QUICK else [pytest.mark.slow]
            yield pytest.param(sections, id=f"{section}-{name}", marks=marks)
    every_form = {"features": {"normalize": "level", "ensemble": list(get_args(frontends.Form))}}
    yield pytest.param(every_form, id="ensemble", marks=pytest.mark.slow)


@pytest.mark.parametrize("sections", list(every_part()))
def test_a_part_has_its_shapes_learns_ignores_padding_and_exports(sections, voices, tmp_path):
    params = load_params(TINY | sections, {"data.segments_per_speaker": 2, "valid.speakers": 0})
    data = open_data(params, DataSources.of(voices))
    parts = assemble(data, None, make_strategy(Devices()))
    task, corpus = parts.task, data.train
    one_batch = tf.data.Dataset.from_tensors(next(iter(parts.batches.dataset()))).repeat()
    parts.batches.feed = lambda *_: one_batch
    parts.start_at(0)
    losses = [parts(StepSettings(0, 1.0, 0.003, 0.5)).figures["loss"] for _ in range(12)]
    assert losses[-1] < losses[0]

    network = KerasNetwork.of(task)
    clips = [corpus.read(row, 0, size) for row, size in enumerate([5000, 14000, 8321])]
    padded, lengths = pad_together(clips)
    padded[0, lengths[0] :] = 0.5
    together = network(
        padded, lengths, **dict.fromkeys(task.params.task.extra_inputs, np.zeros(3, np.int32))
    )
    assert together["embedding"].shape == (3, task.model.sizes[params.embedding.node])
    for row, clip in enumerate(clips):
        extra = dict.fromkeys(task.params.task.extra_inputs, np.zeros(1, np.int32))
        for name, (alone,) in network(*pad_together([clip]), **extra).items():
            np.testing.assert_allclose(together[name][row], alone, rtol=1e-4, atol=1e-4)

    assert write_checked(task, tmp_path / "export") < 1e-4

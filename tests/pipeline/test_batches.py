import numpy as np
import pytest

from tests.pipeline.corpora import batches_of, numbered, params_of, tones
from tfspk.pipeline.batches import TrainingBatches
from tfspk.pipeline.crops import Portion
from tfspk.pipeline.indexed import Sampler

EVERYTHING = {
    "speeds": [0.9, 1.0, 1.1],
    **{f"{kind}_probability": 0.3 for kind in ("noise", "music", "babble", "rooms", "telephone")},
    **{"gain_db": [-6, 6], "time_masks": 1, "frequency_masks": 1},
}


def rows_drawn(corpus, steps, **options):
    sampler = Sampler(corpus, params_of(**options))
    return np.array([sampler.plan(step).rows for step in range(steps)])


def test_a_pass_takes_each_utterance_once_and_the_next_has_another_order():
    first, second = rows_drawn(numbered([20] * 12, [0, 1, 2] * 4), 3).reshape(2, 12)
    assert sorted(first) == sorted(second) == list(range(12))
    assert list(first) != list(second)


@pytest.mark.parametrize(
    ("sampling", "weights", "expected"),
    [
        ("utterances", None, [1, 1, 1, 1]),
        ("utterances", [3, 1, 1, 1], [3, 1, 1, 1]),
        ("duration", None, [1, 2, 3, 4]),
        ("speakers", None, [3, 1, 1, 1]),
    ],
)
def test_rows_are_drawn_in_the_promised_proportions(sampling, weights, expected):
    corpus = numbered([20, 40, 60, 80], [0, 1, 1, 1], weights)
    rows = rows_drawn(corpus, 2000, batch_size=1, data={"sampling": sampling})
    assert np.bincount(rows.ravel()) / 2000 == pytest.approx(expected / np.sum(expected), abs=0.03)


def test_a_batch_is_distinct_speakers_times_segments_even_with_too_few_clips():
    corpus = numbered([20] * 10, [0, 0, 0, 1, 1, 2, 3, 4, 4, 5])
    labels = corpus.labels[rows_drawn(corpus, 30, data={"segments_per_speaker": 2})]
    assert (labels[:, ::2] == labels[:, 1::2]).all()
    assert {len(set(batch)) for batch in labels} == {4}


def test_crops_are_runs_of_their_utterance_in_a_few_lengths_and_short_ones_repeat():
    corpus = numbered([50, 50, 50, 3], [0, 1, 2, 3])
    batches = batches_of(corpus, 40, data={"min_frames": 10, "max_frames": 20})
    assert {batch["inputs"].shape[1] for batch in batches} == {10, 15, 20}
    reached = set()
    for batch in batches:
        for crop, label in zip(batch["inputs"], batch["labels"], strict=True):
            start = crop[0, 1] - 1
            frames = (start + np.arange(len(crop))) % corpus.lengths[label] + 1
            assert (crop[:, 0] == label).all()
            assert (crop[:, 1] == frames).all()
            reached |= set(frames)
    assert reached == set(range(1, 51))


@pytest.mark.parametrize(
    ("data", "lengths"),
    [({"short_utterances": "pad"}, [4, 10]), ({"whole_utterances": True}, [4, 30])],
)
def test_padded_batches_carry_their_lengths(data, lengths):
    (batch,) = batches_of(numbered([4, 30], [0, 1]), 1, data=data)
    assert list(batch["lengths"]) == [lengths[label] for label in batch["labels"]]
    assert list((batch["inputs"][..., 1] > 0).sum(axis=1)) == list(batch["lengths"])


def test_a_batch_depends_on_the_seed_and_the_step_alone_and_workers_share_it_out():
    corpus = tones([200, 300, 400, 500])
    batches = TrainingBatches(corpus, params_of(augment=EVERYTHING), 80)
    before, expected = list(batches.dataset().take(6).as_numpy_iterator())[4:]
    halves = [next(batches.dataset(5, Portion(n, 2)).as_numpy_iterator()) for n in (0, 1)]
    for name, values in expected.items():
        np.testing.assert_array_equal(np.concatenate([half[name] for half in halves]), values)
    (reseeded,) = batches_of(corpus, 1, first_step=5, augment=EVERYTHING, seed=1)
    for other in (before, reseeded):
        assert not np.array_equal(other["inputs"], expected["inputs"])


def test_a_worker_reads_only_its_own_part(monkeypatch):
    corpus, read = numbered([20] * 800, [0, 1] * 400), set()
    original = corpus.reader.read
    monkeypatch.setattr(corpus.reader, "read", lambda *at: read.add(at[0]) or original(*at))
    next(iter(TrainingBatches(corpus, params_of(), 2).dataset(0, Portion(1, 2))))
    planned = rows_drawn(corpus, 100)
    assert set(planned[0, 4:]) <= read <= set(planned[:, 4:].ravel())

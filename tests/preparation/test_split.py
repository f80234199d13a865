import itertools
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfspk.audio.waveform import Audio
from tfspk.base.errors import UserError
from tfspk.corpus.table import NO_SESSION, Corpus
from tfspk.preparation.split import hold_out_clips, hold_out_speakers, make_trials


def table(speakers):
    """A corpus with no audio, from each speaker's clip counts, one count a session."""
    clips = [count for sessions in speakers for count in sessions]
    labels = np.repeat(np.arange(len(speakers)), [sum(sessions) for sessions in speakers])
    rows = np.arange(len(labels))
    return Corpus(
        name="table",
        content=Audio(16000),
        label_names=tuple(f"s{label:04d}" for label in range(len(speakers))),
        ids=np.array([f"{row:07d}" for row in rows], dtype=object),
        labels=labels.astype(np.int32),
        sessions=np.repeat(np.arange(len(clips)), clips).astype(np.int32),
        lengths=np.ones(len(rows), dtype=np.int64),
        weights=np.ones(len(rows), dtype=np.float32),
        items=rows,
        reader=None,
    )


def rows_of(trials):
    rows = trials.ids.astype(int)
    return list(zip(rows[trials.enrol].tolist(), rows[trials.test].tolist(), strict=True))


@pytest.mark.parametrize(
    ("several", "held"), [(5, 0), (6, 2), (11, 3), (12, 4), (150, 8), (1000, 40)]
)
def test_the_automatic_number_of_speakers(several, held):
    corpus = table([[1]] * 50 + [[2]] * several)
    train, valid = hold_out_speakers(corpus)
    if not held:
        assert (train, valid) == (corpus, None)
        return
    assert np.bincount(valid.labels).tolist() == [2] * held
    assert not set(train.label_names) & set(valid.label_names)
    assert sorted([*train.ids, *valid.ids]) == list(corpus.ids)


def test_where_enough_speakers_have_sessions_no_others_are_taken():
    _, valid = hold_out_speakers(table([[1, 1]] * 6 + [[2]] * 200))
    assert valid.label_names == tuple(f"s000{number}" for number in range(6))


@pytest.mark.parametrize(
    ("count", "edition", "varied_held"), [(2, 2, 2), (8, 2, 6), (2, 1, 2), (8, 1, 3), (24, 1, 4)]
)
def test_speakers_with_sessions_are_preferred(count, edition, varied_held):
    _, valid = hold_out_speakers(table([[1, 1]] * 6 + [[2]] * 20), count, edition=edition)
    assert sum(name < "s0006" for name in valid.label_names) == varied_held
    assert len(valid.label_names) == count


@pytest.mark.parametrize("count", [-1, 1, 4])
def test_an_impossible_number_of_speakers_is_refused(count):
    with pytest.raises(UserError, match=f"hold out {count} speakers.*Choose 0, or 2 to 3"):
        hold_out_speakers(table([[2]] * 5), count)


@pytest.mark.parametrize("split", [hold_out_speakers, hold_out_clips])
def test_a_split_depends_on_the_seed_and_not_on_lengths_or_session_numbers(split):
    corpus = table([[2, 3]] * 40)
    other = replace(corpus, lengths=corpus.lengths * 9, sessions=500 - corpus.sessions)
    assert list(split(corpus)[1].ids) == list(split(other)[1].ids)
    assert list(split(corpus)[1].ids) != list(split(corpus, seed=1)[1].ids)
    assert split(corpus, 0) == (corpus, None)


def test_clips_are_spread_over_speakers_and_nobody_loses_their_last():
    corpus = table([[1], [2], [100], [100]])
    train, valid = hold_out_clips(corpus, 11)
    assert train.label_names == corpus.label_names
    held = Counter(valid.label_names[label] for label in valid.labels)
    assert held == {"s0001": 1, "s0002": 5, "s0003": 5}
    assert len(hold_out_clips(corpus, 199)[0]) == 4
    with pytest.raises(UserError, match="Choose 0 to 199"):
        hold_out_clips(corpus, 200)


def test_the_automatic_number_of_clips():
    assert len(hold_out_clips(table([[20]] * 10))[1]) == 10
    assert len(hold_out_clips(table([[3000]] * 10))[1]) == 1000
    assert hold_out_clips(table([[1]] * 10))[1] is None


@given(st.lists(st.lists(st.integers(1, 3), min_size=1, max_size=3), min_size=1, max_size=4))
def test_a_small_corpus_gives_every_pair_but_those_inside_one_of_several_sessions(speakers):
    speakers = [[2], *speakers]
    corpus = table(speakers)
    expected = [
        (a, b)
        for a, b in itertools.combinations(range(len(corpus)), 2)
        if corpus.sessions[a] != corpus.sessions[b] or len(speakers[corpus.labels[a]]) == 1
    ]
    trials = make_trials(corpus)
    assert rows_of(trials) == expected
    assert trials.is_target.tolist() == [corpus.labels[a] == corpus.labels[b] for a, b in expected]


def test_without_sessions_any_two_clips_of_a_speaker_are_a_target():
    corpus = table([[2, 2], [3]])
    trials = make_trials(replace(corpus, sessions=np.full(7, NO_SESSION)))
    assert (trials.is_target.sum(), len(trials)) == (6 + 3, 21)


def test_a_corpus_with_billions_of_pairs_gives_balanced_distinct_trials():
    corpus = table([[50_000, 50_000]] * 2 + [[3, 2]])
    trials = make_trials(corpus, 1000)
    pairs = np.array(rows_of(trials))
    assert len(np.unique(pairs, axis=0)) == 1000
    targets = pairs[trials.is_target]
    assert np.bincount(corpus.labels[targets[:, 0]]).tolist() == [247, 247, 6]
    assert (corpus.sessions[targets[:, 0]] != corpus.sessions[targets[:, 1]]).all()
    assert rows_of(make_trials(corpus, 1000)) == rows_of(trials)
    assert rows_of(make_trials(corpus, 1000, seed=1)) != rows_of(trials)


@pytest.mark.parametrize("speakers", [[[5]], [[1], [1]]])
def test_trials_need_both_kinds_of_pair(speakers):
    with pytest.raises(UserError, match="Cannot make trials from table"):
        make_trials(table(speakers))

import gzip
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfspk.base.errors import UserError
from tfspk.corpus import open_corpus

SOURCE = {"type": "file", "channels": [0, 1], "source": "call.wav"}
RECORDING = {"id": "call", "sources": [SOURCE], "sampling_rate": 16000, "duration": 1.0}
SUPERVISION = {
    "id": "turn",
    "recording_id": "call",
    "start": 0.25,
    "duration": 0.5,
    "channel": 1,
    "speaker": "al",
}
CUT = {
    "id": "cut",
    "start": 0.125,
    "duration": 0.5,
    "channel": 1,
    "supervisions": [SUPERVISION],
    "recording": RECORDING,
    "type": "MonoCut",
}
NEMO = {"audio_filepath": "call.wav", "offset": 0, "duration": 1.0, "label": 7}


@pytest.fixture
def call(write_wav):
    return write_wav("call.wav", 1, channels=2)


def write_lines(path, *objects):
    raw = "".join(json.dumps(entry) + "\n" for entry in objects).encode()
    path.write_bytes(gzip.compress(raw) if path.suffix == ".gz" else raw)
    return path


def test_nemo(tmp_path, call, write_wav):
    write_wav("b.wav")
    parts = [NEMO | {"duration": 0.5}, NEMO | {"offset": "0.5", "duration": None, "label": "bo"}]
    whole = NEMO | {"audio_filepath": "b.wav", "duration": 0.25}
    corpus = open_corpus(write_lines(tmp_path / "train.json", *parts, whole))
    assert list(corpus.ids) == ["b.wav", "call.wav@0.000-0.500", "call.wav@0.500-"]
    assert (corpus.label_names, corpus.labels.tolist()) == (("7", "bo"), [0, 0, 1])
    np.testing.assert_allclose(corpus.read(2), call[8000:].mean(axis=1))


@pytest.mark.parametrize("given_name", ["", "x_recordings.jsonl.gz", "x_supervisions.jsonl"])
def test_lhotse_supervisions_with_their_recordings(tmp_path, call, given_name):
    write_lines(tmp_path / "x_recordings.jsonl.gz", RECORDING)
    write_lines(tmp_path / "x_supervisions.jsonl", SUPERVISION)
    corpus = open_corpus(tmp_path / given_name)
    assert (list(corpus.ids), corpus.label_names, corpus.sessions[0]) == (["turn"], ("al",), 0)
    np.testing.assert_array_equal(corpus.read(0), call[4000:12000, 1])


def test_lhotse_supervisions_count_from_their_cut_and_stay_inside_it(tmp_path, call):
    early = SUPERVISION | {"id": "early", "start": -0.125, "duration": 0.25, "channel": 0}
    two = CUT | {"id": "two", "supervisions": [early, SUPERVISION]}
    corpus = open_corpus(write_lines(tmp_path / "cuts.jsonl.gz", CUT, two))
    assert list(corpus.ids) == ["cut", "two/early", "two/turn"]
    np.testing.assert_array_equal(corpus.read(0), call[6000:10000, 1])
    np.testing.assert_array_equal(corpus.read(1), call[2000:4000, 0])


def with_source(**changes):
    return CUT | {"recording": RECORDING | {"sources": [SOURCE | changes]}}


def test_lhotse_commands_need_permission(tmp_path, call):
    cut = with_source(type="command", source=f"cat '{tmp_path}/call.wav'")
    path = write_lines(tmp_path / "cuts.jsonl", cut)
    with pytest.raises(UserError, match=r"line 1 is a shell command.*allow_commands"):
        open_corpus(path)
    corpus = open_corpus(path, allow_commands=True)
    np.testing.assert_array_equal(corpus.read(0), call[6000:10000, 1])


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ([NEMO, [1]], "line 2 is not a JSON object"),
        ([NEMO, {"label": "al"}], "line 2: 'audio_filepath' is missing"),
        ([NEMO | {"offset": "soon"}], "line 1: 'offset' is \"soon\""),
        ([NEMO | {"label": "infer"}], "line 1: the utterance 'call.wav' has no speaker"),
        ([NEMO, NEMO], "line 2 repeats the utterance"),
        ([], "lists no utterances"),
        ([CUT | {"start": None}], "line 1: 'start' is null"),
        ([SUPERVISION], "no recordings manifest is beside it"),
        ([{"id": "mix", "tracks": []}], "line 1 is a cut without a recording"),
        ([with_source(type="url")], "line 1 has a source of type 'url'"),
        ([with_source(channels=[0])], r"just the channels \[1\]"),
        ([CUT | {"recording": RECORDING | {"transforms": [{"name": "Speed"}]}}], "has transforms"),
    ],
)
def test_bad_manifests(tmp_path, call, objects, message):
    with pytest.raises(UserError, match=message):
        open_corpus(write_lines(tmp_path / "list.jsonl", *objects))


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3)
VALUES = SCALARS | st.lists(SCALARS, max_size=2) | st.dictionaries(st.just("id"), SCALARS)


@pytest.mark.parametrize(
    ("original", "entry_with"),
    [
        (NEMO, lambda changed: changed),
        (CUT, lambda changed: changed),
        (SUPERVISION, lambda changed: CUT | {"supervisions": [changed]}),
        (SOURCE, lambda changed: with_source(**changed)),
    ],
)
@given(data=st.data())
def test_any_value_of_a_field_is_read_or_refused(tmp_path, call, original, entry_with, data):
    changed = original | {data.draw(st.sampled_from(list(original))): data.draw(VALUES)}
    try:
        corpus = open_corpus(write_lines(tmp_path / "list.jsonl", entry_with(changed)))
        assert len(corpus.read(0)) == corpus.lengths[0] > 0
    except UserError as error:
        assert "list.jsonl, line 1" in str(error)


def test_lhotse_slivers_are_left_out_and_counted(tmp_path, call, caplog):
    sliver = SUPERVISION | {"id": "next", "start": 0.49, "speaker": "bo"}
    path = write_lines(tmp_path / "cuts.jsonl", CUT | {"supervisions": [SUPERVISION, sliver]})
    assert list(open_corpus(path).ids) == ["cut/turn"]
    assert "left out 1 too short utterance: cut/next" in caplog.text
    rejects = []
    open_corpus(path, on_reject=rejects.append)
    assert [reject.detail for reject in rejects] == ["only 0.01 s of its 0.5 s lie inside the cut"]


def test_nemo_times_under_other_keys_are_named(tmp_path, call, caplog):
    open_corpus(write_lines(tmp_path / "list.json", NEMO | {"start_ms": 500}))
    assert "'start_ms' is not used" in caplog.text

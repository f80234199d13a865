import contextlib
import csv
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import dialects
from tfspk.base.errors import UserError
from tfspk.scoring.clip_facts import read_enrolment, read_groups, read_seconds, read_speakers
from tfspk.scoring.ids import id_array
from tfspk.scoring.score_files import read_scores, write_scores
from tfspk.scoring.trials import Trials, read_trials, write_trials

NAMES = st.text(
    st.characters(codec="utf-8", exclude_characters="\r\n\0\ufeff"), min_size=1, max_size=6
)
AWKWARD = st.text(" \t\"',;#01é=", min_size=1, max_size=4)
PIECES = st.sampled_from([*'ab01 \t\n\n,;"#.', "target", "enrol", "test", "label", "id", "nan"])
ONE_TRIAL = Trials(id_array("ab"), np.array([0]), np.array([1]))


def pairs(trials):
    return list(zip(trials.ids[trials.enrol], trials.ids[trials.test], strict=True))


@pytest.mark.parametrize(
    "content",
    [
        "1 a b\n0 a c\n",
        "a b target\na c nontarget",
        "a b 1\r\n\r\na  c\t0\r\n",
        "# made by hand\n1\ta\tb\n0 a c\n",
        "label utt1 utt2\n1 a b\n0 a c\n",
        "enrol,test,same\na,b,TRUE\na,c,FALSE\n,,\n",
        "sep=;\nNote;Label;Test;Enrol\nx;1;b;a\n;0;c;a\n",
        "modelid\tsegmentid\tside\ttargettype\na\tb\tL\ttarget\na\tc\tL\tnontarget\n",
        "Trials for the test\n,,\nEnrol ID,Test ID,Label\na,b,1\na,c,0\n",
        "Trials;;\n;;\n1E+00;a;b\n0,0;a;c\n",
        "1 a b\n0 a c\n".encode("utf-16"),
    ],
)
def test_labelled_forms(written, content):
    trials = read_trials(written(content))
    assert pairs(trials) == [("a", "b"), ("a", "c")]
    assert trials.is_target.tolist() == [True, False]
    assert list(trials.ids) == ["a", "b", "c"]


@pytest.mark.parametrize(
    "line",
    ["1\tZoë B/1.wav\tA, C/2.wav", '1 "Zoë B/1.wav" "A, C/2.wav"', '1,Zoë B/1.wav,"A, C/2.wav"'],
)
def test_ids_with_spaces(written, line):
    assert pairs(read_trials(written(line))) == [("Zoë B/1.wav", "A, C/2.wav")]


def test_a_first_trial_is_not_taken_for_a_heading(written):
    assert len(read_trials(written("utt1 utt2 target\nutt1 utt3 nontarget\n"))) == 2
    unlabelled = read_trials(written("utt1 utt2\n1 0\n"))
    assert (pairs(unlabelled), unlabelled.is_target) == ([("utt1", "utt2"), ("1", "0")], None)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no trials"),
        ("1 a b\n0 a\n1 b c d\n", "line 2.*'0 a'"),
        ("1 a b\n0 a c\n2 a d\n", "line 3.*no label in '2 a d'"),
        ("1 a b\n\n0 a c\n2 a d\n", "line 4"),
        ("a b 0.53\n", "no label"),
        ("1 Ann Lee/1.wav Bo/2.wav\n", "line 1.*double quotes"),
        ("1 5 0\n0 6 1\n", "could both be the labels"),
        ('1,a,"b\n', "line 1.*quote"),
        ("1 a b\n1 a c\n\n0 b a\n", "lines 1 and 4: 'a b' has two labels"),
        ("enrol test\na b target\n", "line 2: found more cells than titles"),
        (
            "modelid segmentid side\nann c a\nbob c b\n",
            "lines 2 and 3: 'c' has the side 'a' and 'b'",
        ),
        ("enrol,test,start,label\na,b,0,1\nc,b,5,0\n", "lines 2 and 3: 'b' has the start"),
        ("enrol,enrol_channel,test\na,0,b\na,1,c\n", "lines 2 and 3: 'a' has the enrol_channel"),
    ],
)
def test_refusals(written, content, message):
    with pytest.raises(UserError, match=message):
        read_trials(written(content))


@pytest.mark.parametrize("top", ["", "# read line by line\n"])
def test_a_list_of_many_blocks(written, top):
    expected = [(f"enrol{row % 97}", f"test{row}") for row in range(9000)]
    text = top + "".join(f"1 {enrol} {test}\n" for enrol, test in expected)
    assert pairs(read_trials(written(text))) == expected
    with pytest.raises(UserError, match=f"line {9001 + bool(top)}:"):
        read_trials(written(text + "x y z\n"))


@given(st.lists(NAMES | AWKWARD, min_size=2, max_size=5, unique=True), st.booleans())
def test_trials_and_scores_round_trip(tmp_path, names, labelled):
    enrol = np.arange(len(names) - 1)
    trials = Trials(id_array(names), enrol, enrol + 1, enrol % 2 == 0 if labelled else None)
    write_trials(tmp_path / "trials", trials)
    again = read_trials(tmp_path / "trials")
    assert pairs(again) == pairs(trials)
    np.testing.assert_equal(again.is_target, trials.is_target)
    write_scores(tmp_path / "scores", trials, enrol / 4)
    np.testing.assert_equal(read_scores(tmp_path / "scores", again), enrol / 4)


@pytest.mark.parametrize(
    "read",
    [
        read_trials,
        read_enrolment,
        read_speakers,
        read_seconds,
        read_groups,
        lambda path: read_groups(path, "a"),
        lambda path: read_scores(path, ONE_TRIAL),
    ],
)
@given(content=st.lists(PIECES, max_size=25).map("".join) | st.binary(max_size=20))
def test_any_file_is_read_or_refused(written, read, content):
    with contextlib.suppress(UserError):
        read(written(content))


def test_missing_ids_are_counted_and_shown(written):
    trials = read_trials(written("a b\nc d\ne f\n"))
    with pytest.raises(UserError, match=r"x.npz lacks 5 of the 6.*b, c, d and 2 more.*b\.wav"):
        trials.rows_in(["a", "b.wav"], "x.npz")


def test_ids_match_across_accent_forms_and_backslashes(written):
    trials = read_trials(written("zoë\\1.wav b\n"))
    assert trials.rows_in(["b", unicodedata.normalize("NFD", "zoë/1.wav")], "x").tolist() == [1, 0]


def test_voxceleb_list(real_data):
    trials = read_trials(real_data / "speech" / "dev-trials.txt")
    assert (len(trials), trials.is_target.sum(), len(trials.ids)) == (11946, 1946, 300)


def test_ids_in_a_csv_are_not_formulas(tmp_path):
    trials = Trials(id_array(["=1+1", "@a;=2"]), np.array([0]), np.array([1]))
    write_scores(tmp_path / "s.csv", trials, np.array([-0.5]))
    rows = list(csv.reader((tmp_path / "s.csv").read_text("utf-8-sig").splitlines()))
    assert rows == [["enrol", "test", "score"], ["'=1+1", "'@a;=2", "-0.5"]]
    assert read_scores(tmp_path / "s.csv", trials) == [-0.5]


def test_scores_are_matched_by_pair(written):
    assert read_scores(written("b a 9\nx y 8\na b 1e-2\n"), ONE_TRIAL) == [0.01]
    for content, message in [
        ("b a 1", "no score"),
        ("a b 1\na b 2", "lines 1 and 2.*two"),
        ("a b 0,5", "line 1"),
    ]:
        with pytest.raises(UserError, match=message):
            read_scores(written(content), ONE_TRIAL)


def test_clip_tables(written):
    assert read_seconds(written("id,duration\na,1.5\n")) == {"a": 1.5}
    assert read_enrolment(written("s a b\nt c\ns b d\n")) == {"s": ["a", "b", "d"], "t": ["c"]}
    table = written("age;Room type;id\n3;big\xa0hall;a\n4;;b\n")
    assert read_groups(table, "room type") == {"a": "big hall", "b": ""}
    with pytest.raises(UserError, match="Did you mean 'age'"):
        read_groups(table, "agee")
    with pytest.raises(UserError, match="line 2: '1,5' is not a duration"):
        read_seconds(written("a 2\nb 1,5\n"))
    with pytest.raises(UserError, match="line 2: 'a' is 't' here and 's' on line 1"):
        read_speakers(written("a s\na t\n"))


def test_a_side_column_is_never_dropped_in_silence(written, caplog):
    assert read_trials(written("model,segment,channel\na,b,1\na,c,0\n")).is_target is None
    assert "the column 'channel' is not used" in caplog.text
    table = "modelid\tsegmentid\tside\nann\te1\ta\nann\te2\ta\nbob\te3\ta\n"
    assert read_enrolment(written(table)) == {"ann": ["e1", "e2"], "bob": ["e3"]}
    with pytest.raises(UserError, match="lines 2 and 5: 'e1' has the side 'a' and 'b'"):
        read_enrolment(written(table + "cy\te1\tb\n"))


def test_either_unicode_form_is_one_name(written):
    assert set(read_speakers(written("a Zoe\u0308\nb Zo\u00eb\n")).values()) == {"Zo\u00eb"}
    trials = read_trials(written("\u00e9 b\n"))
    assert read_scores(written("e\u0301 b 0.5\n"), trials) == [0.5]


def test_durations_keep_their_unit(written):
    assert read_seconds(written("duration_ms,clip\n1500,a\n")) == {"a": 1.5}
    assert read_seconds(written("clip;seconds\na;1,5\n")) == {"a": 1.5}
    with pytest.raises(UserError, match="'duration_frames' has an unknown unit"):
        read_seconds(written("id,duration_frames\na,150\n"))


@pytest.mark.parametrize("has_heading", [True, False])
@given(dialect=dialects.DIALECTS, data=st.data())
def test_every_list_reads_back_in_any_dialect(tmp_path, has_heading, dialect, data):
    names = dialects.NAMES if has_heading else dialects.PLAIN_NAMES
    a, b, c = data.draw(st.lists(names, min_size=3, max_size=3, unique=True))

    def saved(heading, *rows):
        return dialect.write(tmp_path / "table", heading.split() * has_heading, rows)

    trials = read_trials(saved("label enrol test", ["1", a, b], ["0", a, c]))
    assert (pairs(trials), trials.is_target.tolist()) == ([(a, b), (a, c)], [True, False])
    scores = saved("enrol test score", [a, c, "-0.5"], [a, b, "2"])
    assert read_scores(scores, trials).tolist() == [2, -0.5]
    assert read_enrolment(saved("speaker clip", [a, b], [a, c])) == {a: [b, c]}
    assert read_speakers(saved("utterance speaker", [b, a], [c, a])) == {b: a, c: a}
    assert read_seconds(saved("id duration", [b, "1.5"])) == {b: 1.5}
    assert read_groups(saved("speaker room", [a, b])) == {a: b}
    if has_heading:
        assert read_groups(saved("age id room", ["3", a, b]), "room") == {a: b}

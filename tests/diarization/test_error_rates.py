"""DER and JER against pyannote.metrics, and the files that they are read from."""

import tracemalloc

import numpy as np
import pytest
from pyannote.core import Annotation, Segment, Timeline
from pyannote.metrics.diarization import DiarizationErrorRate, JaccardErrorRate

import tfspk
from tests.commands import refusal, result, run
from tfspk import Turn

LINE = "SPEAKER {} 1 {} {} <NA> <NA> {} <NA> <NA>\n"


def random_turns(random, speakers):
    """Speakers overlap each other, but not themselves."""
    times = np.sort(random.uniform(0, 60, (speakers, 10)).round(3)).reshape(speakers, 5, 2)
    return [Turn(*span, f"s{who}") for who, own in enumerate(times.tolist()) for span in own]


def annotation(turns):
    found = Annotation()
    for number, (start, end, speaker) in enumerate(turns):
        found[Segment(start, end), number] = speaker
    return found


@pytest.mark.parametrize("collar", [0, 0.25])
@pytest.mark.parametrize("regions", [[(0, 60)], [(5, 21.5), (30, 52)]])
def test_rates_equal_those_of_pyannote_metrics(collar, regions, tmp_path):
    random = np.random.default_rng(0)
    true, found = (
        {f"r{n}": random_turns(random, random.integers(1, 6)) for n in range(12)} for _ in "ab"
    )
    uem = tmp_path / "all.uem"
    uem.write_text("".join(f"{name} 1 {a} {b}\n" for name in true for a, b in regions))
    ours = tfspk.score_turns(found, true, uem=uem, collar=collar).summary()

    der, jer = DiarizationErrorRate(collar=2 * collar), JaccardErrorRate()
    scored = Timeline([Segment(*region) for region in regions])
    for name in true:
        for key, metric in {"der": der, "jer": jer}.items():
            theirs = metric(annotation(true[name]), annotation(found[name]), uem=scored)
            assert ours["recordings"][name][key] == pytest.approx(theirs, abs=1e-4)
    assert (ours["der"], ours["jer"]) == pytest.approx((abs(der), abs(jer)), abs=1e-4)
    parts = {"missed": "missed detection", "false_alarm": "false alarm", "confusion": "confusion"}
    for key, title in parts.items():
        assert ours[key] == pytest.approx(der[title] / der["total"], abs=1e-4)


@pytest.fixture
def files(tmp_path):
    """Of 20 s of speech, 2 are missed, 1 is added and 3 are confused."""
    true, found = tmp_path / "true" / "a.rttm", tmp_path / "found.rttm"
    true.parent.mkdir()
    true.write_text(LINE.format("a", 0, 10, "Zoë") + LINE.format("a", 8, 10, "Bo"), "utf-8")
    found.write_text(LINE.format("a", 0, 13, "x") + LINE.format("a", 13, 6, "y"))
    return found, true


def test_the_command_names_the_parts_the_collar_and_overlap(files, capsys):
    printed = run(capsys, "score", files[0], files[1].parent).out
    assert "no collar, overlap scored" in printed
    assert "DER 30.00%: 10.00% missed, 5.00% false alarm, 15.00% confusion" in printed
    assert "0.25 s on each side" in run(capsys, "score", *files, "--collar", 0.25).out
    assert "is for trials" in refusal(capsys, "score", *files, "--p-target", 0.1)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_from_windows_scores_the_same(files, encoding, capsys):
    text = ";; a note\n\n" + files[1].read_text("utf-8").replace(" ", "\t")
    files[1].write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert result(capsys, "score", *files)["der"] == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (LINE.format("a", 0, 1, "Ada Byron"), "no space in a name"),
        (LINE.format("a", "0,5", 1, "Ada"), "decimal point"),
        (LINE.format("a", 0, -1, "Ada"), "seconds from 0"),
        (LINE.format("b", 0, 1, "Ada"), "Give each recording one name"),
    ],
)
def test_a_doubtful_line_is_refused(files, line, message, capsys):
    files[0].write_text(line)
    assert message in refusal(capsys, "score", *files)


def test_a_malformed_file_is_an_error_with_a_code_and_a_path(files):
    files[0].write_text(LINE.format("a", 0, -1, "Ada"))
    with pytest.raises(tfspk.UserError) as refused:
        tfspk.score_turns(*files)
    assert (refused.value.code, refused.value.path) == ("malformed_file", str(files[0]))
    assert refused.value.message.startswith("The file, line 1: found")


def test_a_recording_that_the_system_left_out_is_all_missed(files, capsys, caplog):
    files[1].with_name("b.rttm").write_text(LINE.format("b", 0, 20, "Cy"))
    assert result(capsys, "score", files[0], files[1].parent)["missed"] == pytest.approx(22 / 40)
    assert "no turns for b" in caplog.text


@pytest.mark.parametrize("ending", ["", " <NA>"])
def test_numbered_names_with_a_space_are_not_read_as_one(files, ending, capsys):
    line = "SPEAKER a 1 {} 5 <NA> <NA> Speaker {}" + ending + "\n"
    files[0].write_text(line.format(0, 1) + line.format(5, 2))
    assert "line 2: 'Speaker 1' and 'Speaker 2'" in refusal(capsys, "score", *files)
    files[0].write_text(line.format(0, 1) + line.format(5, 0.5))
    assert result(capsys, "score", *files)["missed"] == pytest.approx(0.5)


@pytest.mark.parametrize("name", ["a", "a.wav", "audio/a.sph", "C:\\audio\\a.wav"])
def test_a_uem_may_have_comments_and_name_the_audio_file(files, name, tmp_path):
    (uem := tmp_path / "a.uem").write_text(f"; a jingle\n# first\n{name} 1 10 18 ;; Bo alone\n")
    assert tfspk.score_turns(*files, uem=uem).total[:4] == (8, 0, 0, 3)


@pytest.mark.parametrize(("text", "message"), [(";\n", "no region"), ("b 1 0 9", "one name")])
def test_a_uem_without_a_region_of_the_reference_is_refused(files, text, message, tmp_path, capsys):
    (uem := tmp_path / "a.uem").write_text(text)
    assert message in refusal(capsys, "score", *files, "--uem", uem)


def test_the_references_noscore_regions_are_left_out(files):
    with files[1].open("a") as file:
        file.write("NOSCORE a 1 8 5 <NA> <NA> <NA> <NA> <NA>\n")
    assert tfspk.score_turns(*files).total[:4] == (13, 0, 1, 0)


def test_a_speakers_own_overlap_counts_once():
    true = {"a": [Turn(0, 6, "x"), Turn(1, 2, "x"), Turn(4, 10, "x")]}
    assert tfspk.score_turns({"a": [Turn(0, 5, "y")]}, true).total[:4] == (10, 5, 0, 0)


def test_many_labels_take_little_memory_and_too_many_pairs_are_refused():
    many = {"a": [Turn(n, n + 1, str(n)) for n in range(4000)]}
    two = {"a": [Turn(0, 2000, "x"), Turn(2000, 4000, "y")]}
    tfspk.score_turns(two, two)  # Imports SciPy.
    tracemalloc.start()
    rates = tfspk.score_turns(many, two).der, tfspk.score_turns(two, many).der
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rates == pytest.approx((0.9995, 0.9995)) and peak < 8e6
    with pytest.raises(tfspk.UserError, match="limit is 4,000,000 pairs"):
        tfspk.score_turns(many, many)

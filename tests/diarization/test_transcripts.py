"""A transcript is read as its tool wrote it."""

import json
import re

import numpy as np
import pytest

from tfspk import Turn, UserError
from tfspk.diarization.alignment import attributed, closed
from tfspk.diarization.formats.transcript import read_transcript
from tfspk.diarization.turns import Cue

TURNS = [Turn(0, 2, "A"), Turn(2, 9, "B")]
TEXT = ' Is it 3.5? "No," I said.'
WORDS = [(" Is", 0, 0.5), (" it", 0.5, 1), (" 3.5?", 1, 2)]
WORDS += [(' "No,"', 2, 3), (" I", 3, 3.5), (" said.", 3.5, 4)]
BARE = [(word.strip(' ?",.'), start, end) for word, start, end in WORDS]
STRIPPED = [(word.strip(), start, end) for word, start, end in WORDS]
TOKENS = [("[_BEG_]", 0, 0), *WORDS[:2], (" 3", 1, 1.5), (".", 1.5, 1.6), ("5", 1.6, 2)]
TOKENS += [("?", 2, 2), (' "', 2, 2), ("No", 2, 3), (',"', 3, 3), (" I", 3, 3.5)]
TOKENS += [(" sa", 3.5, 3.7), ("id", 3.7, 4), (".", 4, 4), ("[_TT_200]", 4, 4)]
SPLIT = [(0, 2, "Is it 3.5?", "A"), (2, 4, '"No," I said.', "B")]


@pytest.fixture
def lines(tmp_path):
    def read(content, turns=TURNS):
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        (path := tmp_path / "t").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        cues = [closed(cue, 9) for cue in read_transcript(path)]
        return [line[:4] for line in attributed(cues, turns)]

    return read


def timed(words, key="word"):
    return [{key: word, "start": start, "end": end} for word, start, end in words]


def segment(text=TEXT, start=0, end=4, **more):
    return {"start": start, "end": end, "text": text, **more}


def chunks(entries):
    return {"chunks": [{"text": text, "timestamp": times} for text, *times in entries]}


def offsets(entries):
    return [{"text": text, "offsets": {"from": 1000 * a, "to": 1000 * b}} for text, a, b in entries]


def cpp(text, tokens, start=0, end=4):
    return {"transcription": [offsets([(text, start, end)])[0] | {"tokens": offsets(tokens)}]}


def srt(*cues):
    return "".join(
        f"{n}\n00:00:{a:06.3f} --> 00:00:{b:06.3f}\n".replace(".", ",") + f"{text}\n\n"
        for n, (a, b, text) in enumerate(cues, 1)
    )


def highlighted(before, after):
    def marked(chosen):
        return " ".join(f"{before}{w}{after}" if w == chosen else w for w in TEXT.split())

    return srt(*((start, end, marked(word)) for word, start, end in STRIPPED))


FORMS = {
    "openai-whisper": {"segments": [segment(words=timed(WORDS), tokens=[1, 2])]},
    "api": {"text": TEXT, "segments": [segment()], "words": timed(BARE)},
    "api, words alone": {"text": TEXT, "segments": None, "words": timed(BARE)},
    "faster-whisper": [segment(words=[[a, b, word, 0.9] for word, a, b in WORDS])],
    "whisperx": {
        "segments": [segment(words=[*timed(STRIPPED[:2]), {"word": "3.5?"}, *timed(STRIPPED[3:])])]
    },
    "whisper-timestamped": {"segments": [segment(words=timed([("[*]", 0, 0), *STRIPPED], "text"))]},
    "transformers": chunks(WORDS),
    "whisper.cpp, full": cpp(TEXT, TOKENS),
    "whisper.cpp, a token a line": {"transcription": offsets([("", 0, 0), *TOKENS[1:-1]])},
    "highlighted words": highlighted("<u>", "</u>"),
    "stable-ts srt": highlighted('<font color="#00ff00">', "</font>"),
    "stable-ts vtt": "WEBVTT\n\n00:00.000 --> 00:04.000\nIs<00:00.500> it<00:01.000> 3.5?"
    '<00:02.000> "No,"<00:03.000> I<00:03.400> <00:03.500>said.\n',
    "whisperx srt": srt(*((a, b, f"[SPEAKER_00]: {text}") for a, b, text, _ in SPLIT)),
    "tsv": 'start\tend\ttext\n0\t2000\tIs it 3.5?\n2000\t4000\t"No," I said.\n',
    "csv": 'start,end,text\n0,2000," Is it 3.5?"\n2000,4000," ""No,"" I said."\n',
    "console": '[00:00.000 --> 00:02.000]  Is it 3.5?\n[00:02.000 --> 00:04.000]  "No," I said.\n',
}


@pytest.mark.parametrize("form", FORMS)
def test_every_whisper_gives_the_same_lines(form, lines):
    assert lines(FORMS[form]) == SPLIT


def test_characters_as_words_keep_the_lines_own_spaces(lines):
    text = "はい 駅です。「どこ」"
    words = [(char, n / 4 + 0.5, n / 4 + 0.75) for n, char in enumerate(text.replace(" ", ""))]
    found = lines([segment(text, words=timed(words))])
    assert [line[2:] for line in found] == [("はい 駅です。", "A"), ("「どこ」", "B")]


def test_tokens_that_split_a_letter_still_time_it(lines):
    tokens = [("はい", 0, 1), ("。", 1, 2), ("@", 2, 2.5), ("%", 2.5, 3), ("です", 3, 4)]
    raw = json.dumps(cpp("はい。駅です", tokens), ensure_ascii=False).encode()
    raw = raw.replace(b"@", "駅".encode()[:2]).replace(b"%", "駅".encode()[2:])
    assert lines(raw) == [(0, 1, "はい。", "A"), (2, 4, "駅です", "B")]


def test_tokens_on_another_clock_than_their_line_are_not_used(lines):
    assert lines(cpp(TEXT, TOKENS, 4, 8)) == [(4, 8, TEXT.strip(), "B")]


def test_a_corrected_text_wins_over_its_words(lines):
    found = lines([segment('Was it 3.5? "No," Ada said.', words=timed(WORDS))])
    assert [line[2:] for line in found] == [("Was it 3.5?", "A"), ('"No," Ada said.', "B")]


def test_words_beside_several_segments(lines):
    segments = [segment(" Is it", 0, 1), segment(' 3.5? "No," I said.', 1, 4)]
    found = lines({"segments": segments, "words": timed(BARE)})
    assert found == [(0, 1, "Is it", "A"), (1, 2, "3.5?", "A"), SPLIT[1]]


def test_loose_words_make_lines_that_end_at_a_pause_or_when_full(lines):
    words = [(" word", n / 10, n / 10 + 0.1) for n in [*range(20), 50, 51]]
    found = lines(chunks(words), [Turn(0, 9, "A")])
    assert [len(line[2].split()) for line in found] == [16, 4, 2]


def test_an_open_chunk_ends_with_the_next_or_with_the_recording(lines):
    found = lines(chunks([(" So then", 0, None), (" we left", 1.5, None)]))
    assert found == [(0, 1.5, "So then", "A"), (1.5, 9, "we left", "B")]
    assert lines(chunks([*WORDS[:-1], (" said.", 3.5, None)]))[-1][:2] == (2, 5.5)


ROLLING = [
    (0, 1.99, " \nis<00:00:00.500><c> it</c>"),
    (1.99, 2, "is it\n "),
    (2, 2.99, "is it\nno"),
    (2.99, 3, "no\n "),
    (3, 3.99, "no\nno"),
    (3.99, 4, " \n "),
    (6, 7, " \nno"),
]


@pytest.mark.parametrize(
    "text",
    [
        "WEBVTT\nKind: captions\n\n" + re.sub(r"(?m)^\d\n", "", srt(*ROLLING)).replace(",", "."),
        re.sub("<.*?>", "", srt(*ROLLING)),
        re.sub("<.*?>", "", srt(*ROLLING)).replace(" \n", "\n"),
    ],
    ids=["vtt", "srt", "trimmed"],
)
def test_youtubes_rolling_lines_come_once_for_each_time_they_are_said(text, lines):
    said = [(0, 1.99, "is it", "A"), (2, 2.99, "no", "B"), (3, 3.99, "no", "B"), (6, 7, "no", "B")]
    assert lines(text) == said


def test_a_line_that_ordinary_subtitles_repeat_is_kept(lines):
    assert len(lines(srt((0, 1, "No."), (1, 2, "No."), (2, 3, "No.")))) == 3


def test_teams_counts_milliseconds_and_its_cues_overlap_out_of_order(lines):
    text = (
        "WEBVTT\n\nab-1/7-0\n0:0:5.80 --> 0:0:6.5\n<v\xa0Lee, Bo>Yes.</v>\n\n"
        "ab-1/6-0\n0:0:0.0 --> 0:0:8.520\n<v Ada>R&amp;D is\nlate.</v>\n"
    )
    assert lines(text) == [(0, 8.52, "R&D is late.", "B"), (5.08, 6.005, "Yes.", "B")]
    assert lines("1\n00:00:05,80 --> 00:00:06,5\n{\\an8}Yes.")[0][:3] == (5.8, 6.5, "Yes.")


def test_zooms_numbers_are_dropped_and_its_names_kept(lines):
    text = "WEBVTT\n\n" + srt((0, 1, "Ada: Hello."), (3, 4, "12")).replace(",", ".")
    assert lines(text) == [(0, 1, "Ada: Hello.", "A"), (3, 4, "12", "B")]


@pytest.mark.parametrize("said", ["Le café est prêt", "Plain English"])
@pytest.mark.parametrize(
    "form",
    [
        '[{"start": 0, "end": 1, "text": "%s"}]',
        "WEBVTT\n\n00:00.000 --> 00:01.000\n%s\n",
        srt((0, 1, "%s")),
    ],
)
def test_a_stray_byte_spoils_only_itself(form, said, lines, caplog):
    raw = form.encode() % (said.encode() + b" \xc3")
    assert lines(raw)[0][2] == f"{said} \ufffd"
    assert re.search(r"line \d: the byte 0xC3", caplog.text)


RESTARTING = [(" So then", 0, 20), (" we left", 20, 29), (" for home", 0, 6)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (chunks(RESTARTING), "entry 3 of 'chunks': the times start again"),
        (chunks([(" So then", 0, 28), (" we left", 0, 29)]), "the times start again"),
        (srt(*((a, b, text) for text, a, b in RESTARTING)), "line 10: the times start again"),
        ([segment(), segment(start=None)], "entry 2 of 'segments': the start time is null"),
        ([segment(end=1e308)], r"entry 1 of 'segments': the end time is 1e\+308"),
        ([segment(end=10**400)], "the end time is Infinity"),
        ([segment(start=True)], "the start time is true"),
        ([segment(words=timed([("a", 0, -1)]))], "word 1: the end time is -1"),
        ([segment("a\ud83d")], "entry 1 of 'segments': .* half of a character"),
        ([segment(None)], "the text is null"),
        ({"segments": ["Hello"]}, 'found "Hello"'),
        ('{"segments": [\n{"start": 0},\n]}', "line 2, column 13: .* trailing comma"),
        ('// Monday\n{"segments": []}', "line 1, column 1: JSON allows no comments"),
        ('{"segments": [\n# Monday\n]}', "line 2, column 1: JSON allows no comments"),
        ('{"segments": [{"text": "Hel', "ends in the middle"),
        ('{"a":' * 200_000, "nested too deeply|ends in the middle"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_mistake_is_named_with_its_place(content, message, lines):
    with pytest.raises(UserError, match=message):
        lines(content)


def test_attribution_equals_a_count_over_every_turn():
    random = np.random.default_rng(0)
    bounds = np.sort(random.uniform(5, 95, 80)).reshape(-1, 2)
    turns = [Turn(start, end, str(random.integers(4))) for start, end in bounds]
    cues = [Cue(a, a + random.choice([0, 0.3, 9]), "x") for a in random.uniform(0, 100, 300)]
    for cue in attributed(cues, turns):
        shares = [min(cue.end, turn.end) - max(cue.start, turn.start) for turn in turns]
        totals = np.bincount([int(turn.speaker) for turn in turns], np.maximum(shares, 0))
        nearest = turns[np.argmax(shares)].speaker
        assert cue.speaker == (str(totals.argmax()) if totals.any() else nearest)

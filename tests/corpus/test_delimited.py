import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.dialects import DIALECTS, NAMES
from tfspk.base.errors import UserError
from tfspk.corpus import NO_SESSION, open_corpus
from tfspk.corpus.manifests.delimited import parse_delimited


@pytest.mark.parametrize(
    "text",
    [
        "path,speaker,session,start,end\nx y.wav,Zoë,s,0.5,1.25\nb.wav,al,,,",
        "sep=;\nAudio, file list\n\nSpeaker ID;File_Path;Session;Start (s);End (s)\n"
        "Zoë;x y.wav;s;0,5;1,250\n;;;;\nal;b.wav\n",
        'PATH\tSPK\tSESSION\tOFFSET\tDURATION\n"x y.wav"\tZoë\ts\t0:00.5\t.75\nb.wav\tal\tNA\t\t',
        'wav  speaker  session  start_ms  end_ms\n"x y.wav"  Zoë  s  500  1250 \n# note\nb.wav  al',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_one_table_in_many_forms(tmp_path, write_wav, text, encoding):
    long, short = write_wav("x y.wav", 1.5), write_wav("b.wav")
    (tmp_path / "list").write_text(text, encoding, newline="\r\n")
    corpus = open_corpus(tmp_path / "list")
    assert list(corpus.ids) == ["b.wav", "x y.wav@0.500-1.250"]
    assert [corpus.label_names[label] for label in corpus.labels] == ["al", "Zoë"]
    assert corpus.sessions.tolist() == [NO_SESSION, 0]
    np.testing.assert_array_equal(corpus.read(0), short)
    np.testing.assert_array_equal(corpus.read(1), long[8000:20000])


def test_common_voice_with_its_unbalanced_quotes(write_wav, write_files):
    for name in "abc":
        write_wav(f"clips/{name}.mp3")
    rows = ['x\ta.mp3\t"Go, she said\t', "y\tb.mp3\tplain\t", 'x\tc.mp3\tand went"\tus']
    folder = write_files(train_tsv="\n".join(["client_id\tpath\tsentence\taccents", *rows]))
    corpus = open_corpus(folder / "train.tsv")
    assert (list(corpus.ids), corpus.labels.tolist()) == (["a.mp3", "b.mp3", "c.mp3"], [0, 1, 0])


def test_accents_match_in_either_unicode_form(write_wav, write_files):
    write_wav("\u00e9.wav")
    write_wav("b.wav")
    folder = write_files(list_csv="path,speaker\ne\u0301.wav,Zoe\u0308\nb.wav,Zo\u00eb")
    corpus = open_corpus(folder / "list.csv")
    assert (len(corpus), corpus.label_names) == (2, ("Zo\u00eb",))


def test_without_speakers_and_with_windows_paths(write_wav, write_files):
    write_wav("sub/a.wav")
    folder = write_files(list_csv="utt_id,path\nfirst,sub\\a.wav")
    corpus = open_corpus(folder / "list.csv", need_speakers=False)
    assert (list(corpus.ids), corpus.labelled) == (["first"], False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.wav,al", "no header has a 'path' column"),
        ("path,speaker", "lists no utterances"),
        ("path,who\na.wav,al", "line 1 has no speaker column among: path, who"),
        ("path,speaker,Speaker\na.wav,al,bo", "line 1 has two 'speaker' columns"),
        ("path,speaker\n\na.wav,", "line 3: the utterance 'a.wav' has no speaker"),
        ("path,speaker\n,al", "line 2 has no path"),
        ("path,speaker\na.wav,al\na.wav,bo", "line 3 repeats the utterance 'a.wav' of .* line 2"),
        ("path,speaker\na.wav,Smith, Al", "line 2 has 3 cells"),
        ('path,speaker\na.wav,"al\nb.wav,bo', "line 2 has a quote that is not closed"),
        ("path,speaker\ngone.wav,al", "line 2: .*gone.wav is unreadable: No such file"),
        ("path,speaker,start\na.wav,al,soon", "line 2: start is 'soon'"),
        ('path,speaker,start\na.wav,al,"1,250"', "Write 1.250 or 1250"),
        ("path,speaker,start,end\na.wav,al,2,1", "line 2 ends at 1 s, before its start"),
        ("path,speaker,start,end\na.wav,al,n/a,1", "line 2 has an end and no start"),
        ("path,speaker,start_sample\na.wav,al,2", "'start_sample' may hold times"),
        ("path,speaker,startSample\na.wav,al,2", "'startSample' may hold times"),
        ("path,speaker,start,num_samples\na.wav,al,0,2", "'num_samples' may hold times"),
        ("path,speaker,start,unit\na.wav,al,2,frames", "seconds or ms, not in frames"),
        ("ID,duration,wav,start,stop,spk_id\nu,0.25,a.wav,0,2000,al", r"line 2 .* rate \(16000"),
        ("wav,start,stop,spk_id\na.wav,2000,4000,al", "count samples, as SpeechBrain's do"),
    ],
)
def test_bad_tables(write_wav, write_files, text, message):
    write_wav("a.wav")
    with pytest.raises(UserError, match=message):
        open_corpus(write_files(list_csv=text) / "list.csv")


@given(rows=st.lists(st.tuples(NAMES, NAMES, st.integers(1, 99)), min_size=1), dialect=DIALECTS)
def test_any_dialect_reads_back(tmp_path, rows, dialect):
    cells = [(path, who, str(start / 4)) for path, who, start in rows]
    dialect.write(tmp_path / "list", ["path", "speaker_id", "start"], cells)
    clips, _ = parse_delimited(tmp_path / "list", True)
    assert [(clip.id.split("@")[0], clip.speaker, 4 * clip.start) for clip in clips] == rows


@given(body=st.text('a1,,;.:"e-\t\n ', max_size=30))
def test_any_rows_are_read_or_refused(write_files, body):
    path = write_files(list_csv="path,speaker,start,end\n" + body) / "list.csv"
    try:
        assert all(clip.id and clip.start >= 0 for clip in parse_delimited(path, True)[0])
    except UserError as error:
        assert "list.csv, line" in str(error)


@pytest.mark.parametrize(
    "times",
    [
        "onset,offset\n@0.125,0.25",
        "start,dur\n@0.125,0.125",
        "start,end,unit\n@125,250,ms",
        "startMs,endMs\n@125,250",
    ],
)
def test_other_names_for_times(write_wav, write_files, times):
    samples = write_wav("a.wav", 1)
    folder = write_files(list_csv="path,speaker," + times.replace("@", "a.wav,al,"))
    np.testing.assert_array_equal(open_corpus(folder / "list.csv").read(0), samples[2000:4000])


def test_words_for_a_missing_value_are_also_names(write_wav, write_files, caplog):
    names = ["NA", "NULL", "None", "nan", "null"]
    write_wav("a.wav")
    rows = "".join(f"a.wav,{name},0.0{row}\n" for row, name in enumerate(names))
    corpus = open_corpus(write_files(list_csv="path,speaker,start\n" + rows) / "list.csv")
    assert list(corpus.label_names) == names
    assert "'NA' is one speaker's name in 1 row." in caplog.text

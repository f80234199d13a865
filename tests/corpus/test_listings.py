"""What holds in every format that lists audio files."""

import json

import numpy as np
import pytest

from tfspk.base.errors import UserError
from tfspk.corpus import open_corpus


def as_csv(folder, rows):
    lines = [f"{path},s{row},{side}\n" for row, (path, side) in enumerate(rows)]
    (folder / "list.csv").write_text("path,speaker,Channel\n" + "".join(lines))
    return folder / "list.csv"


def as_nemo(folder, rows):
    entries = [
        {"audio_filepath": path, "label": f"s{row}", "channel_selector": side}
        for row, (path, side) in enumerate(rows)
    ]
    (folder / "list.json").write_text("\n".join(map(json.dumps, entries)))
    return folder / "list.json"


def as_kaldi(folder, rows):
    forms = {"wav.scp": "{1}", "utt2spk": "s{0}", "reco2file_and_channel": "call {2}"}
    for name, form in forms.items():
        lines = [f"r{n} {form.format(n, *row)}\n" for n, row in enumerate(rows)]
        (folder / name).write_text("".join(lines))
    return folder


def as_lhotse(folder, rows):
    cuts = [
        {
            **{"id": f"c{n}", "start": 0, "duration": 0.25, "channel": side},
            "supervisions": [{"id": "s", "start": 0, "duration": 0.25, "speaker": f"s{n}"}],
            "recording": {
                "id": path,
                "sources": [{"type": "file", "channels": [0, 1], "source": path}],
            },
        }
        for n, (path, side) in enumerate(rows)
    ]
    (folder / "cuts.jsonl").write_text("\n".join(map(json.dumps, cuts)))
    return folder / "cuts.jsonl"


@pytest.mark.parametrize(
    ("listed", "sides"),
    [
        *[(as_csv, sides) for sides in ("01", "AB", "lr", ["left", "Right"], ["0.0", "1.0"])],
        *[(as_nemo, sides) for sides in ([0, 1], [[0], [1]], "AB")],
        *[(as_kaldi, sides) for sides in ("AB", "12", "01")],
        (as_lhotse, [0, 1]),
    ],
)
def test_each_side_of_a_call_gets_its_channel(tmp_path, write_wav, listed, sides):
    call = write_wav("call.wav", channels=2)
    corpus = open_corpus(listed(tmp_path, [("call.wav", side) for side in sides]))
    assert corpus.labels.tolist() == [0, 1]
    np.testing.assert_array_equal([corpus.read(0), corpus.read(1)], call.T)
    if listed in (as_csv, as_nemo):
        assert list(corpus.ids) == ["call.wav#0", "call.wav#1"]


@pytest.mark.parametrize("listed", [as_csv, as_nemo, as_kaldi])
@pytest.mark.parametrize(
    ("channels", "sides", "message"),
    [
        (2, ["A", "7"], r"line 2\) the channel|line 3\) the channel"),
        (2, ["agent", "caller"], "the channel 'agent'"),
        (1, ["A", "B"], r"line \d and .*line \d take two channels"),
    ],
)
def test_a_channel_that_cannot_be_honoured_is_refused(
    tmp_path, write_wav, listed, channels, sides, message
):
    write_wav("call.wav", channels=channels)
    with pytest.raises(UserError, match=message):
        open_corpus(listed(tmp_path, [("call.wav", s) for s in sides]), on_reject=print)


@pytest.mark.parametrize("listed", [as_csv, as_nemo, as_kaldi])
def test_a_channel_only_describes_a_mono_file(tmp_path, write_wav, listed, caplog):
    samples = [write_wav("a.wav"), write_wav("b.wav")]
    corpus = open_corpus(listed(tmp_path, [("a.wav", "phone"), ("b.wav", "B")]))
    np.testing.assert_array_equal([corpus.read(0), corpus.read(1)], samples)
    assert "1 mono file, whose one channel is read" in caplog.text


@pytest.mark.parametrize("listed", [as_csv, as_nemo, as_kaldi, as_lhotse])
def test_a_wrong_root_is_refused_as_such_unless_a_file_is_there(tmp_path, write_wav, listed):
    source, rejects = listed(tmp_path, [(f"wav/{n}.wav", 0) for n in range(30)]), []
    with pytest.raises(UserError, match=f"None of the 30 files.*as {tmp_path}/wav/0.wav"):
        open_corpus(source, on_reject=rejects.append)
    write_wav("wav/17.wav", channels=2)
    assert (len(open_corpus(source, on_reject=rejects.append)), len(rejects)) == (1, 29)

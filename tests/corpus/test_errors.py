"""An error about data has a code, a path and a remedy, and a message with neither of those."""

import pytest

from tfspk.base.errors import UserError
from tfspk.corpus import open_corpus


@pytest.mark.parametrize(
    ("name", "text", "code"),
    [
        ("list.csv", None, "not_found"),
        ("list.csv", "path,speaker,start,end\na.wav,Al,5,2\n", "malformed_file"),
        ("list.jsonl", '{"audio_filepath": "a.wav", "offset": "soon"}\n', "malformed_file"),
        ("cuts.jsonl", '{"id": "a", "tracks": []}\n', "unsupported"),
        ("wav.scp", "key-alone\n", "malformed_file"),
    ],
)
def test_an_error_keeps_its_path_and_remedy_apart(name, text, code, tmp_path):
    path = tmp_path / name
    if text:
        path.write_text(text)
    with pytest.raises(UserError) as raised:
        open_corpus(path)
    error = raised.value
    assert (error.code, error.path) == (code, str(path))
    assert error.remedy not in error.message
    assert str(tmp_path) not in error.message

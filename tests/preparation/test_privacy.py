"""A prepared corpus is its owner's alone, and takes the place of nobody's file."""

import pytest

from tfspk.base.errors import UserError
from tfspk.preparation.packing import Destination


@pytest.mark.parametrize("form", ["tfrecord", "kaldi"])
def test_prepared_audio_is_private(prepare, speech, out, form):
    prepare(speech, out, "--format", form, "--jobs", 1)
    public = {path.name for path in out.rglob("*") if path.stat().st_mode & 0o077}
    assert (out / "report.txt").exists()
    assert public <= {"rejected.csv", "tfspk-inputs.json"}


def test_work_in_progress_is_private_and_replaces_nothing(out):
    (destination := Destination(out)).begin({})
    assert not destination.parts.parent.stat().st_mode & 0o077
    (destination.result / "report.txt").write_text("new")
    (out / "report.txt").write_text("mine")
    with pytest.raises(UserError, match=r"holds report\.txt"):
        destination.finish()
    (out / "report.txt").rename(out / "mine.txt")
    assert not Destination(out).begin({})
    assert [(out / name).read_text() for name in ("mine.txt", "report.txt")] == ["mine", "new"]

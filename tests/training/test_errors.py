"""Training's errors carry a code, a path and a remedy that a program can use."""

import pytest

from tests.training.harness import train
from tfspk import UserError
from tfspk.training.run_folder import RunFolder


def test_an_error_keeps_its_path_and_remedy_apart_from_its_message(tiny_run, voices):
    with pytest.raises(UserError) as caught:
        train(tiny_run, voices, {"encoder.channels": 24})
    error = caught.value
    assert (error.code, error.path) == ("wrong_model", str(tiny_run))
    assert "`restart=True`" in error.remedy
    assert "restart" not in error.message and str(tiny_run) not in error.message


def test_an_error_about_a_corpus_has_a_path_only_if_the_corpus_has_one(tmp_path, voices):
    speaker = next(voices.iterdir())
    (tmp_path / "one").mkdir()
    (tmp_path / "one" / speaker.name).symlink_to(speaker)
    pairs = [(clip, speaker.name) for clip in speaker.rglob("*.wav")]
    for data, path in [(tmp_path / "one", str(tmp_path / "one")), (pairs, None)]:
        with pytest.raises(UserError, match="one speaker only") as caught:
            train(tmp_path / "run", data)
        assert (caught.value.code, caught.value.path) == ("not_enough_data", path)


def test_a_second_trainer_gets_a_code_a_path_and_a_remedy(tmp_path):
    first, second = RunFolder(tmp_path), RunFolder(tmp_path)
    with first.locked(), pytest.raises(UserError) as caught, second.locked():
        pass
    error = caught.value
    assert (error.code, error.path) == ("busy", str(tmp_path))
    assert error.remedy == "Stop it, or use another `run`." and error.remedy not in error.message


def test_an_unknown_keyword_is_refused_with_a_suggestion(tmp_path, voices):
    with pytest.raises(TypeError, match=r"'replica'\. Did you mean 'replicas'"):
        train(tmp_path, voices, replica=2)

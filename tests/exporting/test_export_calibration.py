"""Which calibration an export gets, who may read it, and what becomes of one that it replaces."""

import shutil
import stat
from dataclasses import replace
from pathlib import Path

import pytest

import tfspk
from tfspk.artifacts.model_files import pack
from tfspk.artifacts.stored import EXPORT_CARD, StoredModel
from tfspk.cli import export as command
from tfspk.exporting import export
from tfspk.restoring.weights import read_weights
from tfspk.verification.calibration.calibration import Calibration
from tfspk.verification.calibration.storage import (
    CALIBRATION,
    calibration_inside,
    store_calibration,
)

STORED = Path(__file__).parents[1] / "stored"
both_forms = pytest.mark.parametrize("output", ["model", "model.onnx"])


@pytest.fixture(autouse=True)
def cards_only(monkeypatch, tmp_path):
    """Writers that store the card beside any graph, since the network does not matter here."""

    class Unbuilt:
        def __init__(self, card, weights, _source):
            self.card, self.params = card.with_weights(weights), card.params

    def write_file(task, path):
        shutil.copyfile(STORED / "2/export.onnx", path)
        shutil.rmtree(tmp_path / "card", ignore_errors=True)
        task.card.write(tmp_path / "card")
        pack(tmp_path / "card", path)

    monkeypatch.setattr(export, "restore_task", Unbuilt)
    monkeypatch.setattr(export, "compare_at_several_lengths", lambda *_: 0.0)
    monkeypatch.setitem(export.WRITERS, "onnx", write_file)
    monkeypatch.setitem(export.WRITERS, "savedmodel", lambda t, to: t.card.write(to / EXPORT_CARD))
    monkeypatch.chdir(tmp_path)
    shutil.copytree(STORED / "1/run", "run")
    Path("run", CALIBRATION).unlink()


@pytest.fixture
def with_cohort():
    run, calibration = StoredModel.open("run"), calibration_inside(STORED / "2/export.onnx")
    assert calibration.cohort
    fingerprint = run.card.with_weights(read_weights(run)[0]).fingerprint
    return replace(calibration, fingerprint=fingerprint)


def kept():
    return [Calibration.read(path) for path in sorted(Path().glob("model*.replaced-*"))]


@both_forms
@pytest.mark.parametrize("over_a_public_one", [False, True])
def test_a_cohort_is_announced_and_private(output, over_a_public_one, with_cohort, caplog):
    if over_a_public_one:
        tfspk.export("run", output).path.chmod(0o755)
    with_cohort.write(Path("run", CALIBRATION))
    assert command.main(["run", "--output", output]) == 0
    holder = Path(output) if "." in output else Path(output, EXPORT_CARD, CALIBRATION)
    assert stat.S_IMODE(holder.stat().st_mode) == 0o600
    assert "holds embeddings of the voices of" in caplog.text


@both_forms
def test_without_the_cohort_no_threshold_that_needs_it_is_left(output, with_cohort, caplog):
    with_cohort.write(Path("run", CALIBRATION))
    tfspk.export("run", output)
    assert command.main(["run", "--output", output, "--no-cohort"]) == 0
    assert calibration_inside(Path(output)) is None and kept() == [with_cohort]
    assert "and with it the calibration" in caplog.text

    alone = replace(with_cohort, cohort=None)
    alone.write(Path("run", CALIBRATION))
    assert calibration_inside(tfspk.export("run", output, cohort=False).path) == alone


@both_forms
def test_the_same_weights_keep_theirs_and_one_that_is_replaced_is_kept(output, with_cohort):
    store_calibration(StoredModel.open(tfspk.export("run", output)), with_cohort)
    assert calibration_inside(tfspk.export("run", output).path) == with_cohort and kept() == []

    newer = replace(with_cohort, threshold=9.0)
    newer.write(Path("run", CALIBRATION))
    assert calibration_inside(tfspk.export("run", output).path) == newer and kept() == [with_cohort]

    assert calibration_inside(tfspk.export("run", output, node="pooling").path) is None
    assert kept() == [with_cohort, newer]


def test_a_calibration_that_cannot_be_read_is_not_replaced():
    file = tfspk.export("run", "model").path / EXPORT_CARD / CALIBRATION
    file.write_text('{"format_version": 99}')
    with pytest.raises(tfspk.UserError, match="could not be kept"):
        tfspk.export("run", "model")
    assert file.exists()

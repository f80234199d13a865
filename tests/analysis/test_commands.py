import csv

import numpy as np
import pytest
from matplotlib.image import imread

import tfspk
from tests.commands import refusal, result, run
from tests.tiny import cosine
from tests.training.harness import flags_for, history_of
from tfspk.analysis.pictures import plot
from tfspk.analysis.rate_finder import sweep
from tfspk.artifacts.stored import StoredModel
from tfspk.restoring.weights import read_weights
from tfspk.training.step import TrainStep

# ECAPA's attention reads the global context once here, and once a frame as published.
CONTEXT_SAVING = 199 * 3072 * 128 / 1e9


def is_a_drawing(path):
    return imread(path).std() > 0.05


def test_the_sweep_stops_at_divergence_and_suggests_a_rate_below_the_best():
    asked = []

    def loss_at(number, rate):
        asked.append(rate)
        return 1 + abs(np.log10(rate / 0.01))

    found = sweep(loss_at, list(np.logspace(-5, 5, 101)), 1)
    assert found.diverged
    assert 10 < asked[-1] < 100
    assert 0.001 <= found.suggestion < 0.003


def test_find_lr_writes_a_table_and_a_plot_and_leaves_the_model_alone(
    capsys, tmp_path, voices, tiny_run, monkeypatch
):
    shares, take = set(), TrainStep.__call__
    monkeypatch.setattr(
        TrainStep, "__call__", lambda step, at: shares.add(at.share) or take(step, at)
    )
    before = {path: path.stat().st_mtime_ns for path in tiny_run.rglob("*")}
    flags = [*flags_for(tmp_path, voices)[:4], "--init-from", tiny_run, "--factor", 1.5]
    found = result(capsys, "find-lr", *flags, "--output", tmp_path / "rates")
    table = np.loadtxt(tmp_path / "rates.tsv", skiprows=1)
    assert found["diverged"]
    assert shares == {1}  # The margin is fully on.
    assert table[:3, 1] == pytest.approx([1e-5, 1.5e-5, 2.25e-5])
    assert table[-1, 3] > 1.5 * table[:, 3].min()
    assert is_a_drawing(tmp_path / "rates.png")
    assert before == {path: path.stat().st_mtime_ns for path in tiny_run.rglob("*")}


def test_inspect_counts_a_models_weights_and_operations(capsys, tiny_run):
    found = result(capsys, "inspect", tiny_run)
    kernels = [3 * 16 * 16, 16 * 16, 32 * 8]
    assert found["trainable"] == sum(kernels) + 16 + 16 + 8
    assert found["multiply_adds"] == 196 * (kernels[0] + kernels[1]) + kernels[2]
    assert "encoder/layer1/conv/kernel" in run(capsys, "inspect", tiny_run, "--weights").out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "published"),
    [("xvector", 0.53), ("ecapa", 1.04 - CONTEXT_SAVING), ("resnet34", 4.55)],
)
def test_multiply_adds_equal_the_published_ones(capsys, recipe, published):
    found = result(capsys, "inspect", recipe)["multiply_adds"]
    assert found / 1e9 == pytest.approx(published, rel=0.02)


def test_inspect_gives_each_clips_angle_to_its_class_and_a_picture(
    capsys, tmp_path, voices, tiny_run
):
    model, data = tfspk.load(tiny_run), voices  # Two of the eight were held out.
    rows = [f"{label},{'$x^$' if n % 2 else 'north'}\n" for n, label in enumerate(model.labels)]
    (people := tmp_path / "people.csv").write_text("speaker,accent\n" + "".join(rows))
    outputs = ["--angles", tmp_path / "angles.csv", "--tsne", tmp_path / "map.png"]
    found = result(capsys, "inspect", tiny_run, data, *outputs, "--metadata", people, "--by=accent")

    with (tmp_path / "angles.csv").open(encoding="utf-8-sig") as file:
        _, *angles = csv.reader(file)
    assert len(angles) == 24
    assert angles == sorted(angles, key=lambda row: -float(row[2]))
    clip, label, angle = angles[0]
    weights = read_weights(StoredModel.open(tiny_run))[0]
    vector = weights["objective/class_vectors"][:, model.labels.index(label)]
    assert float(angle) == pytest.approx(np.arccos(cosine(model.embed(data / clip), vector)), 1e-3)
    assert is_a_drawing(tmp_path / "map.png")
    assert result(capsys, "inspect", tiny_run, data, "--untrained")["loss"] != found["loss"]


def test_plot_draws_the_history(capsys, tmp_path, tiny_run):
    figure = plot(tiny_run, tmp_path / "curves.png").figure
    drawn = figure.axes[0].lines[0].get_ydata()
    assert list(drawn) == [line["train_loss"] for line in history_of(tiny_run)]
    run(capsys, "plot", tiny_run, "--output", tmp_path / "again.png")
    assert is_a_drawing(tmp_path / "again.png")
    assert "is not a run" in refusal(capsys, "plot", tmp_path)

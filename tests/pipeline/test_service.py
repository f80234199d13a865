import time

import pytest

from tests.commands import refusal
from tests.processes import free_addresses
from tests.training.harness import flags_for, history_of


def test_a_dispatcher_that_is_not_there_is_reported(capsys, tmp_path, prepared_voices):
    (address,) = free_addresses(1)
    flags = flags_for(tmp_path / "run", prepared_voices)
    assert f"answers at {address}" in refusal(capsys, "train", *flags, "--data-service", address)
    assert "HOST:PORT" in refusal(capsys, "train", *flags, "--data-service", "5050")
    assert "No dispatcher" in refusal(capsys, "data-service", "worker", "--dispatcher", address)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_training_needs_a_data_worker_and_outlives_one(start, tmp_path, prepared_voices):
    (address,) = free_addresses(1)
    warning = "unauthenticated and listens on every interface"
    start("data-service", "dispatcher", "--port", address.split(":")[1]).wait_for(warning)
    options = {"data.shuffle_buffer": 32, "augment.noise_probability": 0.5}
    options |= {"train.max_epochs": 10_000, "train.steps_per_epoch": 20}
    flags = flags_for(run := tmp_path / "run", prepared_voices, options)
    trainer = start("train", *flags, "--data-service", address).wait_for("once it has a worker")
    time.sleep(3)
    assert history_of(run) == []

    worker = ("data-service", "worker", "--dispatcher", address, "--host", "127.0.0.1")
    first, second = (process.wait_for(warning) for process in [start(*worker), start(*worker)])
    trainer.wait_for("epoch 2 ")
    first.kill()
    trainer.wait_for(f"epoch {len(history_of(run)) + 5} ")

    second.kill()
    time.sleep(10)  # Until the batches in hand are used up.
    trainer.popen.terminate()
    assert "Saved at step" in trainer.ends_with(143)
    history = history_of(run)
    assert history[-1]["train_loss"] < history[0]["train_loss"]

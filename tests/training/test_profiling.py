from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

from tests.training.harness import assert_identical, flags_for, newest_tensors, train
from tfspk.cli import train as train_command


def profiles_in(run):
    return list((run / "tensorboard" / "train" / "plugins" / "profile").glob("*/*.xplane.pb"))


def test_a_profile_holds_five_warm_steps_and_changes_no_weight(tmp_path, voices, tiny_run):
    run = tmp_path / "run"
    assert train_command.main([*flags_for(run, voices), "--profile"]) == 0
    (file,) = profiles_in(run)
    plane = next(plane for plane in XSpace.FromString(file.read_bytes()).planes if plane.lines)
    events = [event for line in plane.lines for event in line.events]
    steps = [
        stat.int64_value or stat.uint64_value
        for event in events
        for stat in event.stats
        if plane.stat_metadata[stat.metadata_id].name == "step_num"
    ]
    assert sorted(steps) == [3, 4, 5, 6, 7]
    assert any("MatMul" in event.name for event in plane.event_metadata.values())
    assert_identical(newest_tensors(run), newest_tensors(tiny_run))
    assert not profiles_in(tiny_run)


def test_a_run_too_short_to_profile_says_so(tmp_path, voices, caplog):
    short = {"train.max_epochs": 1, "train.steps_per_epoch": 2}
    run = train(tmp_path / "run", voices, short, profile=True)
    assert "No profile was taken" in caplog.text
    assert not profiles_in(run.path)

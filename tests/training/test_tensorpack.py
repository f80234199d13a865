"""What `--init-from` makes of an `.npz` file."""

import numpy as np
import pytest

from tfspk.base.errors import UserError
from tfspk.training.initial_model import open_initial_model

KERNEL = np.arange(54, dtype=np.float32).reshape(3, 3, 3, 2)


def saved(folder, arrays):
    np.savez_compressed(folder / "resnet.npz", **arrays)
    return folder / "resnet.npz"


@pytest.mark.parametrize(
    ("name", "array"),
    [
        ("conv0/W:0", KERNEL),
        ("conv0/W", np.asfortranarray(KERNEL, ">f8")),
        ("conv0/weights", KERNEL[np.newaxis]),
    ],
)
def test_a_kernel_is_read_under_either_name_and_inflated_or_not(name, array, tmp_path):
    pickled = {"notes": np.array([{}], object)}
    weights = open_initial_model(saved(tmp_path, {name: array} | pickled)).arrays
    assert list(weights) == ["notes", "encoder/stem/conv/kernel"] and not weights["notes"].size
    np.testing.assert_array_equal(weights["encoder/stem/conv/kernel"], KERNEL, strict=True)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({}, r"holds the arrays \(none\)"),
        ({"X_train": KERNEL}, "holds the arrays X_train. For `init_from`"),
        ({"conv0/W:0": np.array([{}], object)}, "conv0/W:0 is pickled"),
        ({"conv0/W:0": np.array(["a"])}, "conv0/W:0 is of <U1"),
        ({"conv0/W:0": KERNEL * np.nan}, "conv0/W:0 holds nan"),
        ({"conv0/b": np.array([1e300])}, r"conv0/b holds 1e\+300"),
        ({"conv0/bn/variance/EMA:0": -np.ones(2)}, "EMA:0 holds -1"),
        ({"conv0/W:0": KERNEL, "conv0/weights": KERNEL}, "both conv0/W:0 and conv0/weights"),
    ],
)
def test_other_content_is_refused(arrays, message, tmp_path):
    with pytest.raises(UserError, match=message):
        open_initial_model(saved(tmp_path, arrays))


def test_a_missing_or_cut_file_and_a_checkpoint_are_refused(tmp_path):
    with pytest.raises(UserError, match="Cannot read"):
        open_initial_model(tmp_path / "resnet.npz")
    path = saved(tmp_path, {"conv0/W:0": KERNEL})
    with pytest.raises(UserError, match="Drop `checkpoint`"):
        open_initial_model(path, "last")
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(UserError, match="truncated, damaged"):
        open_initial_model(path)

"""A small ResNet under tensorpack's names, and SeNoT-Net's layers on those weights in NumPy."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def random_resnet(channels, blocks, signals=3, pre_activation=False):
    random, arrays = np.random.default_rng(0), {}

    def norm(name, width):
        for weight in ("gamma", "variance/EMA"):
            arrays[f"{name}/bn/{weight}"] = random.uniform(0.5, 1.5, width)
        for weight in ("beta", "mean/EMA"):
            arrays[f"{name}/bn/{weight}"] = random.normal(0, 0.2, width)

    def conv(name, size, width_in, width, normed=True):
        deviation = (size * size * width_in) ** -0.5
        arrays[f"{name}/W"] = random.normal(0, deviation, (size, size, width_in, width))
        if normed:
            norm(name, width)

    conv("conv0", 3, signals, channels)
    width_in = channels
    for group, count in enumerate(blocks):
        width = channels * 2**group
        for block in range(count):
            name = f"group{group}/block{block}"
            conv(f"{name}/conv1", 3, width_in, width)
            conv(f"{name}/conv2", 3, width, width, not pre_activation)
            if width != width_in:
                conv(f"{name}/convshortcut", 1, width_in, width, not pre_activation)
            if pre_activation and block:
                norm(f"{name}/preact", width)
            width_in = width
        if pre_activation:
            norm(f"group{group}/bnlast", width)
    arrays |= {"linear/W": random.normal(size=(width, 1000)), "linear/b": np.zeros(1000)}
    return {f"{name}:0": array.astype(np.float32) for name, array in arrays.items()}


def last_maps(arrays, blocks, image):
    """Of one `[mels, frames, signals]` segment, with no neighbour modules."""

    def norm(name, maps):
        if f"{name}/bn/gamma:0" not in arrays:
            return maps
        gamma, beta, mean, variance = (
            arrays[f"{name}/bn/{each}:0"] for each in ("gamma", "beta", "mean/EMA", "variance/EMA")
        )
        return gamma * (maps - mean) / np.sqrt(variance + 1e-5) + beta

    def conv(name, maps, stride=1):
        kernel = arrays[f"{name}/W:0"]
        return norm(name, np.einsum("hwcij,ijcd->hwd", _windows(maps, len(kernel), stride), kernel))

    maps = _windows(relu(conv("conv0", image)), 3, 2).max(axis=(3, 4))
    for group, count in enumerate(blocks):
        for block in range(count):
            name, stride = f"group{group}/block{block}", 2 if group and not block else 1
            branch = relu(conv(f"{name}/conv1", relu(norm(f"{name}/preact", maps)), stride))
            shortcut = conv(f"{name}/convshortcut", maps, 2) if stride == 2 else maps
            total = shortcut + conv(f"{name}/conv2", branch)
            maps = relu(norm(f"group{group}/bnlast", total) if block == count - 1 else total)
    return maps


def relu(values):
    return np.maximum(values, 0)


def _windows(maps, size, stride):
    """With TensorFlow's "SAME" padding, whose odd zero goes at the end."""
    needed = [max((-(-n // stride) - 1) * stride + size - n, 0) for n in maps.shape[:2]]
    padded = np.pad(maps, [*[(n // 2, n - n // 2) for n in needed], (0, 0)])
    return sliding_window_view(padded, (size, size), axis=(0, 1))[::stride, ::stride]

"""Chooses the devices to train on."""

import tensorflow as tf

from tfspk.base.errors import UserError


def make_strategy(replicas: int | None) -> tf.distribute.Strategy:
    """`replicas` GPUs, or that many logical CPUs where there is none. None is every GPU."""
    gpus = tf.config.get_visible_devices("GPU")
    count = replicas or max(len(gpus), 1)
    if gpus and count > len(gpus):
        raise UserError(f"--replicas is {count}, but there are {len(gpus)} GPUs.")
    if gpus:
        return tf.distribute.MirroredStrategy([f"GPU:{number}" for number in range(count)])
    _split_cpu(count)
    return tf.distribute.MirroredStrategy([f"CPU:{number}" for number in range(count)])


def _split_cpu(count: int) -> None:
    cpu = tf.config.list_physical_devices("CPU")[0]
    if count <= len(tf.config.get_logical_device_configuration(cpu) or [cpu]):
        return
    try:
        devices = [tf.config.LogicalDeviceConfiguration() for _ in range(count)]
        tf.config.set_logical_device_configuration(cpu, devices)
    except RuntimeError as error:
        raise UserError(
            f"{count} replicas on a CPU must be asked for before TensorFlow has run anything. "
            "Start a new process."
        ) from error


def describe(strategy: tf.distribute.Strategy) -> str:
    count = strategy.num_replicas_in_sync
    kind = "GPU" if tf.config.get_visible_devices("GPU") else "CPU replica" if count > 1 else "CPU"
    return f"{count} {kind}{'s' * (count > 1)}"

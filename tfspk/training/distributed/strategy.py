"""Chooses TensorFlow's strategy for the devices and the workers."""

import logging
from collections.abc import Sequence
from functools import cache

import tensorflow as tf

from tfspk.base.errors import UserError, counted
from tfspk.base.system import unused_gpu
from tfspk.training.distributed.cluster import Devices, invalid_argument

log = logging.getLogger(__name__)


def claim_devices(devices: Devices) -> list[str]:
    """Sets up and names this worker's replicas: GPUs, or logical CPUs if there is no GPU."""
    if devices.gpus is not None:
        _show_only(devices.gpus)
    gpus = len(tf.config.get_visible_devices("GPU"))
    count = devices.replicas or max(gpus, 1)
    if gpus and count > gpus:
        raise invalid_argument(f"`replicas` is {count}, but there are {gpus} GPUs.")
    if devices.cluster.size > 1 and count != max(gpus, 1):
        raise invalid_argument(
            f"`replicas` is {count}, but with TF_CONFIG a worker has one replica for each of its "
            "GPUs, or one CPU.",
            "Choose GPUs with `gpus`.",
        )
    if not gpus:
        _split_cpu(count)
    return [f"{'GPU' if gpus else 'CPU'}:{number}" for number in range(count)]


def make_strategy(devices: Devices) -> tf.distribute.Strategy:
    own = claim_devices(devices)
    if not tf.config.list_physical_devices("GPU") and (remedy := unused_gpu()):
        log.warning("%s", remedy)
    return _across_workers() if devices.cluster.size > 1 else _mirrored(tuple(own))


@cache
def _mirrored(devices: tuple[str, ...]) -> tf.distribute.Strategy:
    """Cached, since a second strategy would reuse the first one's keys for other collectives."""
    return tf.distribute.MirroredStrategy(devices)


def describe(strategy: tf.distribute.Strategy) -> str:
    count, here = strategy.num_replicas_in_sync, len(strategy.extended.worker_devices)
    kind = "GPU" if tf.config.get_visible_devices("GPU") else "CPU replica" if count > 1 else "CPU"
    return counted(count, kind) + (f" in {count // here} workers" if count > here else "")


def _across_workers() -> tf.distribute.Strategy:
    """Left to itself, TensorFlow would send a GPU's gradients through the host, by gRPC."""
    ways = tf.distribute.experimental.CommunicationImplementation
    way = ways.NCCL if tf.config.get_visible_devices("GPU") else ways.RING
    options = tf.distribute.experimental.CommunicationOptions(implementation=way)
    try:
        return tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
    except RuntimeError as error:
        raise _too_late("Several workers") from error
    except tf.errors.OpError as error:
        raise UserError(
            f"Cannot join the workers in TF_CONFIG: {error.message.splitlines()[0]}.",
            "Check that this worker's port is free, and that the others are reachable and newly "
            "started.",
        ) from error


def _show_only(numbers: Sequence[int]) -> None:
    present = tf.config.list_physical_devices("GPU")
    if max(numbers) >= len(present):
        found = f"{len(present)}, numbered from 0" if present else "none"
        raise invalid_argument(f"`gpus` names GPU {max(numbers)}, but TensorFlow finds {found}.")
    try:
        tf.config.set_visible_devices([present[number] for number in numbers], "GPU")
    except RuntimeError as error:
        raise _too_late("A choice of GPUs") from error


def _split_cpu(count: int) -> None:
    cpu = tf.config.list_physical_devices("CPU")[0]
    if count <= len(tf.config.get_logical_device_configuration(cpu) or [cpu]):
        return
    try:
        devices = [tf.config.LogicalDeviceConfiguration() for _ in range(count)]
        tf.config.set_logical_device_configuration(cpu, devices)
    except RuntimeError as error:
        raise _too_late(f"{count} replicas on a CPU") from error


def _too_late(what: str) -> UserError:
    cause = f"{what} must be asked for before TensorFlow has run anything."
    return UserError(cause, "Start a new process.", code="unsupported")

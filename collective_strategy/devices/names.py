"""Names and checks a worker's devices.

Only `full_names` makes TensorFlow start its devices, so that NCCL can take its memory first.
"""

import collections
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import tensorflow as tf

from collective_strategy.compat import _tf
from collective_strategy.devices import gpu_sharing, gpu_visibility
from collective_strategy.devices.gpu_visibility import Gpus
from collective_strategy.logs import warn_once

Device: TypeAlias = str | tf.DeviceSpec | tf.config.LogicalDevice


def check_devices(devices: Iterable[Device]) -> tuple[str, ...]:
    """Checks the devices that the user named, and returns their short names, such as "GPU:0"."""
    if isinstance(devices, str):
        raise ValueError(f"`devices` must be a list, such as [{devices!r}], not a string.")
    names: list[str] = []
    for device in _within_share(list(devices)):
        name = _checked_name(device)
        if name in names:
            raise ValueError(f"`devices` names {name} more than once.")
        names.append(name)
    if not names:
        raise ValueError(
            "`devices` is empty. Leave it out to use this worker's GPUs, else its CPU."
        )
    return tuple(names)


def full_names(names: Sequence[str]) -> tuple[str, ...]:
    """Starts TensorFlow's devices, checks that these are among them, and returns full names."""
    _tf.context.ensure_initialized()
    return tuple(_tf.device_util.canonicalize(_checked_name(name)) for name in names)


def names_on(gpus: Gpus) -> tuple[str, ...]:
    """Returns the short names of the logical devices on these physical ones."""
    return tuple(f"GPU:{index}" for index, gpu in enumerate(_backing_gpus()) if gpu in gpus)


def gpus_behind(names: Sequence[str]) -> Gpus:
    """Returns the physical GPU of each logical GPU among `names`."""
    backing = _backing_gpus()
    return [backing[tf.DeviceSpec.from_string(name).device_index] for name in filter(is_gpu, names)]


def short_name(device: str) -> str:
    spec = tf.DeviceSpec.from_string(device)
    return f"{spec.device_type}:{spec.device_index}"


def native_name(device: str) -> str:
    """Names a GPU by its CUDA ordinal, which differs once GPUs are hidden or split."""
    if not is_gpu(device):
        return short_name(device)
    return f"GPU:{gpu_visibility.ordinal_of(*gpus_behind([device]))}"


def device_on(gpu: int | None) -> str:
    """Returns TensorFlow's name for the GPU of this CUDA ordinal, or for the CPU if it is None."""
    if not _is_eager():  # A session's visible_device_list makes its GPU the first.
        return "/device:CPU:0" if gpu is None else "/device:GPU:0"
    _tf.context.ensure_initialized()  # Else listing the GPUs would keep them all visible.
    if gpu is None:
        return "/device:CPU:0"
    for device in tf.config.list_logical_devices("GPU"):
        if native_name(device.name) == f"GPU:{gpu}":
            return str(device.name)
    raise ValueError(
        f"This worker communicates through GPU {gpu}, which TensorFlow has been told not to use. "
        "Pick the GPU by hvd.local_rank(), or give each worker its own CUDA_VISIBLE_DEVICES."
    )


def is_gpu(device: str) -> bool:
    return tf.DeviceSpec.from_string(device).device_type == "GPU"


def _backing_gpus() -> Gpus:
    """Returns the physical GPU of each logical one."""
    return _once_for_each_logical(tf.config.get_visible_devices("GPU"))


def _once_for_each_logical(
    physical: Iterable[tf.config.PhysicalDevice],
) -> list[tf.config.PhysicalDevice]:
    """Repeats each physical device once for each logical device that it is split into."""
    return [
        each for each in physical for _ in tf.config.get_logical_device_configuration(each) or [0]
    ]


def _within_share(devices: list[Device]) -> Sequence[Device]:
    """Renumbers GPUs for a program that names them as they were before the others were hidden."""
    if not gpu_visibility.is_narrowed():
        return devices
    before = len(_once_for_each_logical(gpu_visibility.gpus_before_narrowing()))
    own = [f"GPU:{index}" for index in range(len(_backing_gpus()))]
    former = {_canonical(f"GPU:{index}") for index in range(before)}
    named = [_canonical(device) for device in devices]
    if not (former.issuperset(named) and len(set(named)) == len(named) <= len(own)):
        return devices
    if set(named) <= set(map(_canonical, own)):
        return devices
    chosen = own[: len(named)]
    warn_once(
        f"`devices` names {', '.join(short_name(str(name)) for name in named)}, but TensorFlow has "
        f"started with only this worker's share of the GPUs, so it uses {', '.join(chosen)} "
        f"(CUDA's {', '.join(map(native_name, chosen))}). To choose GPUs yourself, call "
        "tf.config.set_visible_devices before any TensorFlow op."
    )
    return chosen


def _checked_name(device: Device) -> str:
    """Returns the device's short name, or raises a ValueError with advice if it is unknown."""
    known, name = _known_devices(), _canonical(device)
    spec = tf.DeviceSpec.from_string(name or "")
    is_local = spec.job in (None, "localhost")
    # A v1 session sets its own number of CPUs, later.
    if name and (name in known or (spec.device_type == "CPU" and is_local and not _is_eager())):
        return short_name(name)
    advice = ""
    if not is_local:
        advice = " Name only local devices; each worker lists its own."
    elif spec.device_type == "CPU":
        advice = " tf.config.set_logical_device_configuration makes more CPU devices."
    elif spec.device_type == "GPU" and gpu_visibility.is_narrowed():
        advice = (
            " The host's other GPUs were left to its other workers. To choose GPUs yourself, call "
            "tf.config.set_visible_devices before any TensorFlow op."
        )
    elif spec.device_type == "GPU" and (problem := gpu_sharing.missing_gpus_problem()):
        advice = f" {problem}"
    raise ValueError(
        f"Unknown device {device!r}: this worker has {', '.join(map(short_name, known))}.{advice}"
    )


def _known_devices() -> list[str]:
    """Returns the full names of the devices that TensorFlow has, or will have once started."""
    if gpu_visibility.have_devices_started():
        names = [each.name for each in tf.config.list_logical_devices()]
    else:
        backing = _once_for_each_logical(tf.config.get_visible_devices())
        counts = collections.Counter(each.device_type for each in backing)
        names = [f"/device:{kind}:{index}" for kind in counts for index in range(counts[kind])]
    return [str(_canonical(name)) for name in names]


def _canonical(device: Device) -> str | None:
    """Returns the device's full name, or None if `device` does not name one."""
    text = device.name if isinstance(device, tf.config.LogicalDevice) else device
    text = text.to_string() if hasattr(text, "to_string") else text
    try:
        spec = tf.DeviceSpec.from_string(text)
        if not spec.device_type:
            return None
        if gpu_visibility.have_devices_started() or not _is_eager():
            return _tf.device_util.canonicalize(spec.to_string())
    except (ValueError, AttributeError, TypeError, AssertionError):
        return None
    # What `canonicalize` would say, had it not to start the devices to learn the job's name.
    return tf.DeviceSpec("localhost", 0, 0, "CPU", 0).make_merged_spec(spec).to_string()


def _is_eager() -> bool:
    return tf.compat.v1.executing_eagerly_outside_functions()

"""Hides other workers' GPUs from TensorFlow, at the last moment before it starts its devices.

TensorFlow starts them for its first op of any kind, and takes nearly all the memory of each GPU
that it sees. That may be long before this worker's rendezvous with the others.
"""

import ctypes
import dataclasses
import os
import threading
from collections.abc import Callable
from typing import TypeAlias

import tensorflow as tf

from collective_strategy.cluster import host_gpus
from collective_strategy.compat import _tf, patching
from collective_strategy.compat.patches import Occasion

Gpus: TypeAlias = list[tf.config.PhysicalDevice]


@dataclasses.dataclass
class _Plan:
    """Records which GPUs are to be hidden when the devices start, and what has been done so far."""

    choose: Callable[[Gpus], Gpus] | None = None  # Picks those to keep among all of the host's.
    after_start: Callable[[], None] | None = None
    before_narrowing: Gpus | None = None
    were_gpus_chosen: bool = False


_plan = _Plan()
_lock = threading.RLock()


def have_devices_started() -> bool:
    return _tf.context.context()._context_handle is not None


def is_narrowed() -> bool:
    """Whether this module has hidden any GPU from TensorFlow."""
    return _plan.before_narrowing is not None


def were_gpus_chosen() -> bool:
    """Whether tf.config.set_visible_devices has been told which GPUs to use, be it all or none."""
    all_visible = tf.config.get_visible_devices("GPU") == tf.config.list_physical_devices("GPU")
    return _plan.were_gpus_chosen or not all_visible


def gpus_before_narrowing() -> Gpus:
    """Returns the GPUs that TensorFlow would see, had this module hidden none."""
    return _plan.before_narrowing or tf.config.get_visible_devices("GPU")


def narrow(kept: Gpus) -> None:
    """Hides all GPUs but `kept`, now. The devices must not have started."""
    before = gpus_before_narrowing()
    if kept != before:
        tf.config.set_visible_devices(kept, "GPU")
        _plan.before_narrowing = before
        patching.install(Occasion.GPUS_HIDDEN)


def narrow_to_expected_share() -> None:
    """Plans to keep the share that the cluster manager's variables imply, without starting CUDA.

    This is the one thing that an import does, and only in a worker that shares a host with GPUs:
    the program's first op may come before its strategy.
    """

    def choose(gpus: Gpus) -> Gpus:
        return [gpus[each] for each in host_gpus.expected_share(len(gpus)) or range(len(gpus))]

    planned_after_rendezvous = _plan.after_start is not None
    if host_gpus.may_share_gpus() and _may_have_gpus() and not planned_after_rendezvous:
        narrow_at_start(choose)


def _may_have_gpus() -> bool:
    """Whether NVIDIA's driver is installed, and has not been told to show no GPU."""
    try:
        return os.environ.get("CUDA_VISIBLE_DEVICES") != "" and bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return False


def narrow_at_start(
    choose: Callable[[Gpus], Gpus], after_start: Callable[[], None] | None = None
) -> None:
    """Plans to keep the GPUs that `choose` picks, unless the program first picks its own.

    `after_start` is called once the devices have started, which may be at once.
    """
    if have_devices_started():
        if after_start:
            after_start()
        return
    _plan.choose, _plan.after_start = choose, after_start
    patching.install(Occasion.GPUS_TO_HIDE)
    patching.install(Occasion.GPUS_HIDDEN)


def cancel_narrowing() -> None:
    """Drops the plan to hide GPUs. Those that are hidden already stay hidden."""
    _plan.choose = None


def _follow_plan() -> None:
    """Hides GPUs as planned, unless it is too late or the program has chosen its own."""
    with _lock:
        choose, _plan.choose = _plan.choose, None
        if choose and not have_devices_started() and not were_gpus_chosen():
            narrow(choose(tf.config.get_visible_devices("GPU")))


def note_choice(
    original: patching.Original,
    context: _tf.context.Context,
    devices: tf.config.PhysicalDevice | list[tf.config.PhysicalDevice],
    device_type: str | None = None,
) -> None:
    """Notes that the program chose its GPUs, as a choice that hides none leaves no other trace."""
    original(context, devices, device_type)
    _plan.were_gpus_chosen |= device_type in (None, "GPU")


def start_devices(original: patching.Original, context: _tf.context.Context) -> None:
    """Hides the GPUs just before TensorFlow starts its devices, and then calls `after_start`."""
    if context._initialized:  # Every eager op comes through here.
        return
    _follow_plan()
    original(context)
    after_start, _plan.after_start = _plan.after_start, None
    if after_start:
        after_start()


def list_logical_devices(
    original: patching.Original, context: _tf.context.Context, device_type: str | None = None
) -> list[tf.config.LogicalDevice]:
    """Keeps all GPUs visible to a program that lists them, which may pick one by local rank."""
    if device_type in (None, "GPU"):
        cancel_narrowing()
    return original(context, device_type)


def start_session(
    original: patching.Original,
    session: _tf.BaseSession,
    target: str = "",
    graph: tf.Graph | None = None,
    config: tf.compat.v1.ConfigProto | None = None,
) -> None:
    """Hides the GPUs from a v1 session, whose ConfigProto knows nothing of tf.config."""
    if config is None:  # The session then takes tf.config's.
        _follow_plan()
    elif isinstance(config, tf.compat.v1.ConfigProto):
        config = _narrowed(config)
    original(session, target, graph, config)


def list_local_devices(
    original: patching.Original, session_config: tf.compat.v1.ConfigProto | None = None
) -> list[object]:
    """Hides the GPUs from `device_lib`, which knows nothing of tf.config."""
    return original(_narrowed(session_config or tf.compat.v1.ConfigProto()))


def _narrowed(config: tf.compat.v1.ConfigProto) -> tf.compat.v1.ConfigProto:
    """Returns a copy of `config` that lists only the kept GPUs, unless it makes its own choice."""
    options = config.gpu_options
    if options.visible_device_list or options.experimental.virtual_devices:
        return config
    _follow_plan()
    if not is_narrowed():
        return config
    copy = tf.compat.v1.ConfigProto()
    copy.CopyFrom(config)
    kept = tf.config.get_visible_devices("GPU")
    copy.gpu_options.visible_device_list = ",".join(str(ordinal_of(gpu)) for gpu in kept)
    return copy


def ordinal_of(gpu: tf.config.PhysicalDevice) -> int:
    """Returns CUDA's number for the GPU, which stays the same when others are hidden."""
    return int(gpu.name.rpartition(":")[2])

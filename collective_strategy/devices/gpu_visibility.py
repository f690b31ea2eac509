"""Hides other workers' GPUs from TensorFlow, at the last moment before it starts its devices.

TensorFlow starts them for its first op of any kind, and takes nearly all the memory of each GPU
that it sees. That may be long before this worker meets the others.
"""

import dataclasses
import threading
from collections.abc import Callable
from typing import TypeAlias

import tensorflow as tf

from collective_strategy.cluster import host_gpus
from collective_strategy.compat import _tf, patching

Gpus: TypeAlias = list[tf.config.PhysicalDevice]


@dataclasses.dataclass
class _Plan:
    choose: Callable[[Gpus], Gpus] | None = None  # Picks those to keep among all of the host's.
    after_start: Callable[[], None] | None = None
    before_narrowing: Gpus | None = None
    were_gpus_chosen: bool = False


_plan = _Plan()
_lock = threading.RLock()


def have_devices_started() -> bool:
    return _tf.context.context()._context_handle is not None


def is_narrowed() -> bool:
    return _plan.before_narrowing is not None


def were_gpus_chosen() -> bool:
    """Whether tf.config.set_visible_devices has been told which GPUs to use, be it all or none."""
    all_visible = tf.config.get_visible_devices("GPU") == tf.config.list_physical_devices("GPU")
    return _plan.were_gpus_chosen or not all_visible


def gpus_before_narrowing() -> Gpus:
    return _plan.before_narrowing or tf.config.get_visible_devices("GPU")


def narrow(kept: Gpus) -> None:
    """Hides the other GPUs now. The devices must not have started."""
    before = gpus_before_narrowing()
    if kept != before:
        tf.config.set_visible_devices(kept, "GPU")
        _plan.before_narrowing = before
        _install_session_hooks()


def narrow_to_launchers_share() -> None:
    """Plans to keep the share that the launcher's variables imply. It does not touch CUDA."""

    def choose(gpus: Gpus) -> Gpus:
        return [gpus[each] for each in host_gpus.expected_share(len(gpus)) or range(len(gpus))]

    planned_after_joining = _plan.after_start is not None
    if host_gpus.may_share_gpus() and not planned_after_joining:
        narrow_at_start(choose)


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
    patching.wrap(_tf.context.Context, "ensure_initialized", _start_devices)
    patching.wrap(_tf.context.Context, "list_logical_devices", _list_logical_devices)
    _install_session_hooks()


def cancel_narrowing() -> None:
    _plan.choose = None


def _follow_plan() -> None:
    with _lock:
        choose, _plan.choose = _plan.choose, None
        if choose and not have_devices_started() and not were_gpus_chosen():
            narrow(choose(tf.config.get_visible_devices("GPU")))


def _set_visible_devices(
    original: patching.Original,
    context: _tf.context.Context,
    devices: tf.config.PhysicalDevice | list[tf.config.PhysicalDevice],
    device_type: str | None = None,
) -> None:
    """Notes the call, because a choice that hides nothing leaves no other trace."""
    original(context, devices, device_type)
    _plan.were_gpus_chosen |= device_type in (None, "GPU")


patching.wrap(_tf.context.Context, "set_visible_devices", _set_visible_devices)


def _start_devices(original: patching.Original, context: _tf.context.Context) -> None:
    if context._initialized:  # Every eager op comes through here.
        return
    _follow_plan()
    original(context)
    after_start, _plan.after_start = _plan.after_start, None
    if after_start:
        after_start()


def _list_logical_devices(
    original: patching.Original, context: _tf.context.Context, device_type: str | None = None
) -> list[tf.config.LogicalDevice]:
    """A program that asks for the GPUs may be about to pick one by its local rank."""
    if device_type in (None, "GPU"):
        cancel_narrowing()
    return original(context, device_type)


def _install_session_hooks() -> None:
    """These two start devices of their own, from a ConfigProto that knows nothing of tf.config."""
    patching.wrap(_tf.BaseSession, "__init__", _start_session)
    patching.wrap(_tf.device_lib, "list_local_devices", _list_local_devices)


def _start_session(
    original: patching.Original,
    session: _tf.BaseSession,
    target: str = "",
    graph: tf.Graph | None = None,
    config: tf.compat.v1.ConfigProto | None = None,
) -> None:
    if config is None:  # The session then takes tf.config's.
        _follow_plan()
    elif isinstance(config, tf.compat.v1.ConfigProto):
        config = _narrowed(config)
    original(session, target, graph, config)


def _list_local_devices(
    original: patching.Original, session_config: tf.compat.v1.ConfigProto | None = None
) -> list[object]:
    return original(_narrowed(session_config or tf.compat.v1.ConfigProto()))


def _narrowed(config: tf.compat.v1.ConfigProto) -> tf.compat.v1.ConfigProto:
    """A copy that lists only the GPUs that are kept, unless `config` makes its own choice."""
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
    """CUDA's number for it, which stays the same when other GPUs are hidden."""
    return int(gpu.name.rpartition(":")[2])

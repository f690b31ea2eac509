"""Brings a strategy's workers together, settles their devices, and forms their group."""

import contextlib
from collections.abc import Iterator

import tensorflow as tf

from collective_strategy import native
from collective_strategy.cluster import Cluster, settings
from collective_strategy.compat import _tf
from collective_strategy.cross_device import Group, form_group
from collective_strategy.cross_device.launcher import GroupSettings
from collective_strategy.cross_device.shared_errors import open_reports, report
from collective_strategy.devices import gpu_sharing
from collective_strategy.devices.names import full_names, gpus_behind, is_gpu, names_on, native_name
from collective_strategy.errors import blame, disagreement
from collective_strategy.logs import warn_once

# How long a worker with bad arguments waits for the others, to tell them before it raises.
_REPORTING_SECONDS = 15


@contextlib.contextmanager
def telling_other_workers(cluster: Cluster) -> Iterator[None]:
    """Passes an error in the block on to the workers that are in `connect`, and raises it."""
    try:
        yield
    except (ValueError, TypeError, RuntimeError) as error:
        with contextlib.suppress(native.Error, ValueError):
            patience = min(_REPORTING_SECONDS, settings.startup_timeout())
            cluster.rendezvous(patience).exchange(report(error))
        raise


def connect(
    cluster: Cluster,
    named: tuple[str, ...] | None,
    transport: str,
    options: _tf.Options,
    shard_optimizer: bool,
) -> tuple[Group, int]:
    """Returns the job's group, and this worker's number among those on its host.

    Args:
        named: The short names of this worker's devices, if the program has chosen them.
    """
    with _as_tensorflow_errors():
        job = cluster.rendezvous()
        reports = enumerate(job.exchange(report(repr(shard_optimizer).encode())))
        first, *others = open_reports(reports, "cannot make its strategy", ValueError)
        for rank, theirs in enumerate(others, 1):
            if theirs != first:
                message = f"rank 0 has shard_optimizer={first.decode()}, and rank {rank} has not."
                raise disagreement(rank, message)
        names = _settle_devices(job, named)
        communicators = _open_communicators(job, names, transport, options)
    # Only now, so that TensorFlow's allocator takes what NCCL has left of each GPU.
    devices = full_names(names)
    group = form_group(communicators, devices.__getitem__, GroupSettings(options=options))
    for launcher in group.launchers:
        launcher.start()
    return group, job.local_rank


def _settle_devices(job: native.Job, named: tuple[str, ...] | None) -> tuple[str, ...]:
    """Returns the short names of this worker's devices. All workers must call it."""
    share = gpu_sharing.take_share(job, wanted=named is None)
    names = named or names_on(share) or ("CPU:0",)
    own = gpus_behind(names)
    others = gpu_sharing.find_others_gpus(job, own)
    if named:
        remedy = "Instead of naming `devices`, call tf.config.set_visible_devices first"
    else:
        remedy = "Create the strategy before TensorFlow runs an op or lists its logical devices"
        gpu_sharing.warn_if_idle(own, others)
        gpu_sharing.warn_if_gpus_are_missing()
    gpu_sharing.warn_if_visible(others, remedy)
    return names


def _open_communicators(
    job: native.Job, devices: tuple[str, ...], transport: str, options: _tf.Options
) -> list[native.Communicator]:
    if transport == "auto" and job.num_workers == len(devices) == 1:
        transport = "shm"  # A lone replica has no use for NCCL.
    timeout = {"timeout": options.timeout_seconds} if options.timeout_seconds else {}
    communicators = job.connect(list(map(native_name, devices)), transport=transport, **timeout)
    if transport == "auto" and communicators[0].gpu is None and any(map(is_gpu, devices)):
        warn_once(
            f"GPU tensors will go through host memory, which is slower than NCCL, "
            f"because {job.transport_reason}"
        )
    return communicators


@contextlib.contextmanager
def _as_tensorflow_errors() -> Iterator[None]:
    """Makes a failed start-up raise what a failed collective would."""
    try:
        yield
    except native.InvalidError as error:
        raise blame(ValueError(str(error)), error.cause, error.worker) from None
    except native.Error as error:
        is_late = isinstance(error, native.DeadlineError)
        kind = tf.errors.DeadlineExceededError if is_late else tf.errors.UnavailableError
        raise blame(kind(None, None, str(error)), error.cause, error.worker) from None

"""Brings a strategy's workers together, settles their devices, and forms their group."""

import contextlib
import functools
from collections.abc import Iterator

import tensorflow as tf

from collective_strategy import native
from collective_strategy.cluster import Cluster, settings
from collective_strategy.cluster.elastic.leading import RegroupingError
from collective_strategy.cluster.elastic.member import Member, member_of
from collective_strategy.compat import _tf
from collective_strategy.cross_device import Group, form_group
from collective_strategy.cross_device.launcher import GroupSettings
from collective_strategy.cross_device.regrouping import Regrouper, as_op_error
from collective_strategy.cross_device.shared_errors import open_reports, report
from collective_strategy.devices import gpu_sharing
from collective_strategy.devices.names import full_names, gpus_behind, is_gpu, names_on, native_name
from collective_strategy.elastic.journal import Journal
from collective_strategy.errors import blame, disagreement
from collective_strategy.logs import warn_once

# How long a worker with bad arguments waits for the others, to tell them before it raises.
_REPORTING_SECONDS = 15
_PATIENCE_SECONDS = 1800  # A collective's default timeout.
# The group of an elastic job, and the arguments that it was formed with.
_elastic_groups: dict[Member, tuple[Regrouper, object]] = {}


@contextlib.contextmanager
def telling_other_workers(cluster: Cluster) -> Iterator[None]:
    """Passes an error in the block on to the workers that are in `connect`, and raises it."""
    try:
        yield
    except (ValueError, TypeError, RuntimeError) as error:
        with contextlib.suppress(native.Error, ValueError):
            patience = min(_REPORTING_SECONDS, settings.startup_timeout())
            if not settings.min_workers():  # An elastic job's workers meet in another way.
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
    member = member_of(cluster)
    arguments = named, transport, options.bytes_per_pack, options.timeout_seconds
    if member and member in _elastic_groups:
        return _reused(member, arguments)
    with _as_tensorflow_errors():
        # A newcomer is a job of its own, until it has come to where the others are.
        job = (member.found() or native.Job()) if member else cluster.rendezvous()
        reports = enumerate(job.exchange(report(repr(shard_optimizer).encode())))
        first, *others = open_reports(reports, "cannot make its strategy", ValueError)
        for rank, theirs in enumerate(others, 1):
            if theirs != first:
                message = f"rank 0 has shard_optimizer={first.decode()}, and rank {rank} has not."
                raise disagreement(rank, message)
        names = _settle_devices(job, named)
        if transport == "auto" and job.num_workers == len(names) == 1 and not member:
            transport = "shm"  # A lone replica has no use for NCCL.
        open_in = functools.partial(_open_communicators, names, transport, options)
        communicators = open_in(job)
    # Only now, so that TensorFlow's allocator takes what NCCL has left of each GPU.
    devices, how = full_names(names), GroupSettings(options=options, is_elastic=bool(member))
    group = form_group(communicators, devices.__getitem__, how)
    for launcher in group.launchers:
        launcher.start()
    if member:
        regrouper = Regrouper(group, member, open_in, options.timeout_seconds or _PATIENCE_SECONDS)
        regrouper.local_rank, _elastic_groups[member] = job.local_rank, (regrouper, arguments)
        Journal(regrouper)
        if not member.is_newcomer:
            member.note_state()
    return group, job.local_rank


def _reused(member: Member, arguments: object) -> tuple[Group, int]:
    """Returns the group of the worker's first strategy, as an elastic job has only one."""
    regrouper, first = _elastic_groups[member]
    if arguments != first or not member.is_at_work:
        raise ValueError(
            "The strategies of an elastic job share one group. So they must have the same devices, "
            "transport and communication options, and none may be made after one is closed."
        )
    return regrouper.group, regrouper.local_rank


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
    devices: tuple[str, ...], transport: str, options: _tf.Options, job: native.Job
) -> list[native.Communicator]:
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
    except RegroupingError as error:
        raise as_op_error(error) from None
    except native.InvalidError as error:
        raise blame(ValueError(str(error)), error.cause, error.worker) from None
    except native.Error as error:
        is_late = isinstance(error, native.DeadlineError)
        kind = tf.errors.DeadlineExceededError if is_late else tf.errors.UnavailableError
        raise blame(kind(None, None, str(error)), error.cause, error.worker) from None

"""Keeps Horovod's view of the job: this rank's place on the hosts, and each process set's Group."""

import contextlib
import logging
import operator
import os
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from collective_strategy import native
from collective_strategy.cluster import find_cluster, host_gpus, settings
from collective_strategy.cluster.elastic.member import Member, member_of
from collective_strategy.cross_device import Group, form_group, live_ranks, splitting
from collective_strategy.cross_device.error_types import ErrorTypes
from collective_strategy.cross_device.launcher import GroupSettings
from collective_strategy.cross_device.workers import require_agreement
from collective_strategy.devices import gpu_sharing, gpu_visibility
from collective_strategy.devices.names import device_on
from collective_strategy.errors import Fault, blame, fault_of

NOT_INITIALIZED = "Horovod has not been initialized; call hvd.init() first."
_LOG = logging.getLogger("collective_strategy")
# A failed collective raises the type that Horovod would, which existing programs catch.
_ERROR_TYPES: ErrorTypes = {
    "mismatch": tf.errors.FailedPreconditionError,
    **dict.fromkeys(("left", "silent", "timeout", "aborted", "system"), tf.errors.UnknownError),
}

# Horovod's scripts pick one of the host's GPUs by local rank, so all are made visible again
# after `run` has given this worker a share. An elastic worker keeps its share, as its rank changes.
if not os.environ.get(settings.MIN_WORKERS):
    host_gpus.show_all_gpus()
gpu_visibility.narrow_to_expected_share()  # For a script that runs an op before `init`.


def _as_ranks(ranks: Iterable[int]) -> list[int]:
    try:
        return sorted(map(operator.index, ranks))
    except TypeError:
        raise ValueError(
            f"Expected a list of ranks, not {ranks!r}. There is no MPI here."
        ) from None


class ProcessSet:
    """Names some ranks that make collectives of their own. Give it to `init` or `add_process_set`.

    Args:
        ranks_or_comm: Their ranks in the job. An MPI communicator is not accepted.

    Attributes:
        ranks: The same, sorted.
        process_set_id: The set's number while it is registered, else None. The global set has 0.

    Raises:
        ValueError: If the argument is not a collection of integers.
    """

    mpi_comm = None

    def __init__(self, ranks_or_comm: Iterable[int]) -> None:
        self.ranks = _as_ranks(ranks_or_comm)
        self.process_set_id: int | None = None
        # None on a rank that has never been in the set. It is kept after a shutdown, because
        # traced functions still refer to it.
        self._group: Group | None = None

    def size(self) -> int | None:
        """Returns the number of ranks in the set, or None if it is not registered."""
        if self.process_set_id is None:
            return None
        current()
        return len(self.ranks)

    def rank(self) -> int | None:
        """Returns this worker's number within the set, or None if the set is not registered.

        Raises:
            ValueError: If this worker is not in the set.
        """
        if self.process_set_id is None:
            return None
        if not self.included():
            raise ValueError(f"rank {current().rank} is not in the process set {self.ranks}.")
        return self.ranks.index(current().rank)

    def included(self) -> bool:
        """Returns whether this worker is in the set.

        Raises:
            ValueError: Before `init`.
        """
        return current().rank in self.ranks

    def __str__(self) -> str:
        return (
            f"ProcessSet(process_set_id={self.process_set_id}, ranks={self.ranks}, mpi_comm=None)"
        )

    def __reduce__(self) -> str | tuple[object, ...]:
        """Pickles the global set by name, so that it is still the global set in another process."""
        return "global_process_set" if self is global_process_set else super().__reduce__()

    def _open(self, communicator: native.Communicator) -> Group:
        """Forms the set's group, or forms it again."""
        if self._group:
            self._group.reopen([communicator])
        else:
            is_resizable = member is not None and self is global_process_set
            self._group = _group_over(communicator, is_resizable)
        return self._group

    def _close(self) -> None:
        if self._group:
            self._group.close()


def _group_over(communicator: native.Communicator, is_resizable: bool = False) -> Group:
    gpu, how = communicator.gpu, GroupSettings(is_resizable=is_resizable, error_types=_ERROR_TYPES)
    return form_group([communicator], lambda _: device_on(gpu), how)


global_process_set = ProcessSet([])
global_process_set.process_set_id = 0


class World:
    """Holds what `init` has set up: this rank's numbers, and the registered process sets.

    Args:
        group: The group of the global process set.
        hosts: For each rank, a number that stands for its host.
    """

    def __init__(self, group: Group, hosts: list[int]) -> None:
        self.group, self.rank, self.size = group, group.rank, group.size
        self.sets = {0: global_process_set}
        on_host = {host: [r for r in range(self.size) if hosts[r] == host] for host in hosts}
        self.local_size = len(on_host[hosts[self.rank]])
        self.local_rank = on_host[hosts[self.rank]].index(self.rank)
        self.is_homogeneous = len({len(ranks) for ranks in on_host.values()}) == 1
        across = [ranks[self.local_rank] for ranks in on_host.values() if ranks[self.local_rank :]]
        self.cross_size, self.cross_rank = len(across), across.index(self.rank)

    def add(self, process_set: ProcessSet) -> None:
        """Registers a process set. Every rank must call it, and all raise alike."""
        ranks = process_set.ranks
        require_agreement(self.group, ranks, "the process set")
        if any(other.ranks == ranks for other in self.sets.values()):
            raise ValueError(f"The process set {ranks} is a duplicate of one that exists.")
        [communicator] = splitting.split_off(self.group, ranks)
        if communicator:
            process_set._open(communicator)
        process_set.process_set_id = min(set(range(len(self.sets) + 1)) - set(self.sets))
        self.sets[process_set.process_set_id] = process_set
        self.publish()

    def publish(self) -> None:
        """Sets the values that `rank_op` and the other `*_op` functions read when they run."""
        numbers = {"rank": self.rank, "local_rank": self.local_rank, "local_size": self.local_size}
        for number, each in self.sets.items():
            numbers[f"size {number}"] = len(each.ranks)
            numbers[f"included {number}"] = int(self.rank in each.ranks)
        live_ranks.publish(World, numbers)


_world: World | None = None
member: Member | None = None  # This worker's side of an elastic job, from its first `init` on.
silent_rank: int | None = None  # That of a worker whose silence has ended the last job.


def current() -> World:
    """Returns what `init` has set up, or raises a ValueError if it has not been called."""
    if _world is None:
        raise ValueError(NOT_INITIALIZED)
    return _world


def find_fault() -> Fault | None:
    """Returns what has ended one of this rank's process sets, if anything has."""
    groups = [
        group_of(each) for each in (_world.sets.values() if _world else ()) if each.included()
    ]
    return next(filter(None, (each.launchers[0].fault for each in groups)), None)


def group_of(process_set: ProcessSet) -> Group:
    """Returns the group of a process set that this rank is in."""
    if _world is None:
        raise NotInitializedError
    if not isinstance(process_set, ProcessSet) or process_set.process_set_id not in _world.sets:
        raise ValueError(f"{process_set} has not been given to hvd.init or hvd.add_process_set.")
    if process_set._group is None or not process_set.included():
        raise tf.errors.InvalidArgumentError(
            None,
            None,
            f"rank {_world.rank} is not a member of the process set {process_set.ranks}.",
        )
    return process_set._group


class NotInitializedError(tf.errors.FailedPreconditionError, ValueError):
    """Reports a collective before `init`, as either of the two types that Horovod raises for it."""

    def __init__(self, *_: object) -> None:
        super().__init__(None, None, NOT_INITIALIZED)


def init(
    comm: Iterable[int] | None = None, process_sets: Iterable[ProcessSet] | str | None = None
) -> None:
    """Connects this worker to the others, and returns once all have. A second call does nothing.

    Args:
        comm: The ranks to keep. Every worker must call `init`; the others stay uninitialized.
        process_sets: `ProcessSet`s to register. More can always be added later, so "dynamic" is
            accepted but not needed.

    Raises:
        ValueError: If an argument is invalid, or differs between the workers.
        tf.errors.UnknownError: If the workers cannot connect.
    """
    global _world
    if _world is not None:
        return
    dynamic = isinstance(process_sets, str) and process_sets.lower() == "dynamic"
    sets: list[Any] = [] if dynamic else list(process_sets or [])  # Checked next.
    if not all(isinstance(each, ProcessSet) for each in sets):
        raise ValueError(f"`process_sets` must be ProcessSets or 'dynamic', not {process_sets!r}.")
    try:
        world = _connect(_as_ranks([] if comm is None else comm), len(sets))
        if world is None:
            return
        global_process_set.ranks = list(range(world.size))
        _world = world
        world.publish()
        for each in sets:
            world.add(each)
    except (native.Error, tf.errors.OpError) as error:
        shutdown()
        fault = (error.cause, error.worker) if isinstance(error, native.Error) else fault_of(error)
        if fault is None:
            raise
        if isinstance(error, native.InvalidError | tf.errors.FailedPreconditionError):
            raise blame(ValueError(str(error)), *fault) from None
        failure = tf.errors.UnknownError(None, None, f"hvd.init failed: {error}")
        raise blame(failure, *fault) from None
    except ValueError:
        shutdown()
        raise


def _connect(kept: list[int], num_sets: int) -> World | None:
    """Connects to the other workers. Returns None on one that `kept`, unless empty, leaves out."""
    job = _rendezvous()
    gpus = _settle_gpu(job)
    device = f"GPU:{gpu_visibility.ordinal_of(*gpus)}" if gpus else "CPU:0"
    [communicator] = job.connect([device], transport=settings.transport())
    if gpus and communicator.gpu is None:
        _LOG.warning("GPU tensors will go through host memory, because %s", job.transport_reason)
    what = "`comm` and the number of process sets"
    if not kept:
        require_agreement(group := global_process_set._open(communicator), [kept, num_sets], what)
        return World(group, job._hosts)
    with contextlib.closing(_group_over(communicator)) as everyone:
        require_agreement(everyone, [kept, num_sets], what)
        [part] = splitting.split_off(everyone, kept)
    return World(global_process_set._open(part), [job._hosts[r] for r in kept]) if part else None


def _rendezvous() -> native.Job:
    """Meets the other workers. In an elastic job, those are whoever is there by now."""
    global member, silent_rank
    if member is None:
        if not (member := member_of(cluster := find_cluster())):
            return cluster.rendezvous()
        if job := member.found():
            member.note_state()
            return job
    if not member.is_newcomer:
        silent, silent_rank = silent_rank, None
        return member.regroup(True, settings.startup_timeout(), silent)
    while not (job := member.enter(member.await_offer(member.ask_job))):
        pass
    return job


def _settle_gpu(job: native.Job) -> gpu_visibility.Gpus:
    """Chooses this worker's GPU, if it has one, and returns it in a list.

    TensorFlow's devices are not started, so that the script can still pin that GPU. If the script
    does not, the other GPUs are hidden when they start.
    """
    gpu_sharing.warn_if_gpus_are_missing()
    visible = tf.config.get_visible_devices("GPU")
    # If only this worker's share is visible, TensorFlow computes on the first GPU of it.
    place = 0 if gpu_visibility.is_narrowed() else job.local_rank
    own = [visible[place % len(visible)]] if visible else []
    others = gpu_sharing.find_others_gpus(job, own)
    if not others:
        gpu_visibility.cancel_narrowing()
        return own
    remedy = (
        "Call hvd.init() before TensorFlow runs an op, and tf.config.set_visible_devices before "
        "it lists its logical devices"
    )
    gpu_visibility.narrow_at_start(
        lambda _: own, after_start=lambda: gpu_sharing.warn_if_visible(others, remedy)
    )
    return own


def shutdown() -> None:
    """Leaves the job, and unregisters the process sets that were added. `init` may follow."""
    global _world
    world, _world = _world, None
    live_ranks.publish(World, {})
    global_process_set._close()
    for number, each in world.sets.items() if world else ():
        each._close()
        each.process_set_id = None if number else 0


def add_process_set(process_set: ProcessSet | Iterable[int]) -> ProcessSet:
    """Registers a process set. Every worker must call it, whether or not it is in the set.

    Args:
        process_set: The set, or its ranks.

    Returns:
        The registered set.

    Raises:
        ValueError: If the ranks differ between workers, are not distinct ranks of the job, or are
            those of a registered set.
    """
    process_set = process_set if isinstance(process_set, ProcessSet) else ProcessSet(process_set)
    current().add(process_set)
    return process_set


def remove_process_set(process_set: ProcessSet) -> bool:
    """Unregisters a process set, and closes its group. Every worker must call it.

    Args:
        process_set: The set to remove.

    Returns:
        Whether it was removed: False for the global set, and for one that is not registered.

    Raises:
        ValueError: If the workers name different sets.
    """
    if not process_set.process_set_id:
        return False
    world = current()
    require_agreement(world.group, process_set.ranks, "the process set to remove")
    world.sets.pop(process_set.process_set_id)._close()
    process_set.process_set_id = None
    world.publish()
    return True

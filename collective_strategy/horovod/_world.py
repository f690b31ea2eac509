"""The job that `init` joins, and its process sets."""

import json
import logging
import operator
import os
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from collective_strategy import native
from collective_strategy.cluster import elastic, find_cluster, host_gpus, settings
from collective_strategy.compat import _tf
from collective_strategy.devices import gpu_sharing, gpu_visibility
from collective_strategy.horovod._launcher import NOT_INITIALIZED, Launcher

_LOG = logging.getLogger("collective_strategy")

# Horovod's scripts pick one of the host's GPUs by local rank, so the launcher's share is undone.
# An elastic worker keeps its own, as its rank changes.
if elastic.FOLDER not in os.environ:
    host_gpus.show_all_gpus()
gpu_visibility.narrow_to_launchers_share()  # For a script that runs an op before `init`.


def _as_ranks(ranks: Any) -> list[int]:
    try:
        return sorted(map(operator.index, ranks))
    except TypeError:
        raise ValueError(
            f"Expected a list of ranks, not {ranks!r}. There is no MPI here."
        ) from None


class ProcessSet:
    """Some of the ranks, for collectives of their own. Pass it to `init` or `add_process_set`."""

    mpi_comm = None

    def __init__(self, ranks_or_comm: Iterable[int]) -> None:
        self.ranks = _as_ranks(ranks_or_comm)
        self.process_set_id: int | None = None
        self._communicator: native.Communicator | None = None
        self._launcher: Launcher | None = None

    def size(self) -> int | None:
        if self.process_set_id is None:
            return None
        current()
        return len(self.ranks)

    def rank(self) -> int | None:
        """This worker's number within the set."""
        if self.process_set_id is None:
            return None
        if not self.included():
            raise ValueError(f"rank {current().rank} is not in the process set {self.ranks}.")
        return self.ranks.index(current().rank)

    def included(self) -> bool:
        return current().rank in self.ranks

    def __str__(self) -> str:
        return (
            f"ProcessSet(process_set_id={self.process_set_id}, ranks={self.ranks}, mpi_comm=None)"
        )

    def _bind(self, communicator: native.Communicator | None) -> None:
        self._communicator = communicator
        if communicator and self._launcher:
            self._launcher.reopen(communicator)

    def _unbind(self) -> None:
        if self._launcher:
            self._launcher.close()
        if self._communicator:
            self._communicator.close()
        self._communicator = None


global_process_set = ProcessSet([])
global_process_set.process_set_id = 0


class World:
    def __init__(self, communicator: native.Communicator, hosts: list[int]) -> None:
        self.communicator = communicator
        self.rank, self.size = communicator.rank, communicator.size
        self.sets = {0: global_process_set}
        on_host = {host: [r for r in range(self.size) if hosts[r] == host] for host in hosts}
        self.local_size = len(on_host[hosts[self.rank]])
        self.local_rank = on_host[hosts[self.rank]].index(self.rank)
        self.is_homogeneous = len({len(ranks) for ranks in on_host.values()}) == 1
        across = [ranks[self.local_rank] for ranks in on_host.values() if ranks[self.local_rank :]]
        self.cross_size, self.cross_rank = len(across), across.index(self.rank)

    def add(self, process_set: ProcessSet) -> None:
        """Every rank calls it. All raise alike, because they first compare what they were given."""
        ranks = process_set.ranks
        _require_agreement(self.communicator, "the process set", ranks)
        _require_members(ranks, self.size)
        if any(other.ranks == ranks for other in self.sets.values()):
            raise ValueError(f"The process set {ranks} is a duplicate of one that exists.")
        process_set._bind(self.communicator.split(0 if self.rank in ranks else None, self.rank))
        process_set.process_set_id = min(set(range(len(self.sets) + 1)) - set(self.sets))
        self.sets[process_set.process_set_id] = process_set
        self.publish()

    def publish(self) -> None:
        facts = {"rank": self.rank, "local_rank": self.local_rank, "local_size": self.local_size}
        for number, each in self.sets.items():
            facts[f"size {number}"] = len(each.ranks)
            facts[f"included {number}"] = int(self.rank in each.ranks)
        native._set_facts(facts)


_world: World | None = None
member = elastic.Member() if os.environ.get(elastic.FOLDER) else None


def current() -> World:
    if _world is None:
        raise ValueError(NOT_INITIALIZED)
    return _world


def launcher_for(process_set: ProcessSet) -> Launcher:
    """Made at first use, so that a script can still choose its GPU after `init`."""
    if _world is None:
        raise NotInitializedError
    if not isinstance(process_set, ProcessSet) or process_set.process_set_id is None:
        raise ValueError(f"{process_set} has not been given to hvd.init or hvd.add_process_set.")
    if process_set._communicator is None:
        raise tf.errors.InvalidArgumentError(
            None,
            None,
            f"rank {_world.rank} is not a member of the process set {process_set.ranks}.",
        )
    if process_set._launcher is None:
        if tf.compat.v1.executing_eagerly_outside_functions():
            _tf.context.ensure_initialized()  # Else listing the GPUs would keep them all visible.
        changeable = member is not None and process_set is global_process_set
        process_set._launcher = Launcher(process_set._communicator, changeable)
    return process_set._launcher


class NotInitializedError(tf.errors.FailedPreconditionError, ValueError):
    """Horovod raises the one from some calls, and the other from the rest."""

    def __init__(self, *_: Any) -> None:
        super().__init__(None, None, NOT_INITIALIZED)


def init(comm: Iterable[int] | None = None, process_sets: Any = None) -> None:
    """Joins the job, and returns when every worker has. A second call does nothing.

    Args:
        comm: The ranks to keep. Every worker must call `init`; the others stay uninitialized.
        process_sets: `ProcessSet`s to register. More can always be added later.
    """
    global _world
    if _world is not None:
        return
    dynamic = isinstance(process_sets, str) and process_sets.lower() == "dynamic"
    sets = [] if dynamic else list(process_sets or [])
    if not all(isinstance(each, ProcessSet) for each in sets):
        raise ValueError(f"`process_sets` must be ProcessSets or 'dynamic', not {process_sets!r}.")
    try:
        world = _connect(_as_ranks([] if comm is None else comm), len(sets))
        if world is None:
            return
        global_process_set.ranks = list(range(world.size))
        global_process_set._bind(world.communicator)
        _world = world
        world.publish()
        for each in sets:
            world.add(each)
    except native.InvalidError as error:
        shutdown()
        raise ValueError(str(error)) from None
    except native.Error as error:
        shutdown()
        raise tf.errors.UnknownError(None, None, f"hvd.init failed: {error}") from None
    except ValueError:
        shutdown()
        raise


def _connect(kept: list[int], num_sets: int) -> World | None:
    job = member.rendezvous() if member else find_cluster().rendezvous()
    gpus = _settle_gpu(job)
    device = f"GPU:{gpu_visibility.ordinal_of(*gpus)}" if gpus else "CPU:0"
    [communicator] = job.connect([device], transport=settings.transport())
    if gpus and communicator.gpu is None:
        _LOG.warning("GPU tensors will go through host memory, because %s", job.transport_reason)
    _require_agreement(communicator, "`comm` and the number of process sets", [kept, num_sets])
    if not kept:
        return World(communicator, job._hosts)
    _require_members(kept, job.num_workers)
    part = communicator.split(0 if job.rank in kept else None, job.rank)
    return World(part, [job._hosts[rank] for rank in kept]) if part else None


def _settle_gpu(job: native.Job) -> gpu_visibility.Gpus:
    """This worker's GPU, if it has one. TensorFlow's devices do not start, so that the script can
    still pin it. If the script does not, the other GPUs are hidden when they start."""
    gpu_sharing.warn_if_gpus_are_missing()
    visible = tf.config.get_visible_devices("GPU")
    # Of a share that is already this worker's own, TensorFlow computes on the first.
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
    """Leaves the job. `init` may be called again."""
    global _world
    world, _world = _world, None
    native._set_facts({})
    for number, each in world.sets.items() if world else ():
        each._unbind()
        each.process_set_id = None if number else 0


def add_process_set(process_set: ProcessSet | Iterable[int]) -> ProcessSet:
    """Every worker must call it, whether or not it is in the set."""
    process_set = process_set if isinstance(process_set, ProcessSet) else ProcessSet(process_set)
    current().add(process_set)
    return process_set


def remove_process_set(process_set: ProcessSet) -> bool:
    """Returns False for the global set, and for one that is not registered."""
    if not process_set.process_set_id:
        return False
    world = current()
    _require_agreement(world.communicator, "the process set to remove", process_set.ranks)
    world.sets.pop(process_set.process_set_id)._unbind()
    process_set.process_set_id = None
    world.publish()
    return True


def _require_members(ranks: list[int], size: int) -> None:
    if not ranks or len(set(ranks)) < len(ranks) or ranks[0] < 0 or ranks[-1] >= size:
        raise ValueError(f"The ranks {ranks} must be distinct, from 0 to {size - 1}, and not none.")


def _require_agreement(communicator: native.Communicator, what: str, value: Any) -> None:
    everyone = [each.decode() for each in communicator.exchange(json.dumps(value).encode())]
    for rank, other in enumerate(everyone):
        if other != everyone[0]:
            raise ValueError(
                f"The ranks disagree on {what}: rank 0 gave {everyone[0]}, and rank {rank} {other}."
            )

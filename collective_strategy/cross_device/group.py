"""Group: replicas that make collectives together."""

import operator
import pickle
import textwrap
import weakref
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias, TypeVar

import tensorflow as tf

from collective_strategy import native
from collective_strategy.compat import _tf
from collective_strategy.cross_device import objects, splitting
from collective_strategy.cross_device.alone import LoneLauncher
from collective_strategy.cross_device.launcher import (
    CollectiveReplicaLauncher,
)
from collective_strategy.cross_device.local_replicas import (
    Launch,
    end_threads,
    on_each_replica_with_gradient,
)
from collective_strategy.cross_device.op_builder import named
from collective_strategy.cross_device.turns import TurnTakingContext, current_context
from collective_strategy.cross_device.values import (
    Nest,
    Nested,
    TensorLike,
    as_values,
    keys_of,
    over_leaves,
)
from collective_strategy.cross_device.workers import exchange_now, require_agreement

_Object = TypeVar("_Object")
_Result = TypeVar("_Result")
_Tensor: TypeAlias = TensorLike | tf.distribute.DistributedValues
_REDUCTIONS = ("sum", "mean", "min", "max", "product")


class Group:
    """Replicas that make collectives together. `strategy.group` has all those of a job.

    Every replica must make the same calls in the same order. A call that fails raises a
    `tf.errors.OpError` on all of them, whose `worker` and `cause` say who is at fault and why.

    The collectives on tensors work eagerly, in a `tf.function` and under XLA. Their gradients are
    those of the sum of all replicas' losses. Inside `strategy.run`, each replica gives its own
    value. Outside, the call is made as if by `strategy.run`: each of this worker's replicas gives
    its part of a per-replica value, or else the same value, and the result is per-replica if they
    may get different ones. A Keras step runs as on one device, so there the group has one replica.

    Attributes:
        launchers: The `CollectiveReplicaLauncher` of each replica of this worker.
    """

    def __init__(
        self, launchers: Sequence[CollectiveReplicaLauncher], parent: "Group | None" = None
    ) -> None:
        self.launchers = tuple(launchers)
        self._subgroups: weakref.WeakSet[Group] = weakref.WeakSet()
        # Shared by all groups that come from one job's, whose replicas run in the same contexts.
        self._family: object = parent._family if parent else object()
        self._job_size: int = parent._job_size if parent else self.launchers[0].size
        if parent:
            parent._subgroups.add(self)

    @property
    def rank(self) -> int:
        """The calling replica's number in the group. Outside the replicas, the worker's first's."""
        return self._own_launcher().rank

    @property
    def size(self) -> int:
        """The number of replicas in the group."""
        return self._own_launcher().size

    @property
    def group_key(self) -> str:
        """The group's name in errors and timelines: "0" for a job, and longer with each split."""
        return self._own_launcher().group_key

    @property
    def instance_key(self) -> int:
        """The number of the group's latest call, which errors and timelines show after a "#"."""
        return self._own_launcher().instance_key

    @property
    def worker(self) -> int:
        """This worker's rank in the job."""
        return self.launchers[0].worker

    @property
    def workers(self) -> tuple[int, ...]:
        """The ranks in the job of the workers that have replicas in the group."""
        return tuple(dict.fromkeys(self._first_member().workers))

    @property
    def num_workers(self) -> int:
        """The number of `workers`."""
        return len(self.workers)

    @property
    def devices(self) -> tuple[str, ...]:
        """The device of each replica of this worker."""
        return tuple(each.device for each in self.launchers)

    @property
    def transport(self) -> str:
        """What carries the tensors: "nccl", "shm" or "ucx"."""
        return self._first_member().transport

    @property
    def has_ended(self) -> bool:
        """Whether a fault or `close` has made every later call fail."""
        return any(each.has_ended for each in self.launchers)

    # Tensors

    def all_reduce(
        self, value: Nested, reduction: str = "sum", *, name: str | None = None
    ) -> Nested:
        """Combines the replicas' values element by element.

        Args:
            value: A tensor or `tf.IndexedSlices`, or a nest of them, which travels in packs.
            reduction: "sum", "mean", "min", "max" or "product". Slices take the first two.
            name: Shown in errors and timelines. All replicas must give the same.

        Returns:
            The result in the structure of `value`, with the same bits on every replica.

        Raises:
            ValueError: If the reduction is unknown.
        """
        reduction = _checked_reduction(reduction)
        return self._on_replicas(
            lambda each, own: over_leaves(lambda x: each.batch_all_reduce(x, reduction), own),
            value,
            _with_keys(name, value),
        )

    def all_gather(self, value: Nested, axis: int = 0, *, name: str | None = None) -> Nested:
        """Concatenates the replicas' values in the order of their ranks.

        Args:
            value: A tensor, or a nest of them.
            axis: The axis to concatenate along, the only one whose length may differ.
            name: As for `all_reduce`.

        Returns:
            The result in the structure of `value`.
        """
        return self._on_tensors(lambda each, own: each.all_gather(own, axis)[0], value, name)

    def broadcast(self, value: Nested, root: int = 0, *, name: str | None = None) -> Nested:
        """Gives every replica the value of one of them.

        Args:
            value: A tensor, or a nest of them. Its shapes and dtypes must be the root's.
            root: The rank in this group of the replica whose value counts.
            name: As for `all_reduce`.

        Returns:
            The root's value.
        """
        return self._on_tensors(lambda each, own: each.broadcast(own, root), value, name)

    def reduce_scatter(
        self,
        value: _Tensor,
        reduction: str = "sum",
        splits: _Tensor | None = None,
        *,
        name: str | None = None,
    ) -> _Tensor:
        """Combines the replicas' tensors as `all_reduce` does, and leaves each with some rows.

        Args:
            value: A tensor.
            reduction: As for `all_reduce`. The mean of integers is an integer here.
            splits: How many rows each replica gets. By default they are shared evenly, and the
                first replicas take the remainder.
            name: As for `all_reduce`.

        Returns:
            This replica's rows of the result.

        Raises:
            ValueError: If the reduction is unknown.
        """
        reduction = _checked_reduction(reduction)
        return self._on_rows(
            lambda each, own: each.reduce_scatter(own[0], reduction, own[1]), value, splits, name
        )

    def all_to_all(
        self, value: _Tensor, splits: _Tensor | None = None, *, name: str | None = None
    ) -> tuple[_Tensor, _Tensor]:
        """Sends each replica some of this one's rows.

        Args:
            value: A tensor.
            splits: How many rows go to each replica in turn. By default as for `reduce_scatter`.
            name: As for `all_reduce`.

        Returns:
            The rows received, in the order of their senders, and how many came from each. Those
            counts are the `splits` that send an answer to each row back.
        """
        return self._on_rows(lambda each, own: each.all_to_all(own[0], own[1]), value, splits, name)

    # Workers. These calls run at once, in Python, and each worker makes them once.

    def barrier(self) -> None:
        """Returns when every worker of the group has called it.

        Raises:
            RuntimeError: Inside a `tf.function` or `strategy.run`.
        """
        self._require_plain_python("barrier")
        exchange_now(self, b"here", "`barrier`")

    def broadcast_object(self, value: _Object, root: int = 0) -> _Object:
        """Gives every worker the Python object of one of them.

        Args:
            value: Anything that can be pickled. Only the root's is used.
            root: The place in `workers` of the worker whose object counts.

        Returns:
            The root's own object there, and a copy on the other workers.

        Raises:
            TypeError: On every worker, if the root's object cannot be pickled.
            ValueError: If there is no such root.
            RuntimeError: Inside a `tf.function` or `strategy.run`.
        """
        is_root = root == self.workers.index(self.worker)
        pickles = self._pickles(value if is_root else None, "broadcast_object", f" from {root}")
        if root not in range(len(pickles)):
            raise ValueError(f"`root` is {root!r}, but the workers are 0 to {len(pickles) - 1}.")
        return value if is_root else pickle.loads(pickles[root])

    def gather_objects(self, value: _Object) -> list[_Object]:
        """Gives every worker the Python objects of all of them.

        Args:
            value: Anything that can be pickled.

        Returns:
            A copy of each worker's object, in the order of `workers`.

        Raises:
            TypeError: On every worker, if an object cannot be pickled.
            RuntimeError: Inside a `tf.function` or `strategy.run`.
        """
        return list(map(pickle.loads, self._pickles(value, "gather_objects")))

    # Forming and closing

    def split(self, color: int | Callable[[int], int | None] | None) -> "Group":
        """Divides the group into smaller ones. Every worker must call it.

        Args:
            color: Replicas of the same color form a group, in which they keep their order. It is
                a number for all of this worker's replicas, or a function from a replica's rank to
                its number. A replica whose color is None is a group by itself.

        Returns:
            A `Group` in which each replica of this worker reaches those of its own color.

        Raises:
            ValueError: On every worker, if a color is not None or an integer from 0.
            RuntimeError: Inside a `tf.function` or `strategy.run`.
        """
        self._require_one_part("split")
        color_of = color if callable(color) else lambda _: color
        return self._subgroup_over(splitting.split_by_color(self, color_of))

    def subgroup(self, ranks: Iterable[int]) -> "Group":
        """Forms a group of some replicas. Every worker must call it, with the same ranks.

        Args:
            ranks: Those of its replicas in this group. They keep the order that they have here.

        Returns:
            A `Group` of these replicas. Each of the others is a group by itself in it.

        Raises:
            ValueError: On every worker, if the ranks differ between them or are not this group's.
            RuntimeError: Inside a `tf.function` or `strategy.run`.
        """
        self._require_one_part("subgroup")
        members = sorted(map(operator.index, ranks))
        require_agreement(self, members, "the subgroup")
        return self._subgroup_over(splitting.split_off(self, members))

    def close(self) -> None:
        """Leaves the group and its subgroups, and gives back their threads and connections.

        Later calls fail, on the other workers too. A second `close` does nothing.
        """
        for subgroup in list(self._subgroups):
            subgroup.close()
        for launcher in self.launchers:
            launcher.close()
        end_threads(self)

    def reopen(self, communicators: Sequence[native.Communicator]) -> None:
        """Forms the group again, as after the loss of a worker. Traced functions stay valid.

        Args:
            communicators: A new one for each replica of this worker, from `native.Job.connect`.
        """
        self.close()
        for launcher, communicator in zip(self.launchers, communicators, strict=True):
            launcher.reopen(communicator)
        self._job_size = self.launchers[0].size

    def __call__(self, value: Nest, name: str | None = None) -> tf.Operation | tf.Tensor | None:
        """Returns one op that needs all of `value`, on all local replicas.

        That is TensorFlow's older method `strategy.group(value)`, which its v1 optimizers call.
        """
        parts: list[Nest] = []
        for leaf in tf.nest.flatten(value):
            parts += leaf.values if isinstance(leaf, tf.distribute.DistributedValues) else [leaf]
        if len(parts) == 1 and name is None:
            return getattr(parts[0], "op", parts[0])
        return tf.group(parts, name=name)

    def __repr__(self) -> str:
        return f"<Group {self.group_key} of {self.size} replica(s), as its rank {self.rank}>"

    def __deepcopy__(self, memo: dict[int, object]) -> "Group":
        return self  # A copy of a layer that holds a group must stay in it.

    def _subgroup_over(self, communicators: Sequence[native.Communicator | None]) -> "Group":
        pairs = zip(self.launchers, communicators, strict=True)
        return Group([own.over(new) if new else LoneLauncher(own) for own, new in pairs], self)

    def _on_tensors(
        self, launch: Launch[tf.Tensor, tf.Tensor], value: Nested, name: str | None
    ) -> Nested:
        """Makes a collective for each tensor of a nest."""
        if any(isinstance(leaf, tf.IndexedSlices) for leaf in tf.nest.flatten(value)):
            raise TypeError("Only `all_reduce` takes IndexedSlices. Give their rows and indices.")
        name = _with_keys(name, value)
        return over_leaves(lambda own: [self._on_replicas(launch, x, name) for x in own], value)

    def _on_rows(
        self,
        launch: Launch[tuple[tf.Tensor, ...], _Result],
        value: _Tensor,
        splits: _Tensor | None,
        name: str | None,
    ) -> _Result:
        """Makes a collective that takes a tensor and its splits, and gives each replica its own."""
        given = tuple(
            each
            if isinstance(each, tf.distribute.DistributedValues)
            else tf.convert_to_tensor(each)
            for each in (value, tf.zeros([0], tf.int64) if splits is None else splits)
        )
        return self._on_replicas(launch, given, name, is_same_on_all=False)

    def _on_replicas(
        self,
        launch: Launch[Nested, _Result],
        value: Nested,
        name: str | None,
        is_same_on_all: bool = True,
    ) -> _Result:
        """Makes a collective on the calling replica, or from outside on all of this worker's."""

        def launch_by_name(launcher: CollectiveReplicaLauncher, own: Nested) -> _Result:
            with named(name), tf.device(launcher.device):
                return launch(launcher, own)

        if context := self._context():
            own = as_values(value, context.launcher.device)
            return context.launch_with_gradient(launch_by_name, own, self._as_seen_in(context))
        inputs = []
        for index, device in enumerate(self.devices):
            with _tf.distribute_lib.UpdateContext(index):  # A variable then gives this one's copy.
                inputs.append(as_values(_tf.distribute_utils.select_replica(index, value), device))
        results = on_each_replica_with_gradient(self, [launch_by_name] * len(inputs), inputs)
        is_per_replica = any(isinstance(x, _tf.values.PerReplica) for x in tf.nest.flatten(value))
        is_one_part = len({each.group_key for each in self.launchers}) == 1
        if is_same_on_all and is_one_part and not is_per_replica:
            return results[0]
        return _tf.distribute_utils.regroup(results)

    def _context(self) -> TurnTakingContext | None:
        """Returns the context of the calling replica, if it is one of this group's."""
        context = current_context()
        if context is None or context.group._family is self._family:
            return context
        if context.group.launchers[1:] or self.launchers[1:]:
            raise ValueError(f"{self.launchers[0].group_key!r} is a group of another strategy.")
        return None

    def _as_seen_in(self, context: TurnTakingContext) -> "Group":
        """Returns this group, or in a step that runs as on one device, a group of one."""
        if context.launcher.has_queue:
            return self
        if self._first_member().size not in (1, self._job_size):
            raise NotImplementedError(
                "A Keras step runs as on one device, where a subgroup has no meaning. Use it in a "
                "loop of your own, with strategy.run()."
            )
        return context.group

    def _own_launcher(self) -> CollectiveReplicaLauncher:
        context = current_context()
        if context is None or context.group._family is not self._family:
            return self._first_member()
        return self._as_seen_in(context).launchers[context.index]

    def _first_member(self) -> CollectiveReplicaLauncher:
        """Returns the first local launcher that is not a group by itself, if there is one."""
        return next((each for each in self.launchers if each.has_queue), self.launchers[0])

    def _pickles(self, value: object, call: str, detail: str = "") -> list[bytes]:
        self._require_one_part(call)
        messages = exchange_now(self, objects.encode(value), f"`{call}`{detail}")
        return objects.pickles_in(zip(self.workers, messages, strict=True))

    def _require_one_part(self, call: str) -> None:
        self._require_plain_python(call)
        if len({each.group_key for each in self.launchers if each.has_queue}) > 1:
            raise ValueError(
                f"`{call}` is made once by each worker, but this worker's replicas have different "
                "colors. Call it on the group that they were split from."
            )

    def _require_plain_python(self, call: str) -> None:
        context = current_context()
        if tf.inside_function() or (context and context.strategy.num_replicas_in_sync > 1):
            raise RuntimeError(
                f"`{call}` runs at once, and once on each worker, so it cannot be part of a "
                "tf.function or of strategy.run(). Call it outside them."
            )


def _with_keys(name: str | None, value: Nest) -> str | None:
    """Adds a nest's keys to the name that the replicas compare, as its tensors travel by place."""
    keys = keys_of(value)
    return (
        f"{name or ''} of {textwrap.shorten(keys, 80)} ({zlib.crc32(keys.encode()):x})".lstrip()
        if keys
        else name
    )


def _checked_reduction(reduction: object) -> str:
    name = reduction.value if isinstance(reduction, tf.distribute.ReduceOp) else reduction
    if not (isinstance(name, str) and name.lower() in _REDUCTIONS):
        raise ValueError(f"`reduction` is {reduction!r}, not one of {', '.join(_REDUCTIONS)}.")
    return name.lower()
